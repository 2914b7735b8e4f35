#pragma once

#include <span>

#include "rayknit/stereo/view_selection/view_points.h"
#include "rayknit/stereo/views.h"

namespace rayknit::mvs {

/// Sets `near` and `far` of `view` to cover every cluster of the depths of its `points`, within the bounds of
/// `options`. Returns false, and sets nothing, unless most of the points are in front of the view.
bool set_depth_range(std::span<const ViewPoint> points, const ViewOptions& options, StereoView& view);

struct DepthBounds {
  double min_depth, max_depth;
};

/// Returns the bounds on a view's results. Sparse points miss whole surfaces, such as the ground in front of the
/// camera, so a bound that is not strict extends to about where the sources can still triangulate.
DepthBounds compute_depth_bounds(const StereoView& view);

}  // namespace rayknit::mvs
