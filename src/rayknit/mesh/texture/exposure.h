#pragma once

#include <span>
#include <vector>

#include "rayknit/mesh/texture/triangle_views.h"

namespace rayknit::texturing {

struct ViewExposure {
  /// The factors on red, green and blue that level the view's exposure and white balance.
  Vec3f gain{1, 1, 1};
  /// The view's gradients relative to those of other views of the same triangles. Blur lowers it.
  float sharpness = 1;
};

/// Shifts `gains` so that their median difference from `references` is zero. A NaN gain becomes its reference.
void center_log_gains(std::span<float> gains, std::span<const float> references);

/// Estimates each view's exposure from the triangles that it shares with other views. The gains lead to the views'
/// median exposure and white balance.
std::vector<ViewExposure> estimate_exposures(const Threads& threads, const TriangleViews& triangle_views);

}  // namespace rayknit::texturing
