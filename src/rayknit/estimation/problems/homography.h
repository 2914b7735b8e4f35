#pragma once

// problems/epipolar.h describes the members of a problem.

#include "rayknit/estimation/solvers/linear_algebra.h"

namespace rayknit::estimation {

/// Returns the squared sine of the angle between `direction` and the unit vector `bearing`, or 1 from 90 degrees on.
template <class Real>
HOST_DEVICE Real compute_squared_sine(Vec3<Real> direction, Vec3<Real> bearing) {
  const Vec3<Real> normal = cross(direction, bearing);
  return select(dot(direction, bearing) > Real(0.f), dot(normal, normal) / dot(direction, direction), Real(1.f));
}

/// The matrix H that maps each first vector to a positive multiple of the second. The data are unit vectors, and the
/// error is the angle in the second view.
struct HomographyProblem {
  template <class T>
  using Model = Mat3<T>;
  static constexpr const char* name = "find_homography";
  static constexpr int sample_size = 4;
  static constexpr int max_solution_count = 1;
  static constexpr bool needs_double = false;
  static constexpr int parameter_count = 8;

  /// H maps the first three vectors to multiples of their matches, and the fourth determines the factors. Both cameras
  /// see the same side of a plane, so every triple of points must keep its orientation.
  template <class Real, class Callback>
  DEVICE static void solve(const Vec3<Real> (&first)[4], const Vec3<Real> (&second)[4], Callback on_model) {
    const Mat3<Real> a{first[0], first[1], first[2]}, b{second[0], second[1], second[2]};
    const Mat3<Real> adjugate = transposed(compute_cofactors(a));
    const Vec3<Real> p = adjugate * first[3], q = transposed(compute_cofactors(b)) * second[3];
    const Vec3<Real> factors{q.x / p.x, q.y / p.y, q.z / p.z};
    const Real orientation = determinant(a) * determinant(b);
    const Mat3<Real> scaled{factors.x * b.x, factors.y * b.y, factors.z * b.z};
    on_model(scale_to_unit_norm(get_sign(determinant(a)) * scaled * adjugate),
             factors.x > Real(0.f) && factors.y > Real(0.f) && factors.z > Real(0.f) && orientation > Real(0.f));
  }

  template <class T, class Real>
  HOST_DEVICE static Real compute_squared_error(const Mat3<T>& model, Vec3<Real> first, Vec3<Real> second) {
    return compute_squared_sine(cast<Real>(model) * first, second);
  }

  template <class T>
  HOST_DEVICE static Mat3<T> make_chart(const Mat3<T>& model) {
    return model;
  }

  /// The model becomes (I + D) H. The last entry of D is zero, which fixes the scale.
  template <class T, class Real, class Callback>
  DEVICE static void linearize(const Mat3<T>& chart, Vec3<Real> first, Vec3<Real> second, Callback add_residual) {
    const Vec3<Real> p = normalized(cast<Real>(chart) * first);
    const Mat3<Real> basis = complete_basis(second);
    const Vec3<Real> tangents[] = {basis.x, basis.y};
    for (const Vec3<Real>& tangent : tangents) {
      const Real residual = dot(tangent, p);
      const Vec3<Real> t = tangent - residual * p;
      const Real jacobian[] = {t.x * p.x, t.y * p.x, t.z * p.x, t.x * p.y, t.y * p.y, t.z * p.y, t.x * p.z, t.y * p.z};
      add_residual(residual, jacobian);
    }
  }

  template <class T>
  HOST_DEVICE static Mat3<T> apply_step(const Mat3<T>& chart, const T* step) {
    const Mat3<T> change{{step[0], step[1], step[2]}, {step[3], step[4], step[5]}, {step[6], step[7], T(0)}};
    return scale_to_unit_norm(chart + change * chart);
  }
};

}  // namespace rayknit::estimation
