#include "rayknit/stereo/view_selection/depth_range.h"

#include <algorithm>
#include <cmath>
#include <ranges>

namespace rayknit::mvs {
namespace {

/// Returns the first of the sorted `depths` that starts a cluster, or the first percentile if that comes earlier. Wrong
/// matches have scattered depths, whereas the few points of a small object have similar ones.
double find_first_cluster_depth(const std::ranges::random_access_range auto& depths) {
  constexpr double max_relative_extent = 0.1;
  const auto depth_count = std::ranges::ssize(depths);
  const auto cluster_size = 3 + depth_count / 1000;
  for (std::ptrdiff_t i = 0; i < depth_count / 100; ++i) {
    if (abs(depths[i + cluster_size - 1] / depths[i] - 1) < max_relative_extent) return depths[i];
  }
  return depths[depth_count / 100];
}

}  // namespace

bool set_depth_range(std::span<const ViewPoint> points, const ViewOptions& options, StereoView& view) {
  // COLMAP's margin.
  constexpr double relative_margin = 0.25;
  std::vector<double> depths;
  for (const ViewPoint& point : points) {
    if (const double z = (view.camera_from_world * point.point->position).z; z > 0) depths.push_back(z);
  }
  if (2 * depths.size() <= points.size()) return false;
  std::ranges::sort(depths);
  view.near = (1 - relative_margin) * find_first_cluster_depth(depths);
  view.far = (1 + relative_margin) * find_first_cluster_depth(std::views::reverse(depths));
  view.is_near_strict = options.depth_min.has_value();
  view.is_far_strict = options.depth_max.has_value();
  view.near = options.depth_min.value_or(min(view.near, options.depth_max.value_or(INFINITY) / 2));
  view.far = options.depth_max.value_or(view.is_near_strict ? max(view.far, 2 * view.near) : view.far);
  return true;
}

DepthBounds compute_depth_bounds(const StereoView& view) {
  // Two views with a field of view of 90 degrees overlap from half of their baseline. With a short baseline, that is
  // far nearer than any surface, and the search would spend its random samples on empty space.
  const double min_depth = clamp(view.baseline / 2, view.near / 16, view.near / 2);
  // At smaller triangulation angles, depth is too imprecise to be of use.
  constexpr double min_angle = 1 * degree;
  const double max_depth = max(view.baseline / min_angle, 2 * view.far);
  return {view.is_near_strict ? view.near : min_depth, view.is_far_strict ? view.far : max_depth};
}

}  // namespace rayknit::mvs
