#pragma once

#include <cstdint>
#include <optional>

#include "rayknit/compute/context.h"
#include "rayknit/compute/view.h"
#include "rayknit/geometry/vector.h"

namespace rayknit {

/// Maximum value of NormalOptions::k.
inline constexpr int max_normal_neighbours = 1024;

struct NormalOptions {
  /// Number of nearest neighbours that a plane is fitted to, including the point itself. At least 3. Increase it for
  /// noisy clouds.
  int k = 30;
  /// Normals are oriented toward this position. If unset, they are oriented so that z is not negative.
  std::optional<Vec3d> viewpoint = {};
};

/// Counts of the points whose normal and curvature are set to zero.
struct NormalSummary {
  /// Points with a NaN or infinite coordinate. They are excluded from all neighbourhoods.
  std::int64_t not_finite = 0;
  /// Points with fewer than three neighbours, or whose neighbours all coincide.
  std::int64_t degenerate = 0;
};

/// Fits a plane to the k nearest neighbours of each row of `points` [N, 3], or to all points if there are fewer than k.
/// With l0 <= l1 <= l2 the eigenvalues of the neighbours' covariance, `normals` [N, 3] receives the unit eigenvector of
/// l0, and `curvatures` [N] receives l0 / (l0 + l1 + l2), in [0, 1/3]. `curvatures` may have null data. Collinear
/// points receive one of the line's normals. All arrays are in device memory, may have any strides, and must not
/// overlap. The call synchronizes with the device.
///
/// The search is exact. Coordinates are subtracted in their own type and the remaining arithmetic is float, so the
/// origin may be far away; but points more than 1e15 apart are not neighbours, and points within 1e-15 are treated as
/// coincident. Ties for the k-th neighbour may be broken differently on different devices, but not between runs or
/// thread counts.
NormalSummary estimate_normals(const Context& context, View<const float, 2> points, View<float, 2> normals,
                               View<float, 1> curvatures = {}, const NormalOptions& options = {});
NormalSummary estimate_normals(const Context& context, View<const double, 2> points, View<float, 2> normals,
                               View<float, 1> curvatures = {}, const NormalOptions& options = {});

}  // namespace rayknit
