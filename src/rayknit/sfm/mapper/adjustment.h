#pragma once

#include "rayknit/sfm/mapper/tracks.h"

namespace rayknit::mapping {

struct AdjustmentOptions {
  /// The scale of the Cauchy loss.
  double loss_scale_px = 1;
  int max_iterations = 10;
  /// The relative cost decrease at which the solver stops.
  double tolerance = 1e-3;
  bool fixed_focal_length = false;
  bool fixed_distortion = false;
  /// Whether the solver follows the flat valleys between intrinsics and poses: by exact steps in a small model, and by
  /// a smaller tolerance and damping in a large one.
  bool uses_exact_steps = false;
  /// The prior deviation of a free principal point, relative to the longer side.
  double principal_point_deviation = 0.04;
};

/// Refines the registered poses, their cameras and `points`, under weak priors on the intrinsics and, if the
/// reconstruction is georeferenced, on the centers. Returns the final cost, or infinity if there is nothing to adjust.
double adjust_reconstruction(const Problem& problem, Reconstruction& reconstruction, Tracks& points,
                             const AdjustmentOptions& options);

}  // namespace rayknit::mapping
