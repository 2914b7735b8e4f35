#pragma once

// The epipolar geometry and the dominant homography of many pairs of views.

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "rayknit/estimation/batched_ransac.h"

namespace rayknit::estimation {

struct TwoViewTask {
  /// Unit vectors. Those most likely to be inliers come first.
  std::span<const Correspondence> correspondences = {};
  /// The inlier threshold in radians.
  float max_error = 1;
  /// If true, the vectors are true bearings, and the epipolar matrix is essential. Otherwise it is fundamental.
  bool is_calibrated = false;
};

struct TwoViewFit {
  /// Empty if it explains fewer correspondences than the homography.
  std::optional<Mat3f> epipolar_matrix = {};
  std::optional<Mat3f> homography = {};
  /// The inliers of the epipolar matrix if there is one, and otherwise those of the homography, in ascending order.
  std::vector<std::int32_t> inliers = {};
  std::vector<std::int32_t> homography_inliers = {};
};

/// A geometry with fewer than `min_inlier_count` inliers may be missed, and so may a homography with fewer than half of
/// the epipolar inliers.
std::vector<TwoViewFit> fit_two_view_geometries(const Context& context, std::span<const TwoViewTask> tasks,
                                                int min_inlier_count);

}  // namespace rayknit::estimation
