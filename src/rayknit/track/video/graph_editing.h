#pragma once

// Changes of a graph's coordinate frame and of the order of its frames.

#include <span>

#include "rayknit/track/video/graph.h"

namespace rayknit::video {

/// Moves each keyframe into a new world, given by its element of `old_from_new`. Its depths, its frames and its open
/// loops are converted to the new unit of length.
void transform_keyframes(KeyframeGraph& graph, std::span<const loop_closure::ScaledPose> old_from_new);

/// Sorts the frames and the keyframes by their input indices, and updates all indices that refer to them.
void sort_graph(KeyframeGraph& graph);

/// Moves the contents of `source` into `target`, and sorts it. Both must have the same world and camera model.
void merge_graphs(KeyframeGraph& target, KeyframeGraph& source);

}  // namespace rayknit::video
