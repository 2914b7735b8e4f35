#pragma once

#include <list>

#include "rayknit/track/video/graph.h"

namespace rayknit::video {

/// Frees pyramids until those of all graphs, with the features of their places, take at most `max_bytes`. The places
/// go last, and are thinned uniformly. The latest keyframes of the last graph keep theirs.
void prune_pyramids(std::list<KeyframeGraph>& graphs, std::size_t max_bytes);

/// If the observations exceed `max_bytes`, removes a quarter of them by deactivating patches of all but the latest
/// keyframes: first the grids, and then increasing numbers of corners.
void prune_observations(KeyframeGraph& graph, std::size_t max_bytes);

}  // namespace rayknit::video
