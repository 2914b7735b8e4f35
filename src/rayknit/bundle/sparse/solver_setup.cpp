#include "rayknit/bundle/sparse/solver_setup.h"

namespace rayknit::sparse {

IntrinsicsPrior make_intrinsics_prior(const Camera& mean, const IntrinsicsPriorOptions& options) {
  const double focal_length_deviation = options.has_metadata ? 0.03 : 0.3;
  // A single image determines little distortion, and most photos have little.
  const double distortion_deviation = options.image_count == 1 ? 0.03 : 0.3;

  const std::vector<double>& means = mean.parameters;
  const int focal_length_count = has_one_focal_length(mean.model) ? 1 : 2;
  IntrinsicsPrior prior{};
  for (int i = 0; i < std::ssize(means); ++i) {
    double deviation = distortion_deviation;
    if (i < focal_length_count) {
      deviation = focal_length_deviation * means[i];
    } else if (i < focal_length_count + 2) {
      deviation = options.principal_point_deviation * max(mean.width, mean.height);
    }
    prior.means[i] = means[i];
    prior.weights[i] = deviation > 0 ? square(options.pixel_size / deviation) : 0;
    if (deviation == 0) prior.constant_parameters |= 1U << i;
  }
  return prior;
}

}  // namespace rayknit::sparse
