#include "rayknit/geometry/rational_distortion.h"

#include <Eigen/Cholesky>
#include <algorithm>
#include <cmath>
#include <limits>

namespace rayknit {
namespace {

/// Returns the undistorted radius of the image corner farthest from the axis, or the radius at which the distortion
/// stops being monotonic if that is smaller.
double find_max_undistorted_radius(const Pinhole& camera, const std::array<double, 4>& k) {
  const double corner_radius = std::hypot(std::max(camera.cx, camera.width - camera.cx) / camera.fx,
                                          std::max(camera.cy, camera.height - camera.cy) / camera.fy);
  const auto distort_radius = [&](double r) { return r * distortion::evaluate_polynomial(k.data(), 4, r * r); };
  const double step = corner_radius / 100;
  int step_count = 1;
  while (step_count < 400 && distort_radius(step_count * step) < corner_radius &&
         distort_radius((step_count + 1) * step) > distort_radius(step_count * step))
    ++step_count;
  return step_count * step;
}

}  // namespace

RationalDistortionFit fit_rational_distortion(const Pinhole& camera, const std::array<double, 4>& k) {
  using Vector = Eigen::Matrix<double, 6, 1>;
  using Matrix = Eigen::Matrix<double, 6, 6>;
  constexpr int sample_count = 64;
  const double max_radius = find_max_undistorted_radius(camera, k);
  const auto evaluate_target = [&](double r) { return distortion::evaluate_polynomial(k.data(), 4, r * r); };

  // N - f D = 0 is linear in the coefficients of the numerator N and the denominator D, where f is the target factor.
  // The variable t = (r / max_radius)^2 keeps the equations well scaled, and the weight r measures displacement.
  Matrix hessian = Matrix::Zero();
  Vector gradient = Vector::Zero();
  for (int i = 1; i <= sample_count; ++i) {
    const double weight = 1. * i / sample_count, t = weight * weight, f = evaluate_target(weight * max_radius);
    const Vector row = weight * Vector(t, t * t, t * t * t, -f * t, -f * t * t, -f * t * t * t);
    hessian += row * row.transpose();
    gradient += row * (weight * (f - 1));
  }

  // An undamped denominator can have a zero in or near the image. The largest damping leaves a cubic polynomial.
  RationalDistortionFit best{.max_error_px = std::numeric_limits<double>::infinity()};
  for (int exponent = 4; exponent >= -14; --exponent) {
    Matrix damped = hessian;
    damped.diagonal().tail<3>().array() += std::pow(10., exponent);
    const Vector solution = damped.ldlt().solve(gradient);
    RationalDistortionFit fit;
    for (int i = 0; i < 6; ++i) fit.coefficients.at(i) = solution[i] / std::pow(max_radius, 2 * (i % 3 + 1));
    bool is_regular = true;
    for (int i = 1; i <= 5 * sample_count / 4; ++i) {
      const double r = max_radius * i / sample_count;
      const double denominator = distortion::evaluate_polynomial(&fit.coefficients[3], 3, r * r);
      is_regular = is_regular && denominator > 0.2;
      if (i > sample_count) continue;
      const double factor = distortion::evaluate_polynomial(fit.coefficients.data(), 3, r * r) / denominator;
      fit.max_error_px =
          std::max(fit.max_error_px, std::max(camera.fx, camera.fy) * r * std::abs(factor - evaluate_target(r)));
    }
    if (is_regular && fit.max_error_px < best.max_error_px) best = fit;
  }
  return best;
}

}  // namespace rayknit
