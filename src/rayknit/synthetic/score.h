#pragma once

#include <span>

#include "rayknit/scene/image.h"

namespace rayknit {

/// The first three members are fractions of the pixels that have a true depth.
struct DepthScore {
  double estimated = 0;
  double within_1_percent = 0;
  double within_quarter_percent = 0;
  /// The median relative depth error of the estimated pixels.
  double median_error = 0;
};

/// Statistics of the pixels that have both a true and an estimated normal.
struct NormalScore {
  double within_10_degrees = 0;
  double median_error_deg = 0;
};

namespace synthetic {

// These functions throw InputError if an estimate differs in size from its ground truth.
DepthScore score_depth(std::span<const Image<float>> estimates, std::span<const DepthMap> truth);
NormalScore score_normals(std::span<const Image<float>> estimates, std::span<const DepthMap> truth);
/// Multiplies all depths by one factor, the median ratio of the true depths to them. Photos alone give no scale.
void align_depth_scale(std::span<Image<float>> estimates, std::span<const DepthMap> truth);

}  // namespace synthetic
}  // namespace rayknit
