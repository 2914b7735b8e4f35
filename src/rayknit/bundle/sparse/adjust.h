#pragma once

#include <vector>

#include "rayknit/bundle/sparse/options.h"
#include "rayknit/compute/context.h"
#include "rayknit/scene/bundle.h"
#include "rayknit/scene/model.h"

namespace rayknit {

/// Whether an observation was used, or why it was excluded.
enum class Use : std::uint8_t {
  used,
  /// Its point was behind the camera in the initial state.
  behind,
  /// Its point was in the camera's principal plane, or its error exceeded the solver's range (1e9 pixels in total).
  unprojectable,
  /// Its error exceeded AdjustOptions::max_error_px, or its point had fewer than two inliers.
  outlier,
};

struct ImageResiduals {
  std::size_t observations = 0;
  double rms_px = 0;
  double max_px = 0;
};

/// Counts of degenerate elements in a problem. None of them stops the adjustment.
struct Diagnostics {
  std::size_t images_without_observations = 0;
  /// The number of connected components: groups of images that share no point or rig. Each keeps its gauge.
  std::size_t parts = 0;
  /// Points observed from fewer than two distinct camera centers, whose depth is therefore undetermined.
  std::size_t points_without_baseline = 0;
  /// Points whose rays meet at less than 0.01 degrees in the final state.
  std::size_t points_near_infinity = 0;
  /// Observations, used or not, whose point is behind the camera in the final state.
  std::size_t observations_behind = 0;
  /// Components whose priors are so close together that they determine only a translation.
  std::size_t components_with_undetermined_scale = 0;
  /// Components whose priors determine the rotation about some axis to no better than 3 degrees, as a line does.
  std::size_t components_with_undetermined_rotation = 0;
};

struct AdjustSummary {
  double seconds = 0;
  /// Half the sum of the losses of the squared errors in pixels, plus the prior terms, computed on the host in double
  /// precision. final_cost excludes the outliers.
  double initial_cost = 0;
  double final_cost = 0;
  StopReason stop_reason = StopReason::converged;
  /// The initial state followed by each iteration. The costs are the solver's, which rounds measurements to float.
  std::vector<Iteration> trace;
  Diagnostics oddities;
  /// For each image, the statistics of its used observations.
  std::vector<ImageResiduals> images;
  // These have an entry for each observation.
  Array<Use> uses;
  Array<float> errors_px;
};

/// Minimizes the reprojection cost over a bundle's cameras and points. The final cost never exceeds the initial cost.
/// Unless priors or constant parameters determine them, the result keeps the input's coordinate frame and scale.
/// Throws InputError for an index out of range, a value that is not finite, or a bundle without observations. If it
/// throws, `bundle` is unchanged.
AdjustSummary adjust(const Context& context, Bundle& bundle, const AdjustOptions& options = {});

/// Adjusts `model` in place, without copying it; sets each point's mean error; and removes the outliers and the points
/// that lose all observations. The summary's observations are in the order of the input's tracks. Throws as adjust()
/// does, or for an id that is not in the model, and then leaves `model` unchanged.
AdjustSummary adjust_model(const Context& context, Model& model, const AdjustOptions& options = {});

}  // namespace rayknit
