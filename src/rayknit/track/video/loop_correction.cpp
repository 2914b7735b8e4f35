#include "rayknit/track/video/loop_correction.h"

#include <algorithm>
#include <set>

#include "rayknit/track/video/graph_editing.h"

namespace rayknit::video {
namespace {

using loop_closure::PoseConstraint;
using loop_closure::ScaledPose;

/// LoopCorrection::advance() runs iterations until their nodes add up to this, which takes about as long as a keyframe.
constexpr std::size_t max_nodes_per_advance = 2048;

/// The deviations are several times those of a single step, since the errors of consecutive steps are correlated. A
/// rotation replaces the points in view without triangulating the new ones well, so it causes most of the scale drift.
PoseConstraint make_odometry_constraint(const KeyframeGraph& graph, int first_index, int second_index) {
  const Pose step = graph.get_target_from_host({first_index, second_index});
  const double angle = norm(step.rotation.vector());
  return {.first = first_index,
          .second = second_index,
          .second_from_first = ScaledPose::from_pose(step),
          .deviation = {
              .rotation = 0.002 + 0.1 * angle,
              .translation = 0.005 / graph.keyframes[second_index].median_disparity + 0.05 * norm(step.translation),
              .scale = std::hypot(0.005, 0.3 * angle)}};
}

void remove_loop(KeyframeGraph& graph, const PoseConstraint& loop) {
  std::erase_if(graph.keyframes[loop.second].edges,
                [&](const Edge& edge) { return edge.host == loop.first || edge.target == loop.first; });
  std::erase_if(graph.loops, [&](const Loop& record) {
    return record.frame == graph.get_input_index(loop.second) &&
           record.reference_frame == graph.get_input_index(loop.first);
  });
}

}  // namespace

PoseConstraint make_loop_constraint(const KeyframeGraph& graph, int first_index, int second_index,
                                    const ScaledPose& second_from_first) {
  return {.first = first_index,
          .second = second_index,
          .second_from_first = second_from_first,
          .deviation = {.rotation = 0.01,
                        .translation = 0.01 / graph.keyframes[second_index].median_disparity,
                        .scale = 0.05},
          .is_loop = true};
}

loop_closure::PoseGraphProblem make_pose_graph(const KeyframeGraph& graph) {
  loop_closure::PoseGraphProblem problem{
      .constraints = graph.open_loops,
      .scale_mode = graph.has_depth && !graph.second_from_first ? ScaleMode::estimated : ScaleMode::fixed};
  std::set<std::pair<int, int>> open_pairs;
  for (const PoseConstraint& loop : graph.open_loops) open_pairs.emplace(loop.first, loop.second);
  for (int i = 0; i <= graph.get_last_keyframe_index(); ++i) {
    const Keyframe& keyframe = graph.keyframes[i];
    problem.camera_from_world.push_back(ScaledPose::from_pose(keyframe.camera_from_world));
    if (keyframe.parent_index != no_keyframe)
      problem.constraints.push_back(make_odometry_constraint(graph, keyframe.parent_index, i));
    for (const Edge& edge : keyframe.edges) {
      if (!edge.is_loop || edge.target != i || open_pairs.contains({edge.host, i})) continue;
      problem.constraints.push_back(
          make_loop_constraint(graph, edge.host, i, ScaledPose::from_pose(graph.get_target_from_host(edge))));
      problem.constraints.back().is_loop = false;
    }
  }
  return problem;
}

LoopCorrection::LoopCorrection(const Context& context, const KeyframeGraph& graph)
    : optimizer_(context, make_pose_graph(graph)),
      initial_poses_(optimizer_.get_problem().camera_from_world),
      loop_count_(graph.open_loops.size()) {}

bool LoopCorrection::advance(KeyframeGraph& graph) {
  for (std::size_t node_count = 0; node_count < max_nodes_per_advance; node_count += initial_poses_.size())
    optimizer_.run_iteration();
  if (optimizer_.is_finished()) apply_result(graph);
  return optimizer_.is_finished();
}

void LoopCorrection::apply_result(KeyframeGraph& graph) const {
  for (const int i : optimizer_.find_outliers()) remove_loop(graph, graph.open_loops[i]);
  graph.open_loops.erase(graph.open_loops.begin(), graph.open_loops.begin() + static_cast<std::ptrdiff_t>(loop_count_));
  std::vector<ScaledPose> old_from_new;
  for (std::size_t i = 0; i < graph.keyframes.size(); ++i) {
    old_from_new.push_back(i < initial_poses_.size()
                               ? initial_poses_[i].inverse() * optimizer_.get_problem().camera_from_world[i]
                               : old_from_new[graph.keyframes[i].parent_index]);
  }
  transform_keyframes(graph, old_from_new);
}

}  // namespace rayknit::video
