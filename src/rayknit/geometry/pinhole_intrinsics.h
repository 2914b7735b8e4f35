#pragma once

#include "rayknit/compute/view.h"
#include "rayknit/geometry/vector.h"

namespace rayknit {

/// The pinhole camera of kernels. Pixel centers are at integers; to_intrinsics() converts a Pinhole to it.
/// A ray is the (x, y) of a point at depth 1.
struct PinholeIntrinsics {
  float fx, fy, cx, cy;

  /// Reads a row (fx, fy, cx, cy), the layout of DROID-SLAM and DPVO. A single row applies to all frames.
  template <class T>
  HOST_DEVICE static PinholeIntrinsics read(const View<T, 2>& intrinsics, std::int64_t frame_index) {
    const std::int64_t row = intrinsics.shape[0] == 1 ? 0 : frame_index;
    return {intrinsics(row, 0), intrinsics(row, 1), intrinsics(row, 2), intrinsics(row, 3)};
  }

  template <class Real>
  [[nodiscard]] HOST_DEVICE Vec2<Real> unproject(Vec2<Real> pixel) const {
    return {(pixel.x - cx) * (1 / fx), (pixel.y - cy) * (1 / fy)};
  }
  template <class Real>
  [[nodiscard]] HOST_DEVICE Vec2<Real> to_pixel(Vec2<Real> ray) const {
    return {fx * ray.x + cx, fy * ray.y + cy};
  }
  template <class Real>
  [[nodiscard]] HOST_DEVICE Vec2<Real> project(Vec3<Real> point) const {
    const Real inverse_z = 1.f / point.z;
    return to_pixel(Vec2<Real>{point.x * inverse_z, point.y * inverse_z});
  }
};

}  // namespace rayknit
