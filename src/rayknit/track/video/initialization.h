#pragma once

#include "rayknit/track/video/frame_pose.h"

namespace rayknit::video {

/// Initializes a graph without depth from two views: its last keyframe, and the frame that `estimate` tracked against
/// it. If one rigid motion explains their parallax, sets the keyframe's disparities and the pose in `estimate`, and
/// returns true.
bool initialize_from_parallax(const Context& context, KeyframeGraph& graph, PoseEstimate& estimate);

}  // namespace rayknit::video
