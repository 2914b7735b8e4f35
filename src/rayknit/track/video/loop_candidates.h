#pragma once

// Loop candidates that the poses predict. place_index.h finds the others.

#include <vector>

#include "rayknit/track/video/graph.h"

namespace rayknit::video {

/// Views at a larger compute_pose_distance() have too little in common for a loop.
inline constexpr double max_loop_pose_distance = 1;

/// Returns about the rotation angle in radians, plus the translation in units of the median depth.
inline double compute_pose_distance(const Pose& relative_pose, float median_disparity) {
  return 2 * norm(relative_pose.rotation.axis) + norm(relative_pose.translation) * median_disparity;
}

struct LoopCandidate {
  int keyframe_index;
  loop_closure::ScaledPose last_from_keyframe;
};

/// Returns up to two keyframes that the last keyframe revisits according to the current poses and the open loops.
/// They are ordered from best to worst, no two are adjacent, and none has an edge to the last keyframe. The search
/// covers the latest keyframes and the surroundings of their oldest loop, so it takes constant time.
std::vector<LoopCandidate> find_loop_candidates(const KeyframeGraph& graph);

/// Returns the index of the first of the latest keyframes that need no place recognition: they are near the
/// last one, so the drift is small, or the camera has only moved away from them.
int find_first_nearby_keyframe(const KeyframeGraph& graph);

/// Returns whether the camera has moved away from a keyframe and come back, given the distance that was measured to it.
bool has_returned_to_keyframe(const KeyframeGraph& graph, int keyframe_index, double distance);

}  // namespace rayknit::video
