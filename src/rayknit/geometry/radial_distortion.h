#pragma once

#include "rayknit/geometry/vector.h"

namespace rayknit {

/// The distortion of COLMAP's RADIAL model, for kernels. It multiplies a ray of radius r by 1 + k1 r^2 + k2 r^4.
struct RadialDistortion {
  float k1 = 0, k2 = 0;

  [[nodiscard]] HOST_DEVICE bool is_zero() const { return k1 == 0 && k2 == 0; }

  template <class Real>
  [[nodiscard]] HOST_DEVICE Real compute_factor(Real squared_radius) const {
    return 1.f + squared_radius * (k1 + k2 * squared_radius);
  }
  /// Returns the derivative of the distorted radius with respect to the radius.
  template <class Real>
  [[nodiscard]] HOST_DEVICE Real compute_slope(Real squared_radius) const {
    return 1.f + squared_radius * (3 * k1 + 5 * k2 * squared_radius);
  }

  /// Returns the ray that is distorted to `distorted`, by Newton's method.
  template <class Real>
  [[nodiscard]] HOST_DEVICE Vec2<Real> undistort(Vec2<Real> distorted) const {
    const Real distorted_squared_radius = dot(distorted, distorted);
    Real scale = 1.f;
    for (int iteration = 0; iteration < 4; ++iteration) {
      const Real squared_radius = scale * scale * distorted_squared_radius;
      scale = scale - (scale * compute_factor(squared_radius) - 1.f) / compute_slope(squared_radius);
    }
    return {scale * distorted.x, scale * distorted.y};
  }

  /// Returns the product of `v` and the Jacobian of the distortion at `ray`, which is symmetric.
  template <class Real>
  [[nodiscard]] HOST_DEVICE Vec2<Real> apply_jacobian(Vec2<Real> ray, Vec2<Real> v) const {
    const Real squared_radius = dot(ray, ray);
    const Real factor = compute_factor(squared_radius);
    const Real radial = (2 * k1 + 4 * k2 * squared_radius) * dot(ray, v);
    return {factor * v.x + radial * ray.x, factor * v.y + radial * ray.y};
  }
  /// Returns the product of `v` and the inverse of that Jacobian.
  template <class Real>
  [[nodiscard]] HOST_DEVICE Vec2<Real> apply_inverse_jacobian(Vec2<Real> ray, Vec2<Real> v) const {
    const Real squared_radius = dot(ray, ray);
    const Real inverse_factor = 1.f / compute_factor(squared_radius);
    const Real radial = (2 * k1 + 4 * k2 * squared_radius) * (1.f / compute_slope(squared_radius)) * dot(ray, v);
    return {inverse_factor * (v.x - radial * ray.x), inverse_factor * (v.y - radial * ray.y)};
  }
};

}  // namespace rayknit
