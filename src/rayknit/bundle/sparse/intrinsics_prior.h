#pragma once

#include "rayknit/geometry/projection.h"

namespace rayknit::sparse {

/// Independent Gaussian priors on the parameters of a camera.
struct IntrinsicsPrior {
  double means[max_camera_parameters];
  /// The inverse variances, for measurements with a deviation of one pixel. Zero means no prior.
  double weights[max_camera_parameters];
  /// Bit i is set if parameter i is not optimized.
  unsigned constant_parameters;

  /// Returns the derivative of half the cost with respect to `parameter`, or zero if that index is negative.
  [[nodiscard]] HOST_DEVICE double compute_gradient(const double* values, int parameter) const {
    return parameter < 0 ? 0 : weights[parameter] * (values[parameter] - means[parameter]);
  }

  [[nodiscard]] HOST_DEVICE double compute_cost(const double* values) const {
    double cost = 0;
    for (int i = 0; i < max_camera_parameters; ++i) cost += weights[i] * square(values[i] - means[i]);
    return cost;
  }
};

}  // namespace rayknit::sparse
