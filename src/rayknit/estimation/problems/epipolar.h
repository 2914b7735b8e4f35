#pragma once

// A problem defines a model for run_ransac_batch() and fit_model(), over any number type. Its data are pairs of
// vectors, and it has:
//
//   Model<T>, sample_size, max_solution_count, needs_double
//   solve(first, second, on_model)                  the minimal solver
//   compute_squared_error(model, first, second)
//   parameter_count                                 zero if the model is not refined; otherwise also:
//   make_chart(model)                               local coordinates around the model
//   linearize(chart, first, second, add_residual)   calls add_residual(residual, jacobian) for each error component
//   apply_step(chart, step)                         returns the model at the coordinates `step`
//
// The data of the problems in this file are unit vectors, and their errors are angles.

#include "rayknit/estimation/solvers/epipolar.h"
#include "rayknit/geometry/symmetric_eigen.h"

namespace rayknit::estimation {

/// The matrix U diag(1, `ratio`, 0) V^T, where U and V are rotations.
template <class T>
struct EpipolarChart {
  Mat3<T> u, v;
  T ratio;

  /// Returns the nearest matrix of rank 2, up to scale.
  HOST_DEVICE static EpipolarChart from_matrix(const Mat3<T>& m) {
    const Mat3<T> vectors = compute_eigensystem(Symmetric3<T>{dot(m.x, m.x), dot(m.x, m.y), dot(m.x, m.z),
                                                              dot(m.y, m.y), dot(m.y, m.z), dot(m.z, m.z)})
                                .vectors;
    const Vec3<T> major = m * vectors.z, minor = m * vectors.y;
    return {
        orthonormalize(major, minor), {vectors.z, vectors.y, cross(vectors.z, vectors.y)}, norm(minor) / norm(major)};
  }
  [[nodiscard]] HOST_DEVICE Mat3<T> to_matrix() const {
    return Mat3<T>{u.x, ratio * u.y, {T(0), T(0), T(0)}} * transposed(v);
  }
};

/// The first-order distance of a correspondence from second^T M first = 0 (Sampson's error).
struct EpipolarError {
  template <class T>
  using Model = Mat3<T>;

  template <class T, class Real>
  HOST_DEVICE static Real compute_squared_error(const Mat3<T>& model, Vec3<Real> first, Vec3<Real> second) {
    const Vec3<Real> second_line = cast<Real>(model) * first;
    const Vec3<Real> first_line = transposed(cast<Real>(model)) * second;
    return square(dot(second, second_line)) / (dot(first_line, first_line) + dot(second_line, second_line));
  }
};

/// The parameters are entries of U^T M V. An essential matrix has a ratio of 1, which leaves five of the seven.
template <bool is_essential>
struct EpipolarRefinement : EpipolarError {
  static constexpr int parameter_count = is_essential ? 5 : 7;

  template <class T>
  HOST_DEVICE static EpipolarChart<T> make_chart(const Mat3<T>& model) {
    EpipolarChart<T> chart = EpipolarChart<T>::from_matrix(model);
    if constexpr (is_essential) chart.ratio = T(1);
    return chart;
  }

  template <class T, class Real, class Callback>
  DEVICE static void linearize(const EpipolarChart<T>& chart, Vec3<Real> first, Vec3<Real> second,
                               Callback add_residual) {
    const Vec3<Real> a = transposed(cast<Real>(chart.v)) * first, b = transposed(cast<Real>(chart.u)) * second;
    const Real ay = Real(chart.ratio) * a.y, by = Real(chart.ratio) * b.y;
    const Real scale = Real(1.f) / sqrt(max(a.x * a.x + ay * ay + b.x * b.x + by * by, Real(1e-12f)));
    const Real residual = scale * (a.x * b.x + ay * b.y);
    // The derivative of Sampson's error is that of the algebraic error at the corrected points p and q.
    const Real correction = scale * residual;
    const Vec3<Real> p{a.x - correction * b.x, a.y - correction * by, a.z};
    const Vec3<Real> q = scale * Vec3<Real>{b.x - correction * a.x, b.y - correction * ay, b.z};
    if constexpr (is_essential) {
      const Real jacobian[] = {q.x * p.z, q.y * p.z, q.z * p.x, q.z * p.y, q.x * p.y - q.y * p.x};
      add_residual(residual, jacobian);
    } else {
      const Real jacobian[] = {q.x * p.z, q.y * p.z, q.z * p.x, q.z * p.y, q.x * p.y, q.y * p.x, q.y * p.y};
      add_residual(residual, jacobian);
    }
  }

  template <class T>
  HOST_DEVICE static Mat3<T> apply_step(const EpipolarChart<T>& chart, const T* step) {
    Mat3<T> local{{T(1), -step[4], step[2]}, {step[4], chart.ratio, step[3]}, {step[0], step[1], T(0)}};
    if constexpr (!is_essential) {
      local.x.y = step[5];
      local.y.y += step[6];
    }
    return make_chart(chart.u * local * transposed(chart.v)).to_matrix();
  }
};

struct FundamentalProblem : EpipolarRefinement<false> {
  static constexpr const char* name = "find_fundamental_matrix";
  static constexpr int sample_size = 7;
  static constexpr int max_solution_count = 3;
  static constexpr bool needs_double = false;

  template <class Real, class Callback>
  DEVICE static void solve(const Vec3<Real> (&first)[7], const Vec3<Real> (&second)[7], Callback on_model) {
    solve_seven_point(first, second, on_model);
  }
};

struct EssentialProblem : EpipolarRefinement<true> {
  static constexpr const char* name = "find_essential_matrix";
  static constexpr int sample_size = 5;
  static constexpr int max_solution_count = 10;
  static constexpr bool needs_double = true;

  template <class Real, class Callback>
  DEVICE static void solve(const Vec3<Real> (&first)[5], const Vec3<Real> (&second)[5], Callback on_model) {
    solve_five_point(first, second, on_model);
  }
};

/// The model is [e]x for the epipole e. A known rotation or homography has been applied to the first vectors.
struct EpipoleProblem : EpipolarError {
  static constexpr const char* name = "find_epipole";
  static constexpr int sample_size = 2;
  static constexpr int max_solution_count = 1;
  static constexpr bool needs_double = false;
  static constexpr int parameter_count = 0;

  template <class Real, class Callback>
  DEVICE static void solve(const Vec3<Real> (&first)[2], const Vec3<Real> (&second)[2], Callback on_model) {
    solve_two_point(first, second, on_model);
  }
};

}  // namespace rayknit::estimation
