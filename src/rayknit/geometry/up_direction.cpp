#include "rayknit/geometry/up_direction.h"

#include <cmath>
#include <numbers>

#include "rayknit/geometry/symmetric_eigen.h"

namespace rayknit {
namespace {

/// Such a small angle means that the model is aligned with gravity, and that the estimate is off.
Vec3d snap_to_coordinate_axis(Vec3d direction) {
  const double min_cosine = std::cos(5 * std::numbers::pi / 180);
  for (const Vec3d axis : {Vec3d{1, 0, 0}, Vec3d{0, 1, 0}, Vec3d{0, 0, 1}}) {
    if (abs(dot(direction, axis)) >= min_cosine) return dot(direction, axis) > 0 ? axis : -axis;
  }
  return direction;
}

}  // namespace

Vec3d fit_up_direction(std::span<const Rotation> world_from_cameras) {
  const double weight = 1. / static_cast<double>(world_from_cameras.size());
  Mat3d x_moments{{0, 0, 0}, {0, 0, 0}, {0, 0, 0}};
  Vec3d mean_image_up{0, 0, 0}, mean_backward{0, 0, 0};
  for (const Rotation& world_from_camera : world_from_cameras) {
    const auto [x, y, z] = world_from_camera.matrix();
    x_moments = x_moments + weight * Mat3d{x.x * x, x.y * x, x.z * x};
    mean_image_up = mean_image_up - weight * y;
    mean_backward = mean_backward - weight * z;
  }

  // Without roll, each camera's x axis is horizontal at any pitch, so up minimizes the sum of (up . x)^2. That has a
  // unique solution only if the headings vary (0.01 is a standard deviation of 6 degrees), and by more than the roll.
  const auto [values, vectors] = compute_eigensystem(
      Symmetric3<double>{x_moments.x.x, x_moments.x.y, x_moments.x.z, x_moments.y.y, x_moments.y.z, x_moments.z.z});
  if (values.y > 0.01 && values.x < 0.1 * values.y) {
    // The top of an image points up, unless the camera looks straight down; then its backward direction does.
    return dot(vectors.x, mean_image_up + 0.3 * mean_backward) >= 0 ? vectors.x : -vectors.x;
  }
  // The tops of the images cancel if the cameras look down and fly lines in opposite directions.
  const bool looks_down = norm(mean_image_up) < 0.5 * norm(mean_backward);
  const Vec3d up = looks_down ? mean_backward : mean_image_up;
  return norm(up) > 0 ? normalized(up) : Vec3d{0, 1, 0};
}

Vec3d estimate_up_direction(std::span<const Rotation> world_from_cameras) {
  return snap_to_coordinate_axis(fit_up_direction(world_from_cameras));
}

}  // namespace rayknit
