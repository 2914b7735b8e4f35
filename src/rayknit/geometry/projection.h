#pragma once

// COLMAP's camera models. Cameras look along +z with x right and y down; the image's corner is pixel (0, 0).

#include <numbers>

#include "rayknit/geometry/vector.h"

namespace rayknit {

/// The enumerators have the values of COLMAP's model ids.
enum class CameraModel {
  simple_pinhole,
  pinhole,
  simple_radial,
  radial,
  opencv,
  opencv_fisheye,
  full_opencv,
  fov,
  simple_radial_fisheye,
  radial_fisheye,
  thin_prism_fisheye,
  rad_tan_thin_prism_fisheye,
  simple_division,
  division,
  simple_fisheye,
  fisheye,
  eucm,
  equirectangular,
  skewed_pinhole,
};

inline constexpr int max_camera_parameters = 16;

/// Returns whether the parameters start with `f cx cy` rather than `fx fy cx cy`.
HOST_DEVICE bool has_one_focal_length(CameraModel model) {
  using enum CameraModel;
  return model == simple_pinhole || model == simple_radial || model == radial || model == simple_radial_fisheye ||
         model == radial_fisheye || model == simple_division || model == simple_fisheye;
}

template <class Real>
struct ProjectionResult {
  Vec2<Real> position;
  decltype(Real() < Real()) valid;
};

namespace distortion {

/// Returns 1 + k[0] s + k[1] s^2 + ...
template <class Real>
HOST_DEVICE Real evaluate_polynomial(const Real* k, int coefficient_count, Real s) {
  Real sum = Real(0);
  UNROLL
  for (int i = coefficient_count - 1; i >= 0; --i) sum = (sum + k[i]) * s;
  return Real(1) + sum;
}

template <class Real>
HOST_DEVICE Vec2<Real> apply_radial(const Real* k, int coefficient_count, Vec2<Real> p) {
  return scale_vector(evaluate_polynomial(k, coefficient_count, squared_norm(p)), p);
}

/// Returns `radial_factor` times p, plus Brown's tangential terms with the coefficients `a` and `b`.
template <class Real>
HOST_DEVICE Vec2<Real> apply_tangential(Real radial_factor, Real a, Real b, Vec2<Real> p) {
  const Real s = squared_norm(p);
  const Real twice_xy = Real(2) * p.x * p.y;
  return {radial_factor * p.x + a * twice_xy + b * (s + Real(2) * p.x * p.x),
          radial_factor * p.y + b * twice_xy + a * (s + Real(2) * p.y * p.y)};
}

/// Returns atan(sqrt(s)) / sqrt(s), using its series near zero.
template <class Real>
HOST_DEVICE Real compute_atan_ratio(Real s) {
  using std::atan;
  const Real radius = sqrt(max(s, Real(1e-6)));
  return select(s < Real(1e-6), Real(1) - s / Real(3), atan(radius) / radius);
}

/// Scales p so that its distance from the axis equals the angle of its ray.
template <class Real>
HOST_DEVICE Vec2<Real> apply_equidistant(Vec2<Real> p) {
  return scale_vector(compute_atan_ratio(squared_norm(p)), p);
}

/// Applies the models that are functions of p = (x, y) / z. `k` points into the parameters, after the principal point.
template <class Real>
HOST_DEVICE Vec2<Real> distort(CameraModel model, const Real* k, Vec2<Real> p) {
  using std::tan;
  const Real s = squared_norm(p);
  switch (model) {
    // The skew k[0] is in pixels, and k[-4] is fx.
    case CameraModel::skewed_pinhole: return {p.x + k[0] / k[-4] * p.y, p.y};
    case CameraModel::simple_radial: return apply_radial(k, 1, p);
    case CameraModel::radial: return apply_radial(k, 2, p);
    case CameraModel::opencv: return apply_tangential(evaluate_polynomial(k, 2, s), k[2], k[3], p);
    case CameraModel::full_opencv: {
      const Real numerator[] = {k[0], k[1], k[4]};
      return apply_tangential(evaluate_polynomial(numerator, 3, s) / evaluate_polynomial(k + 5, 3, s), k[2], k[3], p);
    }
    case CameraModel::fov: {
      const Real angle = max(abs(k[0]), Real(1e-6));
      const Real tangent_factor = Real(2) * tan(angle / Real(2));
      return scale_vector(tangent_factor / angle * compute_atan_ratio(s * tangent_factor * tangent_factor), p);
    }
    case CameraModel::simple_fisheye:
    case CameraModel::fisheye: return apply_equidistant(p);
    case CameraModel::simple_radial_fisheye: return apply_radial(k, 1, apply_equidistant(p));
    case CameraModel::radial_fisheye: return apply_radial(k, 2, apply_equidistant(p));
    case CameraModel::opencv_fisheye: return apply_radial(k, 4, apply_equidistant(p));
    case CameraModel::thin_prism_fisheye: {
      const Vec2<Real> e = apply_equidistant(p);
      const Real t = squared_norm(e);
      const Real radial_coefficients[] = {k[0], k[1], k[4], k[5]};
      const Vec2<Real> d = apply_tangential(evaluate_polynomial(radial_coefficients, 4, t), k[2], k[3], e);
      return {d.x + t * k[6], d.y + t * k[7]};
    }
    case CameraModel::rad_tan_thin_prism_fisheye: {
      const Vec2<Real> e = apply_radial(k, 6, apply_equidistant(p));
      const Real t = squared_norm(e);
      const Vec2<Real> d = apply_tangential(Real(1), k[7], k[6], e);
      return {d.x + t * (k[8] + t * k[9]), d.y + t * (k[10] + t * k[11])};
    }
    default: return p;
  }
}

/// Projects `point` to the image plane at unit focal length, with distortion.
template <class Real>
HOST_DEVICE ProjectionResult<Real> project_to_image_plane(CameraModel model, const Real* k, Vec3<Real> point) {
  const Vec2<Real> xy{point.x, point.y};
  const auto is_in_front = point.z > Real(0x1p-52);
  if (model == CameraModel::simple_division || model == CameraModel::division) {
    const Real discriminant = square(point.z) - Real(4) * k[0] * squared_norm(xy);
    const Real denominator = point.z + sqrt(max(discriminant, Real(0)));
    return {scale_vector(Real(2) / denominator, xy), discriminant >= Real(0) && denominator > Real(0)};
  }
  if (model == CameraModel::eucm) {
    const Real discriminant = k[1] * squared_norm(xy) + square(point.z);
    const Real denominator = k[0] * sqrt(max(discriminant, Real(0))) + (Real(1) - k[0]) * point.z;
    return {scale_vector(Real(1) / denominator, xy), is_in_front && discriminant >= Real(0) && denominator > Real(0)};
  }
  return {distort(model, k, scale_vector(Real(1) / point.z, xy)), is_in_front};
}

}  // namespace distortion

/// Projects `point`, which is in the camera's frame, to a pixel.
template <class Real>
HOST_DEVICE ProjectionResult<Real> project(CameraModel model, const Real* parameters, Vec3<Real> point) {
  using std::atan2;
  if (model == CameraModel::equirectangular) {
    const Real longitude = atan2(point.x, point.z);
    const Real latitude = atan2(point.y, sqrt(square(point.x) + square(point.z)));
    return {{parameters[0] * (Real(0.5) + longitude * Real(std::numbers::inv_pi / 2)),
             parameters[1] * (Real(0.5) + latitude * Real(std::numbers::inv_pi))},
            dot(point, point) > Real(0)};
  }
  const Real* principal_point = parameters + (has_one_focal_length(model) ? 1 : 2);
  const ProjectionResult<Real> normalized_point = distortion::project_to_image_plane(model, principal_point + 2, point);
  return {{parameters[0] * normalized_point.position.x + principal_point[0],
           principal_point[-1] * normalized_point.position.y + principal_point[1]},
          normalized_point.valid};
}

}  // namespace rayknit
