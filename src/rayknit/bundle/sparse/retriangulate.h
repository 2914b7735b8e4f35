#pragma once

#include <span>

#include "rayknit/bundle/sparse/options.h"
#include "rayknit/core/threads.h"
#include "rayknit/scene/bundle.h"

namespace rayknit::sparse {

/// Retriangulates each point whose mean cost is far above the median, and keeps the result if it halves that cost.
/// Returns the number of points moved. `observations` must be sorted by point.
std::size_t retriangulate(const Threads& threads, const Bundle& bundle, std::span<const BundleObservation> observations,
                          const std::vector<bool>& is_constant, const AdjustOptions& options, BundleState& state);

}  // namespace rayknit::sparse
