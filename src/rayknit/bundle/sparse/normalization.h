#pragma once

#include <span>

#include "rayknit/scene/bundle.h"

namespace rayknit::sparse {

/// The transform to the solver's coordinates, in which the cameras are near the origin and the median point is about
/// one unit from its camera.
struct Normalization {
  Normalization(const Bundle& bundle, const BundleState& state, std::span<const BundleObservation> observations);

  [[nodiscard]] Vec3d operator()(Vec3d point) const { return 1 / unit * (point - origin); }

  Vec3d origin{0, 0, 0};
  /// The length of one solver unit. It is a power of two, so that scaling is exact.
  double unit = 1;
};

}  // namespace rayknit::sparse
