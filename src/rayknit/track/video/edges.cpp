#include "rayknit/track/video/edges.h"

#include <algorithm>

#include "rayknit/track/video/matcher.h"

namespace rayknit::video {
namespace {

/// The number of ancestors that get edges. Over longer edges a patch's appearance changes, which adds bias.
constexpr int max_edge_span = 4;
/// The number of ancestors whose edges include the grid patches.
constexpr int max_grid_edge_span = 2;
/// Only the parent gets edges regardless of overlap.
constexpr float min_edge_overlap = 0.2f;
/// The adjustment couples all observers of a keyframe's patches with each other, which is quadratic in their number.
/// Further loops to the keyframe therefore observe only the later keyframe's patches.
constexpr int max_observing_loop_count = 16;
/// A patch whose inlier score has fallen to this value is no longer matched.
constexpr int rejected_inlier_score = -3;

void request_edge(const KeyframeGraph& graph, const Edge& edge, const Pyramid& target, const Pose& target_from_host,
                  bool includes_grid, PatchMatcher& matcher) {
  const Keyframe& host = graph.keyframes[edge.host];
  matcher.add_edge(
      edge, target, target_from_host, {.coarsest_level = graph.has_depth ? 1 : 2},
      includes_grid && graph.has_depth ? host.active_patch_count : min(host.corner_count, host.active_patch_count),
      [](const Patch& patch) { return patch.inlier_score > rejected_inlier_score; });
}

/// Requests `edge` and its reverse.
void request_edge_pair(const KeyframeGraph& graph, const Edge& edge, const loop_closure::ScaledPose& target_from_host,
                       bool includes_grid, PatchMatcher& matcher) {
  request_edge(graph, edge, graph.keyframes[edge.target].pyramid, target_from_host.to_pose(), includes_grid, matcher);
  request_edge(graph, {.host = edge.target, .target = edge.host, .is_loop = edge.is_loop},
               graph.keyframes[edge.host].pyramid, target_from_host.inverse().to_pose(), includes_grid, matcher);
}

}  // namespace

void add_keyframe_edges(const PyramidBuilder& builder, KeyframeGraph& graph, const Pyramid& second_pyramid) {
  const int last_index = graph.get_last_keyframe_index();
  Keyframe& last = graph.keyframes.back();
  PatchMatcher matcher(builder, graph);
  if (!second_pyramid.empty()) {
    const Edge stereo_edge{last_index, last_index};
    request_edge(graph, stereo_edge, second_pyramid, graph.get_target_from_host(stereo_edge), true, matcher);
  }
  const std::vector<int> ancestors = graph.list_ancestors(last_index, max_edge_span);
  for (int depth = static_cast<int>(ancestors.size()); depth > 0; --depth) {
    const Edge edge{ancestors[depth - 1], last_index};
    if (depth > 1 &&
        compute_flow(graph, last, graph.keyframes[edge.host].camera_from_world).overlap <= min_edge_overlap)
      continue;
    request_edge_pair(graph, edge, loop_closure::ScaledPose::from_pose(graph.get_target_from_host(edge)),
                      depth <= max_grid_edge_span, matcher);
  }

  PatchMatcher::Result matches = std::move(matcher).match_patches();
  last.edges = std::move(matches.edges);
  // A failed match counts against a patch only over the shortest edges.
  for (std::size_t i = 0; i < last.edges.size(); ++i) {
    const Edge& edge = last.edges[i];
    if (edge.host != edge.target && edge.host != last.parent_index && edge.target != last.parent_index) continue;
    for (const int patch_index : matches.unmatched_patch_indices[i])
      --graph.keyframes[edge.host].patches[patch_index].inlier_score;
  }
}

void add_loop_edges(const PyramidBuilder& builder, KeyframeGraph& graph, int reference_index,
                    const loop_closure::ScaledPose& last_from_reference) {
  PatchMatcher matcher(builder, graph);
  request_edge_pair(graph, {.host = reference_index, .target = graph.get_last_keyframe_index(), .is_loop = true},
                    last_from_reference, false, matcher);
  PatchMatcher::Result matches = std::move(matcher).match_patches();
  if (++graph.keyframes[reference_index].loop_count > max_observing_loop_count)
    matches.edges.front().observations = std::vector<PatchObservation>();
  std::ranges::move(matches.edges, std::back_inserter(graph.keyframes.back().edges));
}

}  // namespace rayknit::video
