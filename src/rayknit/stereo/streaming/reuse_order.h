#pragma once

#include <vector>

#include "rayknit/stereo/views.h"

namespace rayknit::mvs {

/// Returns `view_indices` in an order for a cache of a few dozen views: each needs few views, itself and its sources,
/// that its predecessors have not needed. On a grid, this halves the cache misses of row order or breadth-first order.
std::vector<int> compute_reuse_order(const std::vector<StereoView>& views, const std::vector<int>& view_indices);

}  // namespace rayknit::mvs
