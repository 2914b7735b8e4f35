#pragma once

#include "rayknit/scene/model.h"
#include "rayknit/track/video/graph.h"

namespace rayknit::video {

/// Returns, in ascending order, the indices of the keyframes that are neither blurred nor redundant.
std::vector<int> select_stereo_keyframes(const KeyframeGraph& graph);

/// Returns a model with an image for each of `keyframe_indices`, named after its frame's input index. `camera` is that
/// of the graph's first frame, and each other zoom gets a camera of its own. Each corner that at least two of the
/// images observe becomes a black point.
Model build_sparse_model(const KeyframeGraph& graph, const std::vector<int>& keyframe_indices, const Camera& camera);

}  // namespace rayknit::video
