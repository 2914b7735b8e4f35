#pragma once

#include "rayknit/surface/tsdf/kernel_args.h"
#include "rayknit/track/depth_tracker.h"

namespace rayknit::rgbd {

/// The TSDF volume of an RGB-D sequence, whose first frame determines the default voxel size and the depths' weights.
class FusionVolume {
 public:
  /// Throws InputError if `options` has an invalid voxel size.
  FusionVolume(const Context& context, const RgbdSensor& sensor, const DepthTrackerOptions& options);

  /// Throws InputError if the voxel size or the depth unit does not suit a sequence that starts with `frame`.
  void validate_frame(const RgbdFrame& frame) const;
  /// Prepares an empty volume for a sequence that starts with `frame`, unless something has been fused. Returns false
  /// if that frame has no valid depth. It throws as validate_frame() does.
  bool initialize(const RgbdFrame& frame, const Pose& world_from_camera);
  /// Fuses `image` with the weight of `frame_count` frames. initialize() must have returned true.
  void integrate(surface::DepthImage image, const Pose& world_from_camera, int frame_count = 1);
  /// Removes the volume's contents, and keeps its voxel size until initialize() is called.
  void clear();

  [[nodiscard]] bool empty() const { return !volume_ || volume_->frames() == 0; }
  /// These throw InputError, with the cause, if the result is empty.
  [[nodiscard]] const Volume& get_volume() const;
  [[nodiscard]] Mesh extract_mesh() const;

 private:
  [[nodiscard]] double choose_voxel_size(const RgbdFrame& frame, double median_depth_m) const;

  const Context& context_;
  Pinhole camera_;
  double units_per_metre_;
  DepthTrackerOptions options_;
  std::optional<Volume> volume_;
  /// Median depth of the first fused frame.
  double median_depth_m_ = 0;
};

}  // namespace rayknit::rgbd
