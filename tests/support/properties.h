#pragma once

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "rayknit/geometry/pose.h"

namespace rayknit {

// Random value generators, for use inside a RapidCheck property.

inline double generate_number(double low, double high) {
  constexpr int step_count = 1 << 20;
  return low + (high - low) * *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(0, step_count)) / step_count;
}

inline Vec3d generate_vector(double bound) {
  return {generate_number(-bound, bound), generate_number(-bound, bound), generate_number(-bound, bound)};
}

inline Pose generate_pose(double max_angle = 3, double max_translation = 10) {
  return {Rotation::from_vector(generate_vector(max_angle)), generate_vector(max_translation)};
}

}  // namespace rayknit
