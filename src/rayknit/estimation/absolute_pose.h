#pragma once

// The pose of a camera from known points, on the host.

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "rayknit/geometry/pose.h"

namespace rayknit {

struct AbsolutePose {
  Pose camera_from_world;
  /// The indices of the correspondences within the threshold.
  std::vector<std::uint32_t> inliers;
  /// Set only by estimate_pose_and_focal_length().
  double focal_length_px = 0;
};

/// Minimizes the angles between `bearings`, which are unit vectors in the camera's frame, and the rays to `points`,
/// under a Cauchy loss whose scale is `loss_scale` radians.
Pose refine_absolute_pose(std::span<const Vec3d> bearings, std::span<const Vec3d> points, const Pose& camera_from_world,
                          double loss_scale);

/// Finds the pose by RANSAC over three-point samples, and refines it. `max_error` is the inlier threshold in radians.
/// Empty if no pose has more than three inliers.
std::optional<AbsolutePose> estimate_absolute_pose(std::span<const Vec3d> bearings, std::span<const Vec3d> points,
                                                   double max_error);

/// Finds the pose and the focal length of a pinhole camera by RANSAC over five-point samples, and refines both.
/// `pixels` are relative to the principal point. Empty if no pose has more than five inliers.
std::optional<AbsolutePose> estimate_pose_and_focal_length(std::span<const Vec2d> pixels, std::span<const Vec3d> points,
                                                           double max_error_px);

}  // namespace rayknit
