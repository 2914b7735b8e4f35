#pragma once

#include <cmath>

#include "rayknit/geometry/vector.h"

namespace rayknit::pipeline {

/// Returns the origin of an export's float coordinates: `position` rounded to integers if it is more than 100 times
/// `scene_size` from zero, where floats would lose detail, and otherwise zero.
inline Vec3d compute_local_origin(Vec3d position, double scene_size) {
  if (!(norm(position) > 100 * scene_size)) return {0, 0, 0};
  return {std::round(position.x), std::round(position.y), std::round(position.z)};
}

}  // namespace rayknit::pipeline
