#pragma once

#include <optional>
#include <span>

#include "rayknit/bundle/sparse/intrinsics_prior.h"
#include "rayknit/geometry/camera.h"

namespace rayknit::sparse {

/// What the library's own callers of the solver can set, beyond AdjustOptions.
struct SolverSetup {
  /// Empty, or an element for each camera.
  std::span<const IntrinsicsPrior> camera_priors = {};
  /// The index of a frame whose rotation is constant.
  std::optional<int> translating_frame = {};
  /// Starts with almost no damping, which would hide the weakly determined directions from the convergence test.
  bool starts_near_minimum = false;
  /// Adds the preconditioner's coarse level, without which conjugate gradients leave the drift of a large model.
  bool uses_coarse_space = false;
};

struct IntrinsicsPriorOptions {
  /// Whether the mean's focal length comes from the photos' metadata.
  bool has_metadata = false;
  /// The number of images that share the camera.
  int image_count = 1;
  /// Relative to the longer side. Zero makes the principal point constant.
  double principal_point_deviation = 0;
  /// The deviation of a measurement, in pixels.
  double pixel_size = 1;
};

/// Returns a prior that only decides what the measurements leave open, such as the focal length above flat ground.
IntrinsicsPrior make_intrinsics_prior(const Camera& mean, const IntrinsicsPriorOptions& options);

}  // namespace rayknit::sparse
