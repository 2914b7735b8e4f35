#pragma once

#include "rayknit/compute/buffer.h"
#include "rayknit/scene/image.h"
#include "rayknit/scene/model.h"

namespace rayknit {

/// Returns the model of the undistorted images: the cameras are pinholes, and the keypoints are moved accordingly.
/// Each principal point keeps its position as a fraction of the image size.
/// Image sizes are multiplied by `scale`, and reduced further if a side exceeds a nonzero `max_image_size`.
Model undistort_model(const Threads& threads, Model model, int max_image_size = 0, double scale = 1);

/// Returns the angle from the optical axis, in radians, up to which the projection of `camera` is defined and
/// monotonic.
double compute_max_field_angle(const Camera& camera);

/// Resamples the images of a source camera into those of a pinhole camera at the same position, which may be rotated.
class Undistorter {
 public:
  Undistorter(const Context& context, const Camera& source, const Pinhole& target,
              const Rotation& target_from_source = {});

  /// Resamples a photo in host memory. Unless `device_copy` is null, it has the photo's pixels, which saves the upload.
  /// On the CPU, several threads may call it at once.
  [[nodiscard]] Photo operator()(const Photo& photo, const Rgba* device_copy = nullptr) const;

  /// These resample an image in device memory.
  void resample_image(const Rgba* input, Rgba* output) const;
  void resample_image(const std::uint16_t* input, std::uint16_t* output) const;
  /// Returns whether a result of resample_image(), which must be followed by max_lane_count readable pixels, has a
  /// masked pixel. It waits for the device.
  [[nodiscard]] bool has_mask(const Rgba* output) const;
  /// Resamples depths in device memory with the nearest neighbor. A pixel outside the source image becomes zero.
  void resample_depth(const float* input, float* output) const;

 private:
  template <class Pixel>
  void launch_remap(const Pixel* input, Pixel* output, int tap_count) const;

  const Context& context_;
  Vec2<int> source_size_;
  Pinhole target_;
  bool wraps_horizontally_;
  int tap_count_;
  int lattice_width_;
  Buffer<float> lattice_;
};

}  // namespace rayknit
