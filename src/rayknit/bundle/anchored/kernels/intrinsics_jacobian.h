#pragma once

// The derivatives of an observation with respect to the intrinsics. Changing an unknown moves the pixel of a fixed ray.
// The same motion would result from a change v(ray) of the ray with fixed intrinsics, so the derivative of the target's
// ray is v(target ray) - M v(host ray), where M is the derivative of the target's ray with respect to the host's.

#include "rayknit/bundle/anchored/intrinsics.h"
#include "rayknit/compute/kernel.h"

namespace rayknit::RAYKNIT_TARGET {

/// Returns v for the unknown that changes both focal lengths.
template <anchored::FreeIntrinsics mode>
DEVICE Vec2<Real> compute_focal_derivative(const anchored::IntrinsicsUnknowns& unknowns,
                                           const anchored::FrameCamera& camera, Vec2<Real> ray) {
  if constexpr (anchored::supports_distortion(mode)) {
    const RadialDistortion& distortion = camera.distortion;
    const Real squared_radius = dot(ray, ray);
    const Real scale = distortion.compute_factor(squared_radius) * (1.f / distortion.compute_slope(squared_radius));
    return {scale * ray.x, scale * ray.y};
  } else {
    const Vec2f scales = unknowns.get_focal_derivatives(camera.pinhole);
    return {scales.x * ray.x, scales.y * ray.y};
  }
}

/// Computes v for the unknowns of SharedIntrinsics, times their step scales.
DEVICE void compute_shared_derivatives(const anchored::IntrinsicsUnknowns& unknowns,
                                       const anchored::FrameCamera& camera, Vec2<Real> ray,
                                       Vec2<Real> (&derivatives)[anchored::node_size]) {
  const RadialDistortion& distortion = camera.distortion;
  const float* scales = unknowns.step_scales;
  const auto multiply = [](Real factor, Vec2<Real> v) ALWAYS_INLINE { return Vec2<Real>{factor * v.x, factor * v.y}; };
  const Real squared_radius = dot(ray, ray);
  const Vec2<Real> distorted = multiply(distortion.compute_factor(squared_radius), ray);
  const Vec2<Real> along_x = distortion.apply_inverse_jacobian(ray, Vec2<Real>{1.f, 0.f});
  const Vec2<Real> along_y = distortion.apply_inverse_jacobian(ray, Vec2<Real>{0.f, 1.f});
  const Vec2<Real> radial = multiply(squared_radius * (1.f / distortion.compute_slope(squared_radius)), ray);
  const Real tied_y = (unknowns.has_fixed_aspect_ratio() ? 1.f : 0.f) * distorted.y;
  derivatives[0] =
      multiply(scales[0], {distorted.x * along_x.x + tied_y * along_y.x, distorted.x * along_x.y + tied_y * along_y.y});
  derivatives[1] = multiply(scales[1] * distorted.y, along_y);
  derivatives[2] = multiply(scales[2] / camera.pinhole.fx, along_x);
  derivatives[3] = multiply(scales[3] / camera.pinhole.fy, along_y);
  derivatives[4] = multiply(scales[4], radial);
  derivatives[5] = multiply(scales[5] * squared_radius, radial);
}

/// The cameras of a link.
struct LinkCameras {
  anchored::FrameCamera host, target;
};

/// Computes the derivatives of `target_ray` with respect to the link's unknowns. `transfer(v)` returns M v.
template <anchored::FreeIntrinsics mode, int count>
DEVICE void compute_intrinsics_jacobian(const anchored::IntrinsicsUnknowns& unknowns, const LinkCameras& cameras,
                                        Vec2<Real> host_ray, Vec2<Real> target_ray, auto transfer,
                                        Vec2<Real> (&jacobian)[count]) {
  const auto subtract = [](Vec2<Real> a, Vec2<Real> b) ALWAYS_INLINE { return Vec2<Real>{a.x - b.x, a.y - b.y}; };
  if constexpr (mode == anchored::FreeIntrinsics::shared) {
    Vec2<Real> host[count];
    compute_shared_derivatives(unknowns, cameras.host, host_ray, host);
    compute_shared_derivatives(unknowns, cameras.target, target_ray, jacobian);
    UNROLL
    for (int i = 0; i < count; ++i) jacobian[i] = subtract(jacobian[i], transfer(host[i]));
  } else {
    const Vec2<Real> host = transfer(compute_focal_derivative<mode>(unknowns, cameras.host, host_ray));
    const Vec2<Real> target = compute_focal_derivative<mode>(unknowns, cameras.target, target_ray);
    if constexpr (mode == anchored::FreeIntrinsics::focal) {
      jacobian[0] = subtract(target, host);
    } else {
      jacobian[0] = {-host.x, -host.y};
      jacobian[1] = target;
    }
  }
}

}  // namespace rayknit::RAYKNIT_TARGET
