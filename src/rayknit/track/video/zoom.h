#pragma once

// Following a zoom. While a frame is zooming, its focal length is an unknown of its own. A zoom starts when a frame's
// errors call for one, and ends when consecutive keyframes agree on the focal length.

#include "rayknit/track/video/frame_pose.h"

namespace rayknit::video {

/// If the graph's last frame is zooming or `estimate` shows a zoom, estimates the frame's zoom together with its pose.
void follow_zoom(const PyramidBuilder& builder, KeyframeGraph& graph, const TargetFrame& frame, PoseEstimate& estimate);

/// Returns whether the zoom of `estimate` is far enough from that of `keyframe_index` to need a new keyframe.
bool needs_keyframe_for_zoom(const KeyframeGraph& graph, int keyframe_index, const PoseEstimate& estimate);

/// Ends a zoom that has stopped, and keeps the graph's focal length near the last keyframe's.
void update_zoom(const Context& context, KeyframeGraph& graph);

/// Adjusts the zoom of all keyframes, if the graph has one or shows one that was too slow for follow_zoom().
void refine_zooms(const Context& context, KeyframeGraph& graph);

/// Returns the value of Segment::zooms.
std::vector<double> list_zooms(const KeyframeGraph& graph);

}  // namespace rayknit::video
