#pragma once

#include <array>

#include "rayknit/compute/buffer.h"
#include "rayknit/image/undistort.h"
#include "rayknit/scene/rgbd.h"
#include "rayknit/track/rgbd/kernel_args.h"

namespace rayknit::rgbd {

/// A sensor's current frame in device memory, with an optional pyramid.
class DepthFrame {
 public:
  /// Throws InputError if `sensor` or `max_depth_m` is invalid.
  DepthFrame(const Context& context, const RgbdSensor& sensor, double max_depth_m);

  /// Throws InputError if the frame's image sizes differ from the sensor's.
  void upload(const RgbdFrame& frame);
  void build_pyramid();
  /// Resamples the frame's colours into the depth camera, reduced by `factor`, in device memory. The frame must have
  /// colour.
  void resample_colours(int factor, Rgba* colours) const;
  /// Makes the current frame's photometric data the reference. Call build_pyramid() first.
  void store_photometric_reference();

  [[nodiscard]] const surface::DepthImage& get_image() const { return image_; }
  [[nodiscard]] const PyramidLevel& get_level(int index) const { return levels_.at(index); }
  [[nodiscard]] const Float4* get_photometric_reference(int level) const { return references_.at(level); }
  /// Returns the camera of the finest level, which is at most 400 pixels wide: a larger level is slower and no more
  /// accurate.
  [[nodiscard]] const Pinhole& get_base_camera() const { return base_camera_; }
  /// Returns the colours of the base camera in device memory, or null if the frame has none. Call build_pyramid()
  /// first.
  [[nodiscard]] const Rgba* get_base_colours() const {
    return image_.colours != nullptr ? base_colours_.data() : nullptr;
  }
  /// Returns the level of a CoarseView: the coarsest with at least 3,000 pixels, at which most sensor noise has
  /// averaged out.
  [[nodiscard]] int get_view_level() const;
  [[nodiscard]] Pinhole get_level_camera(int level) const;

 private:
  template <class T>
  void upload(const Image<T>& depth, const Photo& colour);
  void prepare_colour(const Photo& colour);

  const Context& context_;
  RgbdSensor sensor_;
  float max_depth_m_;
  int downsample_factor_;
  Pinhole base_camera_;
  surface::DepthImage image_{};
  std::optional<Undistorter> depth_undistorter_, colour_undistorter_;
  /// The sensor's unconverted colours, followed by its depths.
  Buffer<Float4> raw_frame_;
  Buffer<float> depths_m_;
  Buffer<Rgba> undistorted_colours_;
  Buffer<Rgba> base_colours_;
  Buffer<float> planes_;
  Buffer<Float4> photometric_planes_;
  float* unfiltered_depths_ = nullptr;
  std::array<PyramidLevel, level_count> levels_{};
  std::array<Float4*, level_count> references_{};
};

}  // namespace rayknit::rgbd
