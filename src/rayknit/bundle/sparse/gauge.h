#pragma once

// Reprojection errors determine a reconstruction only up to a similarity, its gauge. These functions fix the gauge.

#include "rayknit/bundle/sparse/adjust.h"
#include "rayknit/bundle/sparse/connected_components.h"

namespace rayknit::sparse {

struct PriorAlignment {
  BundleState state;
  /// For each image, whether the solver must ignore its prior. The priors of a component whose scale they do not
  /// determine would only shrink it.
  std::vector<bool> is_prior_ignored;
};

/// Returns the bundle's state aligned to its position priors by a robust similarity, which the solver would need many
/// iterations to reach. A component follows the component with the most priors in whatever its own priors do not
/// determine. Returns nullopt if there are no priors.
std::optional<PriorAlignment> align_to_priors(const Bundle& bundle, std::span<const BundleObservation> observations,
                                              const AdjustOptions& options);

/// Removes the gauge drift of `result`, as far as constants and priors leave the gauge free.
///
/// A component without priors recovers the mean orientation, the centroid and the spread that its cameras had at the
/// start, apart from those that the adjustment moved far more than the others. A component with priors recovers its
/// input orientation about each axis that they leave undetermined. Counts such components in `diagnostics`.
void restore_gauge(const Bundle& bundle, std::span<const BundleObservation> observations,
                   const ConnectedComponents& components, const std::optional<PriorAlignment>& alignment,
                   const AdjustOptions& options, BundleState& result, Diagnostics& diagnostics);

}  // namespace rayknit::sparse
