#include "rayknit/geometry/similarity.h"

#include <Eigen/LU>
#include <Eigen/SVD>
#include <bit>

namespace rayknit {

Rotation find_nearest_rotation(const Mat3d& matrix) {
  const Eigen::JacobiSVD<Eigen::Matrix3d> svd(Eigen::Matrix3d(std::bit_cast<std::array<double, 9>>(matrix).data()),
                                              Eigen::ComputeFullU | Eigen::ComputeFullV);
  Eigen::Matrix3d u = svd.matrixU();
  if (u.determinant() * svd.matrixV().determinant() < 0) u.col(2) *= -1;
  const Eigen::Matrix3d r = u * svd.matrixV().transpose();
  return Rotation::from_matrix({{r(0, 0), r(1, 0), r(2, 0)}, {r(0, 1), r(1, 1), r(2, 1)}, {r(0, 2), r(1, 2), r(2, 2)}});
}

Similarity fit_similarity(std::span<const PointMatch> matches, ScaleMode scale_mode) {
  Similarity fit{matches.front().source, matches.front().target, {}};
  double weight_sum = 0;
  for (const PointMatch& match : matches) {
    weight_sum += match.weight;
    fit.source_origin = fit.source_origin + match.weight / weight_sum * (match.source - fit.source_origin);
    fit.target_origin = fit.target_origin + match.weight / weight_sum * (match.target - fit.target_origin);
  }
  Mat3d covariance{};
  double source_scatter = 0;
  double target_scatter = 0;
  for (const PointMatch& match : matches) {
    const Vec3d a = match.source - fit.source_origin;
    const Vec3d b = match.target - fit.target_origin;
    covariance = covariance + match.weight * Mat3d{a.x * b, a.y * b, a.z * b};
    source_scatter += match.weight * dot(a, a);
    target_scatter += match.weight * dot(b, b);
  }
  if (!(source_scatter > 0 && target_scatter > 0)) return fit;
  // A small multiple of the identity resolves the rotation that the points leave unconstrained.
  fit.rotation =
      find_nearest_rotation(1 / sqrt(source_scatter * target_scatter) * covariance + 1e-12 * Rotation{}.matrix());
  const Mat3d r = fit.rotation.matrix();
  if (scale_mode == ScaleMode::estimated)
    fit.scale = (dot(r.x, covariance.x) + dot(r.y, covariance.y) + dot(r.z, covariance.z)) / source_scatter;
  return fit;
}

}  // namespace rayknit
