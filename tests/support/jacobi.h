#pragma once

#include <algorithm>
#include <array>
#include <cmath>

#include "rayknit/geometry/vector.h"

namespace rayknit {

/// Returns the eigenvalues of a symmetric matrix in ascending order, computed by Jacobi rotations.
inline std::array<double, 3> compute_jacobi_eigenvalues(const Mat3d& m) {
  double a[3][3] = {{m.x.x, m.x.y, m.x.z}, {m.y.x, m.y.y, m.y.z}, {m.z.x, m.z.y, m.z.z}};
  // Convergence is quadratic, so six sweeps of three rotations reach rounding error.
  for (int rotation_index = 0; rotation_index < 18; ++rotation_index) {
    const int p = rotation_index % 3;
    const int q = (rotation_index + 1) % 3;
    const int r = (rotation_index + 2) % 3;
    if (a[p][q] == 0) continue;
    const double theta = (a[q][q] - a[p][p]) / (2 * a[p][q]);
    const double t = std::copysign(1., theta) / (std::abs(theta) + std::hypot(theta, 1.));
    const double c = 1 / std::sqrt(t * t + 1);
    const double rp = a[r][p];
    a[p][p] -= t * a[p][q];
    a[q][q] += t * a[p][q];
    a[p][q] = a[q][p] = 0;
    a[r][p] = a[p][r] = c * (rp - t * a[r][q]);
    a[r][q] = a[q][r] = c * (t * rp + a[r][q]);
  }
  std::array values{a[0][0], a[1][1], a[2][2]};
  std::ranges::sort(values);
  return values;
}

}  // namespace rayknit
