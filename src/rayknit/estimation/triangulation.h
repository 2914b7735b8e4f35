#pragma once

// Triangulation from two views. The bearings are unit vectors, each in its camera's frame.

#include <cmath>
#include <optional>

#include "rayknit/geometry/pose.h"

namespace rayknit::estimation {

/// Returns the distances along the two rays at which they are closest, times the squared sine of their angle. The rays
/// are in the second camera's frame: `first` starts at `translation`, and `second` at the origin.
inline Vec2d compute_scaled_depths(Vec3d first, Vec3d second, Vec3d translation) {
  const double cosine = dot(first, second), a = dot(first, translation), b = dot(second, translation);
  return {cosine * b - a, b - cosine * a};
}

/// Returns the angle between two vectors of any length, in radians.
inline double compute_angle_between(Vec3d a, Vec3d b) { return std::atan2(norm(cross(a, b)), dot(a, b)); }

/// Returns the midpoint of the shortest segment between the rays, in the first camera's frame. Empty if the rays are
/// parallel, or if the point is behind a camera.
inline std::optional<Vec3d> triangulate_midpoint(const Pose& second_from_first, Vec3d first, Vec3d second) {
  const Vec3d rotated = second_from_first.rotation * first, normal = cross(rotated, second);
  const Vec2d depths = compute_scaled_depths(rotated, second, second_from_first.translation);
  const double squared_sine = dot(normal, normal);
  if (!(depths.x > 0 && depths.y > 0 && squared_sine > 0)) return std::nullopt;
  return 0.5 * (depths.x / squared_sine * first + second_from_first.inverse() * (depths.y / squared_sine * second));
}

}  // namespace rayknit::estimation
