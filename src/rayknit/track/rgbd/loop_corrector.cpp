#include "rayknit/track/rgbd/loop_corrector.h"

#include <algorithm>

namespace rayknit::rgbd {
namespace {

using loop_closure::ScaledPose;

/// The drift between two adjacent keyframes, in radians and as a fraction of the median depth: about 3% of their
/// motion. Along an unconstrained direction, all of the motion is missed.
constexpr double edge_deviation = 0.005;
constexpr double weak_edge_deviation = 0.1;
/// That of a loop, whose views overlap less, and that between two given poses.
constexpr double loop_deviation = 0.01;
constexpr double given_deviation = 1e-4;
/// An optimization and a test of a loop take time in proportion to the keyframe count n. They are at least n divided by
/// these values apart, which keeps their time per keyframe bounded.
constexpr std::size_t optimization_interval_divisor = 50;
constexpr std::size_t proposal_interval_divisor = 500;

}  // namespace

loop_closure::PoseConstraint LoopCorrector::make_constraint(const SegmentGraph& segment_graph, const PoseEdge& edge,
                                                            const Pose& second_from_first) const {
  const Keyframe& second = graph_.keyframes[edge.second];
  double deviation = edge.is_loop ? loop_deviation : edge_deviation;
  if (!edge.is_loop && second.is_fixed && graph_.keyframes[edge.first].is_fixed) deviation = given_deviation;
  return {.first = segment_graph.nodes[edge.first],
          .second = segment_graph.nodes[edge.second],
          .second_from_first = ScaledPose::from_pose(second_from_first),
          .deviation = {.rotation = deviation,
                        .translation = (edge.is_weak ? weak_edge_deviation : deviation) * second.median_depth_m},
          .is_loop = edge.is_loop};
}

loop_closure::PoseConstraint LoopCorrector::make_constraint(const SegmentGraph& segment_graph, const Link& link) const {
  return make_constraint(segment_graph, {.first = link.source, .second = link.target, .is_loop = true},
                         link.linearization.target_from_source);
}

LoopCorrector::SegmentGraph LoopCorrector::make_segment_graph(int segment) const {
  SegmentGraph result{
      .problem = {}, .nodes = std::vector(graph_.keyframes.size(), -1), .edge_count = graph_.edges.size()};
  std::vector<ScaledPose>& poses = result.problem.camera_from_world;
  // Node 0 is fixed, so the fixed keyframes come first.
  for (const bool is_fixed : {true, false}) {
    for (std::size_t i = 0; i < graph_.keyframes.size(); ++i) {
      const Keyframe& keyframe = graph_.keyframes[i];
      if (keyframe.segment != segment || keyframe.is_fixed != is_fixed) continue;
      result.nodes[i] = static_cast<int>(poses.size());
      poses.push_back(ScaledPose::from_pose(keyframe.world_from_camera.inverse()));
    }
  }
  for (const PoseEdge& edge : graph_.edges) {
    if (result.nodes[edge.first] < 0) continue;
    result.problem.constraints.push_back(
        make_constraint(result, edge, graph_.compute_relative_pose(edge.second, edge.first)));
  }
  return result;
}

void LoopCorrector::propose_loop(const Link& link) {
  if (graph_.keyframes.size() < next_proposal_count_) return;
  next_proposal_count_ = graph_.keyframes.size() + graph_.keyframes.size() / proposal_interval_divisor;
  const SegmentGraph segment_graph = make_segment_graph(graph_.keyframes[link.source].segment);
  if (loop_closure::is_loop_plausible(segment_graph.problem, make_constraint(segment_graph, link)))
    queued_loops_.push_back(link);
}

void LoopCorrector::start_optimization() {
  const int segment = graph_.keyframes[queued_loops_.front().source].segment;
  const auto others = std::ranges::stable_partition(
      queued_loops_, [&](const Link& link) { return graph_.keyframes[link.source].segment == segment; });
  active_loop_count_ = queued_loops_.size() - others.size();
  active_graph_ = make_segment_graph(segment);
  for (const Link& link : std::span(queued_loops_).first(active_loop_count_))
    active_graph_.problem.constraints.push_back(make_constraint(active_graph_, link));
  optimizer_.emplace(context_, active_graph_.problem);
}

void LoopCorrector::apply_poses() {
  // Each keyframe that was added meanwhile moves with the keyframe from which it was tracked.
  std::vector<Pose> corrections(graph_.keyframes.size());
  const std::vector<int>& nodes = active_graph_.nodes;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    if (nodes[i] < 0 || graph_.keyframes[i].is_fixed) continue;
    corrections[i] = optimizer_->get_problem().camera_from_world[nodes[i]].to_pose().inverse() *
                     active_graph_.problem.camera_from_world[nodes[i]].to_pose();
  }
  for (const PoseEdge& edge : std::span(graph_.edges).subspan(active_graph_.edge_count)) {
    if (!edge.is_loop) corrections[edge.second] = corrections[edge.first];
  }
  for (std::size_t i = 0; i < corrections.size(); ++i)
    graph_.keyframes[i].move_to(corrections[i] * graph_.keyframes[i].world_from_camera);
  ++graph_.correction_count;
}

void LoopCorrector::accept_loops() {
  const std::vector<int> outliers = optimizer_->find_outliers();
  const std::size_t first_constraint = active_graph_.problem.constraints.size() - active_loop_count_;
  for (std::size_t i = 0; i < active_loop_count_; ++i) {
    if (std::ranges::binary_search(outliers, static_cast<int>(first_constraint + i))) continue;
    graph_.close_loop(graph_.links.emplace_back(queued_loops_[i]));
  }
  queued_loops_.erase(queued_loops_.begin(), queued_loops_.begin() + static_cast<std::ptrdiff_t>(active_loop_count_));
}

void LoopCorrector::advance() {
  if (!optimizer_) {
    if (!queued_loops_.empty() && graph_.keyframes.size() >= next_optimization_count_) start_optimization();
    return;
  }
  optimizer_->run_iteration();
  if (!optimizer_->is_finished()) return;
  apply_poses();
  accept_loops();
  optimizer_.reset();
  next_optimization_count_ = graph_.keyframes.size() + graph_.keyframes.size() / optimization_interval_divisor;
}

void LoopCorrector::finish() {
  while (!queued_loops_.empty()) {
    next_optimization_count_ = 0;
    advance();
  }
}

}  // namespace rayknit::rgbd
