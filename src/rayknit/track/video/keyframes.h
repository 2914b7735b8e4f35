#pragma once

// Keyframe selection and insertion.

#include "rayknit/track/video/frame_pose.h"

namespace rayknit::video {

/// The side of a cell in the dense method's grid, in pixels.
inline constexpr int grid_cell_side = 8;

/// Returns whether the frame of `estimate` is far enough from keyframe `keyframe_index` to become a keyframe.
bool should_add_keyframe(const KeyframeGraph& graph, int keyframe_index, const PoseEstimate& estimate);

/// Makes the graph's last frame a keyframe, triangulates its patches, creates its edges, and adjusts the latest
/// keyframes. `second_pyramid` may be empty.
void add_keyframe(const PyramidBuilder& builder, KeyframeGraph& graph, const Pose& camera_from_world, Pyramid pyramid,
                  const Corners& corners, const Pyramid& second_pyramid);

}  // namespace rayknit::video
