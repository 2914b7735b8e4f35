#pragma once

#include <span>
#include <vector>

#include "rayknit/core/statistics.h"
#include "rayknit/geometry/vector.h"

namespace rayknit {

/// Returns the upper median of each coordinate, or zero if `points` is empty.
inline Vec3d compute_coordinate_median(std::span<const Vec3d> points) {
  std::vector<double> values(points.size());
  const auto compute_axis_median = [&](double Vec3d::* axis) {
    std::ranges::transform(points, values.begin(), axis);
    return compute_median(values);
  };
  return {compute_axis_median(&Vec3d::x), compute_axis_median(&Vec3d::y), compute_axis_median(&Vec3d::z)};
}

}  // namespace rayknit
