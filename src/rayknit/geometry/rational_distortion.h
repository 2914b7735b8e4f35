#pragma once

#include <array>

#include "rayknit/geometry/camera.h"

namespace rayknit {

struct RationalDistortionFit {
  /// k1 to k6 of FULL_OPENCV: three coefficients of the numerator, then three of the denominator.
  std::array<double, 6> coefficients{};
  /// The largest difference from the polynomial within the image.
  double max_error_px = 0;
};

/// Approximates the radial factor 1 + k[0] r^2 + k[1] r^4 + k[2] r^6 + k[3] r^8, which no COLMAP model has, by the
/// rational factor of FULL_OPENCV over the image of `camera`.
RationalDistortionFit fit_rational_distortion(const Pinhole& camera, const std::array<double, 4>& k);

}  // namespace rayknit
