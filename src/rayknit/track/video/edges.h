#pragma once

#include "rayknit/track/video/graph.h"

namespace rayknit::video {

/// Creates the edges of the last keyframe: in both directions to its ancestors, and to `second_pyramid` unless that is
/// empty.
void add_keyframe_edges(const PyramidBuilder& builder, KeyframeGraph& graph, const Pyramid& second_pyramid);

/// Adds loop edges in both directions between the last keyframe and keyframe `reference_index`.
void add_loop_edges(const PyramidBuilder& builder, KeyframeGraph& graph, int reference_index,
                    const loop_closure::ScaledPose& last_from_reference);

}  // namespace rayknit::video
