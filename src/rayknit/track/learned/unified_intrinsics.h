#pragma once

#include "rayknit/geometry/pinhole_intrinsics.h"

namespace rayknit::learned {

/// The unified camera model (Mei and Rives 2007), with the interface of PinholeIntrinsics.
struct UnifiedIntrinsics {
  PinholeIntrinsics pinhole;
  float xi;

  /// Reads a row (fx, fy, cx, cy, xi). A single row applies to all frames.
  HOST_DEVICE static UnifiedIntrinsics read(const View<const float, 2>& intrinsics, std::int64_t frame_index) {
    return {PinholeIntrinsics::read(intrinsics, frame_index),
            intrinsics(intrinsics.shape[0] == 1 ? 0 : frame_index, 4)};
  }

  /// The normalized position m is the image of the point (b m, b - xi) on the unit sphere.
  template <class Real>
  [[nodiscard]] HOST_DEVICE Vec2<Real> unproject(Vec2<Real> pixel) const {
    const Vec2<Real> m = pinhole.unproject(pixel);
    const Real b = (xi + sqrt(1.f + (1 - xi * xi) * dot(m, m))) / (1.f + dot(m, m));
    const Real scale = b / (b - xi);
    return {scale * m.x, scale * m.y};
  }

  /// As in MegaSaM, a z below 0.25 counts as zero, and a denominator below 0.25 gives the principal point.
  template <class Real>
  [[nodiscard]] HOST_DEVICE Vec2<Real> project(Vec3<Real> point) const {
    constexpr float min_depth_ratio = 0.25f;
    point.z = select(point.z < min_depth_ratio, Real(0.f), point.z);
    const Real denominator = point.z + xi * sqrt(dot(point, point));
    const Real scale = select(denominator < min_depth_ratio, Real(0.f), 1.f / denominator);
    return pinhole.to_pixel(Vec2<Real>{scale * point.x, scale * point.y});
  }
};

}  // namespace rayknit::learned
