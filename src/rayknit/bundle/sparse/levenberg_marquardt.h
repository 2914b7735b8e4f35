#pragma once

#include <span>
#include <vector>

#include "rayknit/bundle/sparse/options.h"
#include "rayknit/bundle/sparse/solver_setup.h"
#include "rayknit/compute/context.h"
#include "rayknit/core/timer.h"
#include "rayknit/scene/bundle.h"

namespace rayknit::sparse {

struct MinimizationResult {
  BundleState state;
  StopReason stop_reason = StopReason::converged;
  /// The initial state followed by each iteration.
  std::vector<Iteration> trace;
};

/// Minimizes the cost of `observations`, which are a subset of the bundle's sorted by point, and of the bundle's
/// priors.
/// `is_prior_ignored` has an entry for each image if the bundle has priors.
/// Returns nullopt if an initial error exceeds max_representable_error_px or is NaN.
std::optional<MinimizationResult> minimize_cost(const Context& context, const Bundle& bundle, const BundleState& start,
                                                std::span<const BundleObservation> observations,
                                                const std::vector<bool>& is_prior_ignored, const AdjustOptions& options,
                                                const Timer& timer, const SolverSetup& setup = {});

}  // namespace rayknit::sparse
