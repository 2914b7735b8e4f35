#pragma once

#include "rayknit/track/video/graph.h"

namespace rayknit::video {

/// Triangulates patches of unknown depth by searching along epipolar lines. The last keyframe's patches are searched in
/// `second_pyramid`, or if that is empty in a previous keyframe. The preceding keyframe's are searched in the last.
void search_depths(const PyramidBuilder& builder, KeyframeGraph& graph, const Pyramid& second_pyramid);

}  // namespace rayknit::video
