#pragma once

// Pose estimation for a new frame.

#include "rayknit/track/video/graph.h"

namespace rayknit::video {

inline constexpr float max_inlier_error_px = 3;
/// The number of leading corners that estimate_coarse_pose() uses.
inline constexpr int max_coarse_patch_count = 300;

struct PoseEstimate {
  Pose camera_from_world;
  /// The edges from keyframes to the frame.
  std::vector<Edge> edges = {};
  /// The number of patches that project into the frame.
  int visible_count = 0;
  /// The number of those whose observations are consistent with `camera_from_world`.
  int inlier_count = 0;
  // See TrackedFrame.
  float zoom = 1;
  bool is_zooming = false;

  [[nodiscard]] float get_inlier_fraction() const {
    return static_cast<float>(inlier_count) / static_cast<float>(max(visible_count, 1));
  }
  /// Returns whether there are more inliers than random matches would give.
  [[nodiscard]] bool is_valid() const;
};

/// Sets the `inlier_count` of `estimate` from its other members.
void count_inliers(const KeyframeGraph& graph, PoseEstimate& estimate);

/// The frame whose pose is estimated.
struct TargetFrame {
  const Pyramid& pyramid;
  Vec3f angular_velocity;
  /// If unset, that of the graph's last frame.
  std::optional<float> zoom = {};
};

/// Estimates the pose from the patches of one keyframe. They may be up to a tenth of the image from where
/// `initial_pose` projects them.
PoseEstimate estimate_coarse_pose(const PyramidBuilder& builder, KeyframeGraph& graph, const TargetFrame& frame,
                                  int host_index, const Pose& initial_pose);

/// Estimates the pose from a keyframe and its ancestors, starting at `predicted_pose`. If the inlier fraction falls
/// clearly below `previous_inlier_fraction`, it restarts from the best coarse estimate, for which it tries
/// `predicted_pose`, `previous_pose` and four rotations of `predicted_pose`. Poses are camera_from_world.
PoseEstimate track_frame(const PyramidBuilder& builder, KeyframeGraph& graph, const TargetFrame& frame,
                         int keyframe_index, const Pose& predicted_pose, const Pose& previous_pose,
                         float previous_inlier_fraction);

}  // namespace rayknit::video
