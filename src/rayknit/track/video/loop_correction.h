#pragma once

// The correction of a graph's drift by a pose graph.

#include <optional>

#include "rayknit/track/video/graph.h"

namespace rayknit::video {

/// Returns the constraint of a verified loop between two keyframes.
loop_closure::PoseConstraint make_loop_constraint(const KeyframeGraph& graph, int first_index, int second_index,
                                                  const loop_closure::ScaledPose& second_from_first);

/// Returns a node for each keyframe. The constraints begin with the open loops. The others hold each keyframe at its
/// current pose relative to its parent, and to the keyframes of its closed loops.
loop_closure::PoseGraphProblem make_pose_graph(const KeyframeGraph& graph);

/// Closes the loops that are open at construction. Keyframes may be added to the graph meanwhile, but not reordered.
class LoopCorrection {
 public:
  LoopCorrection(const Context& context, const KeyframeGraph& graph);

  /// Runs a bounded amount of work. If that completes the correction, applies it to `graph` and returns true. A loop
  /// that the others contradict is removed with its edges.
  bool advance(KeyframeGraph& graph);

 private:
  void apply_result(KeyframeGraph& graph) const;

  loop_closure::PoseGraphOptimizer optimizer_;
  std::vector<loop_closure::ScaledPose> initial_poses_;
  std::size_t loop_count_;
};

}  // namespace rayknit::video
