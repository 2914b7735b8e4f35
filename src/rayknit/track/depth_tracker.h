#pragma once

#include <limits>
#include <memory>
#include <optional>
#include <vector>

#include "rayknit/compute/context.h"
#include "rayknit/scene/mesh.h"
#include "rayknit/scene/rgbd.h"
#include "rayknit/surface/tsdf/render.h"
#include "rayknit/track/loop_closure/tracking_quality.h"
#include "rayknit/track/rgbd/icp_result.h"

namespace rayknit {

namespace rgbd {
class Tracker;
}

struct DepthTrackerOptions {
  /// In metres. If unset, it is the width of three pixels at the first frame's median depth, clamped to between 0.4%
  /// and 1% of that depth.
  std::optional<double> voxel_size = {};
  /// Larger depths are treated as missing.
  double max_depth_m = std::numeric_limits<double>::infinity();
};

struct TrackedFrame {
  /// Unset if no pose could be verified, in which case the frame was not fused.
  std::optional<Pose> world_from_camera;
  /// The result of the best ICP attempt. It has default values for the first frame.
  IcpResult alignment = {};
};

/// RGB-D tracking and fusion, one frame at a time. It aligns each frame to a keyframe, closes loops between keyframes,
/// and fuses the frames into a TSDF volume. After a correction, the keyframes are fused again over the next frames.
class DepthTracker {
 public:
  /// Throws InputError if `sensor` or `options` is invalid.
  DepthTracker(const Context& context, const RgbdSensor& sensor, const DepthTrackerOptions& options = {});
  DepthTracker(DepthTracker&& other) noexcept;
  DepthTracker& operator=(DepthTracker&& other) noexcept;
  ~DepthTracker();

  /// Estimates the frame's pose and fuses it. The first frame with valid depth gets `initial_world_from_camera`. If a
  /// frame cannot be aligned from the last pose, it is relocalized against the most similar keyframes. If that fails
  /// too, it starts a segment whose frames have no pose until one of them overlaps the earlier frames.
  TrackedFrame track(const RgbdFrame& frame, const Pose& initial_world_from_camera = {});
  /// Fuses a frame at a known pose. Tracking may continue from that pose.
  void fuse(const RgbdFrame& frame, const Pose& world_from_camera);
  /// Discards the volume's contents and all poses, so that frames can be fused again at corrected poses.
  void clear();
  /// Adjusts all keyframes together, and updates the volume. Unless fuse() has been called, the segment with the most
  /// frames then defines the coordinate frame. track() may be called again afterwards.
  void finish();

  /// Returns the current world_from_camera of each frame that track() or fuse() has received since clear(). It includes
  /// later corrections, and frames whose segment has been joined since track() returned no pose for them.
  [[nodiscard]] std::vector<std::optional<Pose>> get_poses() const;
  /// Returns the verified loops, and the confidence of each of the same frames.
  [[nodiscard]] TrackingQuality get_quality() const;
  // These first fuse the keyframes that a correction has left queued.

  /// Extracts the volume's surface. Throws InputError, with the cause, if the mesh is empty.
  [[nodiscard]] Mesh mesh() const;
  /// Returns the volume, for render(). Throws InputError if no frame with valid depth has been fused.
  [[nodiscard]] const Volume& volume() const;

 private:
  std::unique_ptr<rgbd::Tracker> tracker_;
};

}  // namespace rayknit
