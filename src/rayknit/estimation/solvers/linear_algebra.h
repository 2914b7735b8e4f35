#pragma once

// The linear algebra of minimal solvers, over any number type and without branches.

#include "rayknit/estimation/solvers/polynomial.h"
#include "rayknit/geometry/vector.h"

namespace rayknit::estimation {

/// Applies to `vector` the reflection I - v v^T, where v is zero before `begin` and is `reflector` from there on.
template <class Real, int size>
HOST_DEVICE void reflect(const Real (&reflector)[size], int begin, Real (&vector)[size]) {
  Real projection = Real(0.f);
  for (int i = begin; i < size; ++i) projection += reflector[i] * vector[i];
  for (int i = begin; i < size; ++i) vector[i] -= projection * reflector[i];
}

/// Householder's QR decomposition, which needs no pivoting. Leaves R above the diagonal of `columns` and in `diagonal`,
/// and the reflectors in the remaining entries of the first `step_count` columns.
template <class Real, int column_count, int row_count, int step_count>
HOST_DEVICE void triangularize(Real (&columns)[column_count][row_count], Real (&diagonal)[step_count]) {
  NO_UNROLL
  for (int step = 0; step < step_count; ++step) {
    Real(&pivot)[row_count] = columns[step];
    Real squared_length = Real(0.f);
    for (int i = step; i < row_count; ++i) squared_length += pivot[i] * pivot[i];
    const Real length = get_sign(pivot[step]) * sqrt(squared_length);
    diagonal[step] = -length;
    pivot[step] += length;
    const Real scale = Real(1.f) / sqrt(max(length * pivot[step], Real(1e-30f)));
    for (int i = step; i < row_count; ++i) pivot[i] *= scale;
    NO_UNROLL
    for (int column = step + 1; column < column_count; ++column) reflect(pivot, step, columns[column]);
  }
}

/// Computes orthonormal vectors that are orthogonal to all `equations`, which it overwrites.
template <class Real, int equation_count, int size>
HOST_DEVICE void compute_null_space(Real (&equations)[equation_count][size],
                                    Real (&basis)[size - equation_count][size]) {
  Real diagonal[equation_count];
  triangularize(equations, diagonal);
  for (int k = 0; k < size - equation_count; ++k) {
    for (int i = 0; i < size; ++i) basis[k][i] = Real(i == equation_count + k ? 1.f : 0.f);
  }
  NO_UNROLL
  for (int step = equation_count - 1; step >= 0; --step) {
    for (auto& vector : basis) reflect(equations[step], step, vector);
  }
}

/// Returns a vector that is orthogonal to the columns of a matrix of rank 2: the longest of their cross products.
template <class Real>
HOST_DEVICE Vec3<Real> compute_left_null_vector(const Mat3<Real>& m) {
  const Vec3<Real> a = cross(m.x, m.y), b = cross(m.y, m.z), c = cross(m.z, m.x);
  const Vec3<Real> longer = select_vector(dot(a, a) > dot(b, b), a, b);
  return select_vector(dot(longer, longer) > dot(c, c), longer, c);
}

/// Returns [v]x, the matrix of the cross product with `v`.
template <class Real>
HOST_DEVICE Mat3<Real> make_cross_matrix(Vec3<Real> v) {
  const Real zero = Real(0.f);
  return {{zero, v.z, -v.y}, {-v.z, zero, v.x}, {v.y, -v.x, zero}};
}

/// Returns the sum of the products of corresponding entries.
template <class Real>
HOST_DEVICE Real compute_inner_product(const Mat3<Real>& a, const Mat3<Real>& b) {
  return dot(a.x, b.x) + dot(a.y, b.y) + dot(a.z, b.z);
}

template <class Real>
HOST_DEVICE Mat3<Real> scale_to_unit_norm(const Mat3<Real>& m) {
  return Real(1.f) / sqrt(compute_inner_product(m, m)) * m;
}

template <class Real>
HOST_DEVICE Mat3<Real> compute_cofactors(const Mat3<Real>& m) {
  return {cross(m.y, m.z), cross(m.z, m.x), cross(m.x, m.y)};
}

/// Returns the rotation whose first column is along `a`, and whose second is in the plane of `a` and `b`.
template <class Real>
HOST_DEVICE Mat3<Real> orthonormalize(Vec3<Real> a, Vec3<Real> b) {
  const Vec3<Real> x = normalized(a);
  const Vec3<Real> z = normalized(cross(a, b));
  return {x, cross(z, x), z};
}

/// Returns a rotation whose third column is the unit vector `n` (Duff et al. 2017).
template <class Real>
HOST_DEVICE Mat3<Real> complete_basis(Vec3<Real> n) {
  const Real sign = get_sign(n.z);
  const Real f = Real(-1.f) / (sign + n.z);
  return {{Real(1.f) + sign * f * n.x * n.x, sign * f * n.x * n.y, -sign * n.x},
          {f * n.x * n.y, sign + f * n.y * n.y, -n.y},
          n};
}

/// Calls on_point(p, is_valid) for the real points p = (x, y, 1) with p^T A p = p^T B p = 0, for symmetric A and B.
/// Both are quadratics in y, whose resultant is a quartic in x.
template <class Real, class Callback>
DEVICE void for_each_conic_intersection(const Mat3<Real>& a, const Mat3<Real>& b, Callback on_point) {
  const Real two = Real(2.f);
  const Polynomial<Real, 0> a2{{a.y.y}}, b2{{b.y.y}};
  const Polynomial<Real, 1> a1{{two * a.y.z, two * a.x.y}}, b1{{two * b.y.z, two * b.x.y}};
  const Polynomial<Real, 2> a0{{a.z.z, two * a.x.z, a.x.x}}, b0{{b.z.z, two * b.x.z, b.x.x}};
  // Eliminating y^2 leaves slope y + intercept = 0.
  const Polynomial<Real, 1> slope = a2 * b1 - b2 * a1;
  const Polynomial<Real, 2> intercept = a2 * b0 - b2 * a0;
  for_each_real_root(intercept * intercept - slope * (a1 * b0 - b1 * a0), [&](Real x, auto is_valid) ALWAYS_INLINE {
    on_point(Vec3<Real>{x, -intercept(x) / slope(x), Real(1.f)}, is_valid);
  });
}

}  // namespace rayknit::estimation
