#pragma once

#include "rayknit/track/loop_closure/pose_graph.h"
#include "rayknit/track/rgbd/keyframe_graph.h"

namespace rayknit::rgbd {

/// Distributes the error of loops over the keyframes by pose graph optimization. The work is spread over frames by
/// counting, so the result does not depend on timing.
class LoopCorrector {
 public:
  LoopCorrector(const Context& context, KeyframeGraph& graph) : context_(context), graph_(graph) {}

  /// Queues a link within one segment that the current poses contradict, unless drift cannot explain its error. It is
  /// added to the graph once an optimization has accepted it.
  void propose_loop(const Link& link);
  /// Runs at most one iteration.
  void advance();
  /// Runs the optimizations of all queued loops to their end.
  void finish();
  /// Abandons the running optimization, whose loops stay queued. Call it when other code has moved keyframes.
  void restart() { optimizer_.reset(); }

 private:
  /// The pose graph of one segment.
  struct SegmentGraph {
    loop_closure::PoseGraphProblem problem;
    /// For each keyframe, its node, or -1 if it is in another segment.
    std::vector<int> nodes;
    std::size_t edge_count = 0;
  };

  [[nodiscard]] SegmentGraph make_segment_graph(int segment) const;
  [[nodiscard]] loop_closure::PoseConstraint make_constraint(const SegmentGraph& segment_graph, const PoseEdge& edge,
                                                             const Pose& second_from_first) const;
  [[nodiscard]] loop_closure::PoseConstraint make_constraint(const SegmentGraph& segment_graph, const Link& link) const;
  void start_optimization();
  void apply_poses();
  void accept_loops();

  const Context& context_;
  KeyframeGraph& graph_;
  std::vector<Link> queued_loops_;
  /// The running optimization. The first `active_loop_count_` queued loops are its last constraints.
  std::optional<loop_closure::PoseGraphOptimizer> optimizer_;
  SegmentGraph active_graph_;
  std::size_t active_loop_count_ = 0;
  /// The keyframe counts from which the next optimization may start, and the next loop may be tested.
  std::size_t next_optimization_count_ = 0;
  std::size_t next_proposal_count_ = 0;
};

}  // namespace rayknit::rgbd
