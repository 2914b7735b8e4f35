#pragma once

// The relative pose of two calibrated cameras, on the host. A bearing is a unit vector in a camera's frame, so every
// camera model works. An essential matrix satisfies second^T E first = 0, and a homography maps first to second.

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "rayknit/geometry/pose.h"

namespace rayknit {

/// Corresponding bearings in two cameras. The spans have equal sizes.
struct BearingPairs {
  std::span<const Vec3d> first;
  std::span<const Vec3d> second;
};

struct RelativePose {
  /// The translation has unit length, or is zero if a rotation alone explains the correspondences.
  Pose second_from_first;
  /// The indices of the correspondences within the threshold whose point is in front of both cameras.
  std::vector<std::uint32_t> inliers;
  /// The median over the inliers of the angle between the two rays, in radians.
  double triangulation_angle = 0;
  /// A plane has two poses that explain it equally. This is the other one, if nearly as many points are its inliers.
  std::optional<Pose> alternative = {};
};

/// A solution of H ~ R + t n^T.
struct PlanarPose {
  Pose second_from_first;
  /// In the first camera's frame, the plane is n . x = 1. Zero for a pure rotation.
  Vec3d normal{0, 0, 0};
};

/// Returns E = [t]x R.
Mat3d compute_essential_matrix(const Pose& second_from_first);

/// Returns the four poses of the essential matrix nearest to `essential`, with translations of unit length.
std::vector<Pose> decompose_essential_matrix(const Mat3d& essential);

/// Returns the four solutions for a homography between bearings, or one for a pure rotation. The scale of `homography`
/// is arbitrary, but dot(second, H first) must be positive.
std::vector<PlanarPose> decompose_homography(const Mat3d& homography);

/// Minimizes the Sampson error of the angles, under a Cauchy loss whose scale is `loss_scale` radians.
Pose refine_relative_pose(const BearingPairs& bearings, const Pose& second_from_first, double loss_scale);

/// Finds the pose by RANSAC over five-point samples, and refines it. `max_error` is the inlier threshold in radians.
/// Empty if no pose has more than five inliers.
std::optional<RelativePose> estimate_relative_pose(const BearingPairs& bearings, double max_error);

}  // namespace rayknit
