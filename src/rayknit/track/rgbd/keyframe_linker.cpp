#include "rayknit/track/rgbd/keyframe_linker.h"

#include <algorithm>

#include "rayknit/track/rgbd/link_adjustment.h"
#include "rayknit/track/rgbd/verification.h"

namespace rayknit::rgbd {
namespace {

/// Views that are farther apart than this overlap little, with a field of view of about one radian.
constexpr double max_neighbour_distance = 0.7;
constexpr std::size_t max_neighbour_count = 5;
/// Of keyframes whose indices differ by less than this, only one is a neighbour, so that each pass gets a link.
constexpr int min_neighbour_spacing = 3;
/// A keyframe is redundant if it has a link to one that is nearer than this.
constexpr double max_redundant_distance = 0.1;
/// An alignment that ends farther than this compute_motion_angle() from its initial pose needs confirmation.
constexpr double max_alignment_motion = 0.05;
/// A link needs a pose graph optimization if the poses change its residuals by more than this fraction of the depth.
constexpr double max_link_residual = 0.02;

}  // namespace

std::vector<int> KeyframeLinker::select_neighbours(std::optional<int> parent) const {
  const Keyframe& keyframe = graph_.keyframes.back();
  std::vector<std::pair<double, int>> ranking;
  for (const int index : distinct_keyframes_) {
    if (graph_.keyframes[index].segment != keyframe.segment) continue;
    const double distance = compute_view_distance(keyframe, graph_.keyframes[index]);
    if (distance < max_neighbour_distance) ranking.emplace_back(distance, index);
  }
  std::ranges::sort(ranking);
  std::vector<int> neighbours;
  if (parent) neighbours.push_back(*parent);
  for (const int spacing : {min_neighbour_spacing, 1}) {
    for (const auto& [distance, index] : ranking) {
      const auto is_adjacent = [&](int other) { return std::abs(other - index) < spacing; };
      if (neighbours.size() < max_neighbour_count && std::ranges::none_of(neighbours, is_adjacent))
        neighbours.push_back(index);
    }
  }
  return neighbours;
}

bool KeyframeLinker::add_link(const Link& link) {
  const double error_m =
      link.linearization.compute_residual_change(graph_.compute_relative_pose(link.target, link.source));
  const bool is_loop = link.source - link.target >= min_loop_keyframe_count;
  if (error_m > max_link_residual * graph_.keyframes[link.source].median_depth_m) {
    if (is_loop) corrector_.propose_loop(link);
    return false;
  }
  graph_.links.push_back(link);
  // Along a revisited path, the pose graph needs only an occasional edge.
  if (is_loop && (!last_loop_keyframe_ || link.source - *last_loop_keyframe_ >= min_loop_keyframe_count)) {
    graph_.close_loop(link);
    last_loop_keyframe_ = link.source;
  }
  return true;
}

std::vector<int> KeyframeLinker::link_to_neighbours(std::optional<int> parent) {
  const int source = static_cast<int>(graph_.keyframes.size()) - 1;
  Keyframe& keyframe = graph_.keyframes.back();
  const std::vector<int> neighbours = select_neighbours(parent);
  std::vector<PosedPair> pairs;
  for (const int target : neighbours) {
    pairs.push_back({keyframe.view.get_planes(), graph_.keyframes[target].view.get_planes(),
                     graph_.compute_relative_pose(target, source)});
  }
  const std::vector<PairLinearization> alignments = aligner_.align(pairs);
  const std::size_t first_link = graph_.links.size();
  std::vector<int> linked;
  for (std::size_t i = 0; i < pairs.size(); ++i) {
    if (!is_pose_consistent(alignments[i])) continue;
    const Pose change = pairs[i].target_from_source.inverse() * alignments[i].target_from_source;
    if (compute_motion_angle(change, keyframe.median_depth_m) > max_alignment_motion &&
        !confirm_pose(aligner_, {pairs[i].source, pairs[i].target, alignments[i].target_from_source})) {
      continue;
    }
    if (!add_link({source, neighbours[i], alignments[i]})) continue;
    linked.push_back(neighbours[i]);
    const Keyframe& neighbour = graph_.keyframes[neighbours[i]];
    if (!neighbour.is_redundant && neighbours[i] != parent &&
        compute_motion_angle(alignments[i].target_from_source, keyframe.median_depth_m) < max_redundant_distance) {
      keyframe.is_redundant = true;
    }
  }
  adjust_last_keyframe(graph_, std::span(graph_.links).subspan(first_link));
  return linked;
}

void KeyframeLinker::mark_if_redundant() {
  Keyframe& keyframe = graph_.keyframes.back();
  keyframe.is_redundant = std::ranges::any_of(distinct_keyframes_, [&](int index) {
    const Keyframe& other = graph_.keyframes[index];
    return other.segment == keyframe.segment &&
           compute_motion_angle(other.world_from_camera.inverse() * keyframe.world_from_camera,
                                keyframe.median_depth_m) < max_redundant_distance;
  });
}

void KeyframeLinker::add_match(const PlaceMatch& match) {
  const Link link{static_cast<int>(graph_.keyframes.size()) - 1, match.keyframe, match.linearization};
  if (graph_.keyframes[link.source].segment == graph_.keyframes[link.target].segment) {
    add_link(link);
    return;
  }
  corrector_.restart();
  graph_.join_segments(link);
}

void KeyframeLinker::complete_keyframe() {
  const Keyframe& keyframe = graph_.keyframes.back();
  const std::size_t max_view_count = max<std::size_t>(max_view_bytes_ / keyframe.view.get_bytes(), 16);
  while (distinct_keyframes_.size() + redundant_keyframes_.size() >= max_view_count) {
    std::deque<int>& keyframes = redundant_keyframes_.empty() ? distinct_keyframes_ : redundant_keyframes_;
    graph_.keyframes[keyframes.front()].view = {};
    keyframes.pop_front();
  }
  (keyframe.is_redundant ? redundant_keyframes_ : distinct_keyframes_)
      .push_back(static_cast<int>(graph_.keyframes.size()) - 1);
}

}  // namespace rayknit::rgbd
