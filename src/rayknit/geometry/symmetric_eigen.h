#pragma once

// Eigenvalues and eigenvectors of a symmetric 3 x 3 matrix, over any number type and without branches.
//
// A double root of the characteristic cubic keeps only half of the digits. So only the root farthest from the others is
// taken from the cubic. The other two come from the 2 x 2 problem orthogonal to its eigenvector.

#include "rayknit/geometry/vector.h"

namespace rayknit {

template <class Real>
struct Symmetric3 {
  Real xx, xy, xz, yy, yz, zz;

  HOST_DEVICE friend Symmetric3 operator*(Real scale, const Symmetric3& a) {
    return {scale * a.xx, scale * a.xy, scale * a.xz, scale * a.yy, scale * a.yz, scale * a.zz};
  }
  HOST_DEVICE friend Vec3<Real> operator*(const Symmetric3& a, Vec3<Real> v) {
    return {dot({a.xx, a.xy, a.xz}, v), dot({a.xy, a.yy, a.yz}, v), dot({a.xz, a.yz, a.zz}, v)};
  }
};

template <class Real>
struct Eigensystem3 {
  /// The eigenvalues, in ascending order.
  Vec3<Real> values;
  /// The eigenvectors, as orthonormal columns in the order of `values`. Their signs are arbitrary.
  Mat3<Real> vectors;
};

namespace detail {

/// Returns the largest root of t^3 - 3 t = d, for d in [0, 2]. It is in [sqrt(3), 2], where the slope is at least 6.
template <class Real>
HOST_DEVICE Real solve_depressed_cubic(Real d) {
  // The quadratic approximation is within 0.002, and each Newton step squares the error.
  Real t = Real(1.73205f) + d * (Real(0.16077f) - Real(0.0134f) * d);
  UNROLL
  for (int step = 0; step < 3; ++step) t = t - (t * (t * t - Real(3.f)) - d) / (Real(3.f) * (t * t - Real(1.f)));
  return t;
}

/// For a simple eigenvalue t, the cross product of any two rows of C - t I is parallel to the eigenvector. This
/// function uses the longest of the three.
template <class Real>
HOST_DEVICE Vec3<Real> compute_simple_eigenvector(const Symmetric3<Real>& c, Real t) {
  const Mat3<Real> rows{{c.xx - t, c.xy, c.xz}, {c.xy, c.yy - t, c.yz}, {c.xz, c.yz, c.zz - t}};
  const auto select_longer = [](Vec3<Real> a, Vec3<Real> b)
                                 ALWAYS_INLINE { return select_vector(dot(a, a) > dot(b, b), a, b); };
  return normalized(select_longer(select_longer(cross(rows.x, rows.y), cross(rows.y, rows.z)), cross(rows.z, rows.x)));
}

/// C must have a trace of 0 and squared entries that sum to 6, so that det(t I - C) = t^3 - 3 t - det C.
template <class Real>
HOST_DEVICE Eigensystem3<Real> compute_normalized_eigensystem(const Symmetric3<Real>& c) {
  const Real d = determinant(Mat3<Real>{{c.xx, c.xy, c.xz}, {c.xy, c.yy, c.yz}, {c.xz, c.yz, c.zz}});
  // The root with the determinant's sign is at least sqrt(3) from the others.
  const auto is_smallest = d < Real(0.f);
  const Real t = select(is_smallest, Real(-1.f), Real(1.f)) * solve_depressed_cubic(abs(d));
  const Vec3<Real> n = compute_simple_eigenvector(c, t);

  // u and v complete an orthonormal basis (Duff et al. 2017).
  const Real sign = select(n.z < Real(0.f), Real(-1.f), Real(1.f));
  const Real f = Real(-1.f) / (sign + n.z);
  const Vec3<Real> u{Real(1.f) + sign * f * n.x * n.x, sign * f * n.x * n.y, -sign * n.x};
  const Vec3<Real> v{f * n.x * n.y, sign + f * n.y * n.y, -n.y};

  // In that basis C is [m + h, b; b, m - h], with eigenvalues m -+ r for r^2 = h^2 + b^2. The eigenvector of the larger
  // is (r + h, b) or (b, r - h), whichever does not cancel. The small constant selects an axis when r is 0, and
  // dominates a b whose square a GPU flushes to zero.
  const Vec3<Real> cu = c * u;
  const Real uu = dot(u, cu);
  const Real vv = dot(v, c * v);
  const Real b = dot(v, cu);
  const Real m = Real(0.5f) * (uu + vv);
  const Real h = Real(0.5f) * (uu - vv);
  const Real r = sqrt(h * h + b * b);
  const Real longer = r + abs(h) + Real(0x1p-50f);
  const Real scale = Real(1.f) / sqrt(longer * longer + b * b);
  const Real cosine = scale * select(h > Real(0.f), longer, b);
  const Real sine = scale * select(h > Real(0.f), b, longer);
  const Vec3<Real> upper = cosine * u + sine * v;
  const Vec3<Real> lower = cosine * v - sine * u;
  return {select_vector(is_smallest, Vec3<Real>{t, m - r, m + r}, Vec3<Real>{m - r, m + r, t}),
          {select_vector(is_smallest, n, lower), select_vector(is_smallest, lower, upper),
           select_vector(is_smallest, upper, n)}};
}

}  // namespace detail

/// For any finite matrix, |A v - lambda v| / |A| and the loss of orthogonality are a few roundings. A value beyond the
/// type's range is infinite. CUDA's fast maths reads subnormal floats as zero.
template <class Real>
HOST_DEVICE Eigensystem3<Real> compute_eigensystem(const Symmetric3<Real>& matrix) {
  const Real largest = max(max(max(abs(matrix.xx), abs(matrix.xy)), max(abs(matrix.xz), abs(matrix.yy))),
                           max(abs(matrix.yz), abs(matrix.zz)));
  // Near either end of the range a reciprocal is not a normal number, so the matrix is first scaled by a power of two.
  const Real power =
      select(largest > Real(0x1p40f), Real(0x1p-64f), select(largest < Real(0x1p-40f), Real(0x1p64f), Real(1.f)));
  const Real size = power * largest;
  const Symmetric3<Real> a = Real(1.f) / select(size > Real(0.f), size, Real(1.f)) * (power * matrix);

  // A = mean I + spread C. Taken from differences, C's trace is 0 to rounding however small the spread is.
  const Real third = Real(1.f) / Real(3.f);
  const Real mean = third * (a.xx + a.yy + a.zz);
  const Real x = third * ((a.xx - a.yy) + (a.xx - a.zz));
  const Real y = third * ((a.yy - a.xx) + (a.yy - a.zz));
  const Real z = -(x + y);
  const Real spread = sqrt(third * (Real(0.5f) * (x * x + y * y + z * z) + a.xy * a.xy + a.xz * a.xz + a.yz * a.yz));
  // For a multiple of I any C is valid, and diag(-1, -1, 2) is normalized.
  const auto is_isotropic = spread < Real(0x1p-55f);
  Symmetric3<Real> c =
      Real(1.f) / select(is_isotropic, Real(1.f), spread) * Symmetric3<Real>{x, a.xy, a.xz, y, a.yz, z};
  c.xx = select(is_isotropic, Real(-1.f), c.xx);
  c.yy = select(is_isotropic, Real(-1.f), c.yy);
  c.zz = select(is_isotropic, Real(2.f), c.zz);

  const Eigensystem3<Real> normalized_system = detail::compute_normalized_eigensystem(c);
  return {Real(1.f) / power * (size * (Vec3<Real>{mean, mean, mean} + spread * normalized_system.values)),
          normalized_system.vectors};
}

}  // namespace rayknit
