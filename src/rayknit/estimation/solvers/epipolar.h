#pragma once

// Minimal solvers for a matrix M with second^T M first = 0. Each calls on_model(M, is_valid) for its solutions, which
// have unit norm.

#include "rayknit/estimation/solvers/linear_algebra.h"

namespace rayknit::estimation {

/// Returns the matrix with the given entries, which are stored by columns.
template <class Real>
HOST_DEVICE Mat3<Real> to_matrix(const Real (&m)[9]) {
  return {{m[0], m[1], m[2]}, {m[3], m[4], m[5]}, {m[6], m[7], m[8]}};
}

/// Computes an orthonormal basis of the matrices that satisfy the epipolar constraint of all correspondences.
template <class Real, int count>
HOST_DEVICE void compute_epipolar_basis(const Vec3<Real> (&first)[count], const Vec3<Real> (&second)[count],
                                        Real (&basis)[9 - count][9]) {
  Real equations[count][9];
  NO_UNROLL
  for (int i = 0; i < count; ++i) {
    const Real a[3] = {first[i].x, first[i].y, first[i].z};
    const Real b[3] = {second[i].x, second[i].y, second[i].z};
    UNROLL
    for (int k = 0; k < 9; ++k) equations[i][k] = a[k / 3] * b[k % 3];
  }
  compute_null_space(equations, basis);
}

/// Points in front of both cameras have (e x second) . (M first) of one sign, where e is the second epipole (Chum,
/// Werner and Matas 2004). Most samples with an outlier fail this test, and then need no scoring.
template <class Real, int count>
HOST_DEVICE auto has_consistent_orientation(const Mat3<Real>& matrix, const Vec3<Real> (&first)[count],
                                            const Vec3<Real> (&second)[count]) {
  const Mat3<Real> product = make_cross_matrix(compute_left_null_vector(matrix)) * matrix;
  Real sign_sum = Real(0.f);
  NO_UNROLL
  for (int i = 0; i < count; ++i) sign_sum += get_sign(dot(second[i], product * first[i]));
  const auto is_finite = compute_inner_product(product, product) > Real(0.f);
  return abs(sign_sum) > Real(count - 0.5f) && is_finite;
}

/// The fundamental matrices x A + B of the two-dimensional null space, with det(x A + B) = 0.
template <class Real, class Callback>
DEVICE void solve_seven_point(const Vec3<Real> (&first)[7], const Vec3<Real> (&second)[7], Callback on_model) {
  Real basis[2][9];
  compute_epipolar_basis(first, second, basis);
  const Mat3<Real> a = to_matrix(basis[0]), b = to_matrix(basis[1]);
  const Polynomial<Real, 3> cubic{{determinant(b), compute_inner_product(compute_cofactors(b), a),
                                   compute_inner_product(compute_cofactors(a), b), determinant(a)}};
  for_each_real_root(cubic, [&](Real x, auto is_valid) ALWAYS_INLINE {
    const Mat3<Real> matrix = scale_to_unit_norm(x * a + b);
    on_model(matrix, is_valid && has_consistent_orientation(matrix, first, second));
  });
}

/// The matrix [t]x of a translation without rotation: t lies in the epipolar planes of both correspondences.
template <class Real, class Callback>
DEVICE void solve_two_point(const Vec3<Real> (&first)[2], const Vec3<Real> (&second)[2], Callback on_model) {
  const Mat3<Real> matrix =
      scale_to_unit_norm(make_cross_matrix(cross(cross(first[0], second[0]), cross(first[1], second[1]))));
  on_model(matrix, has_consistent_orientation(matrix, first, second));
}

namespace five_point {

// Polynomials in the variables (x, y, z, 1). A quadratic's coefficients are in the order of get_packed_index().

/// Returns the position of the product of three variables in Nistér's order: x^3, y^3, x^2 y, x y^2, x^2 z, x^2, y^2 z,
/// y^2, x y z, x y, x z^2, x z, x, y z^2, y z, y, z^3, z^2, z, 1.
HOST_DEVICE constexpr int get_monomial_index(int i, int j, int k) {
  const int x = (i == 0) + (j == 0) + (k == 0), y = (i == 1) + (j == 1) + (k == 1), z = (i == 2) + (j == 2) + (k == 2);
  if (x + y == 3) return x == 3 ? 0 : x == 0 ? 1 : 4 - x;
  if (x + y == 2) return (x == 2 ? 5 : y == 2 ? 7 : 9) - z;
  return (x == 1 ? 12 : y == 1 ? 15 : 19) - z;
}

/// Adds `factor` times the product of the entries `a` and `b` of E to `quadratic`.
template <class Real>
HOST_DEVICE void add_entry_product(const Real (&basis)[4][9], int a, int b, Real factor, Real (&quadratic)[10]) {
  UNROLL
  for (int i = 0; i < 16; ++i) quadratic[get_packed_index(i / 4, i % 4)] += factor * basis[i / 4][a] * basis[i % 4][b];
}

/// Adds the product of `quadratic` and an entry of E to an equation.
template <class Real>
HOST_DEVICE void add_cubic(const Real (&quadratic)[10], const Real (&basis)[4][9], int entry, int equation,
                           Real (&monomials)[20][10]) {
  UNROLL
  for (int i = 0; i < 4; ++i) {
    UNROLL
    for (int j = 0; j <= i; ++j) {
      UNROLL
      for (int k = 0; k < 4; ++k)
        monomials[get_monomial_index(i, j, k)][equation] += quadratic[get_packed_index(i, j)] * basis[k][entry];
    }
  }
}

/// Computes the coefficients of the ten equations (E E^T - trace(E E^T) / 2) E = 0 and det E = 0, which must be zero.
template <class Real>
HOST_DEVICE void add_constraints(const Real (&basis)[4][9], Real (&monomials)[20][10]) {
  // The lower triangle of the symmetric factor, and the cofactors of the first column of E.
  Real factors[9][10] = {};
  NO_UNROLL
  for (int term = 0; term < 24; ++term) {
    const int factor = term < 18 ? term / 3 : term / 2 - 3;
    const int row = factor < 1 ? 0 : factor < 3 ? 1 : 2, column = factor - row * (row + 1) / 2;
    const int a = term < 18 ? term % 3 * 3 + row : 3 + (factor + 1 + term % 2) % 3;
    const int b = term < 18 ? term % 3 * 3 + column : 6 + (factor + 2 - term % 2) % 3;
    add_entry_product(basis, a, b, Real(term >= 18 && term % 2 == 1 ? -1.f : 1.f), factors[factor]);
  }
  NO_UNROLL
  for (int i = 0; i < 10; ++i) {
    const Real half_trace = Real(0.5f) * (factors[0][i] + factors[2][i] + factors[5][i]);
    for (int row = 0; row < 3; ++row) factors[get_packed_index(row, row)][i] -= half_trace;
  }
  NO_UNROLL
  for (int term = 0; term < 30; ++term) {
    const int equation = term / 3, k = term % 3;
    add_cubic(factors[equation < 9 ? get_packed_index(equation % 3, k) : 6 + k], basis, equation / 3 % 3 * 3 + k,
              equation, monomials);
  }
}

/// An equation x a(z) + y b(z) + c(z) = 0.
template <class Real>
struct HiddenVariableRow {
  Polynomial<Real, 3> a, b;
  Polynomial<Real, 4> c;
};

/// Returns equation `row` minus z times the next one, which cancels their leading monomials.
template <class Real>
HOST_DEVICE HiddenVariableRow<Real> cancel_leading_monomial(const Real (&monomials)[20][10], int row) {
  const auto get = [&](int index, int offset) ALWAYS_INLINE { return monomials[index][row + offset]; };
  return {{{get(12, 0), get(11, 0) - get(12, 1), get(10, 0) - get(11, 1), -get(10, 1)}},
          {{get(15, 0), get(14, 0) - get(15, 1), get(13, 0) - get(14, 1), -get(13, 1)}},
          {{get(19, 0), get(18, 0) - get(19, 1), get(17, 0) - get(18, 1), get(16, 0) - get(17, 1), -get(16, 1)}}};
}

/// Solves the equations for the first ten monomials. Only the last six rows are completed.
template <class Real>
HOST_DEVICE void eliminate_monomials(Real (&monomials)[20][10]) {
  Real diagonal[10];
  triangularize(monomials, diagonal);
  NO_UNROLL
  for (int row = 9; row >= 4; --row) {
    const Real scale = Real(1.f) / diagonal[row];
    NO_UNROLL
    for (int column = 10; column < 20; ++column) {
      Real value = monomials[column][row];
      for (int k = row + 1; k < 10; ++k) value -= monomials[k][row] * monomials[column][k];
      monomials[column][row] = scale * value;
    }
  }
}

}  // namespace five_point

/// The essential matrices x X + y Y + z Z + W of the four-dimensional null space (Nistér 2004). Needs double precision.
template <class Real, class Callback>
DEVICE void solve_five_point(const Vec3<Real> (&first)[5], const Vec3<Real> (&second)[5], Callback on_model) {
  Real basis[4][9];
  compute_epipolar_basis(first, second, basis);
  Real monomials[20][10] = {};
  five_point::add_constraints(basis, monomials);
  five_point::eliminate_monomials(monomials);
  five_point::HiddenVariableRow<Real> rows[3];
  NO_UNROLL
  for (int i = 0; i < 3; ++i) rows[i] = five_point::cancel_leading_monomial(monomials, 4 + 2 * i);
  Polynomial<Real, 10> resultant{};
  NO_UNROLL
  for (int i = 0; i < 3; ++i) {
    const five_point::HiddenVariableRow<Real>&p = rows[(i + 1) % 3], &q = rows[(i + 2) % 3];
    resultant = resultant + rows[i].c * (p.a * q.b - p.b * q.a);
  }
  for_each_real_root(resultant, [&](Real z, auto is_valid) ALWAYS_INLINE {
    Vec3<Real> values[3];
    NO_UNROLL
    for (int i = 0; i < 3; ++i) values[i] = {rows[i].a(z), rows[i].b(z), rows[i].c(z)};
    const Vec3<Real> weights = compute_left_null_vector(Mat3<Real>{values[0], values[1], values[2]});
    Real entries[9];
    NO_UNROLL
    for (int i = 0; i < 9; ++i) entries[i] = dot(weights, {basis[0][i], basis[1][i], z * basis[2][i] + basis[3][i]});
    const Mat3<Real> matrix = scale_to_unit_norm(to_matrix(entries));
    on_model(matrix, is_valid && has_consistent_orientation(matrix, first, second));
  });
}

}  // namespace rayknit::estimation
