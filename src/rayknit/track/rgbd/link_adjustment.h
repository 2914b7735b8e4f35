#pragma once

// Gauss-Newton on the dense residuals of the links between keyframes (Dai and others, 2017).

#include "rayknit/track/rgbd/keyframe_graph.h"

namespace rayknit::rgbd {

/// Moves the last keyframe to the pose that best fits `links`, whose source it is. Their targets stay fixed.
void adjust_last_keyframe(KeyframeGraph& graph, std::span<const Link> links);

/// Adjusts the poses of all keyframes together with the sensor's errors.
void adjust_keyframes(const Context& context, const PairAligner& aligner, KeyframeGraph& graph);

}  // namespace rayknit::rgbd
