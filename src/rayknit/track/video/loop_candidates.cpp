#include "rayknit/track/video/loop_candidates.h"

#include <algorithm>

namespace rayknit::video {
namespace {

using loop_closure::ScaledPose;

/// A candidate must be closer than this fraction of the distance of some later keyframe. That excludes keyframes from
/// which the camera has only moved away.
constexpr float max_loop_distance_ratio = 0.9f;
// The search covers this many of the latest keyframes, and this many on either side of the anchor.
constexpr int recent_keyframe_count = 256;
constexpr int anchor_radius = 32;
/// The number of latest keyframes whose edges give the anchor.
constexpr int anchor_window_size = 16;
/// In forward motion, distant features match up to about this distance.
constexpr double max_matching_pose_distance = 4;
/// The number of nearest keyframes whose flow is computed.
constexpr std::size_t max_loop_shortlist_size = 32;

constexpr float min_loop_overlap = 0.5f;
/// The flow of the translation, as a fraction of the image size.
constexpr float max_loop_parallax = 0.25f;
/// This is added to the flow, so that age decides among candidates with little flow.
constexpr float loop_flow_offset_px = 50;
/// The minimum difference between the keyframe indices of two candidates.
constexpr int min_loop_candidate_spacing = 4;
constexpr std::size_t max_loop_candidate_count = 2;

double compute_distance_to_last(const KeyframeGraph& graph, int keyframe_index) {
  return compute_pose_distance(graph.get_target_from_host({keyframe_index, graph.get_last_keyframe_index()}),
                               graph.keyframes.back().median_disparity);
}

/// Predicts the pose of the last keyframe relative to the others. The anchor is the oldest keyframe to which one of the
/// latest has an edge. If that is an open loop, the prediction for the anchor's side of the graph goes through it.
class PosePredictor {
 public:
  explicit PosePredictor(const KeyframeGraph& graph) : graph_(graph), anchor_index_(graph.get_last_keyframe_index()) {
    const int first_index = max(graph.get_last_keyframe_index() - anchor_window_size, 0);
    for (int i = first_index; i <= graph.get_last_keyframe_index(); ++i) {
      for (const Edge& edge : graph.keyframes[i].edges) anchor_index_ = min(anchor_index_, edge.host);
    }
    for (auto loop = graph.open_loops.rbegin(); loop != graph.open_loops.rend() && loop->second >= first_index;
         ++loop) {
      if (loop->first > anchor_index_ + anchor_radius) continue;
      corrected_end_index_ = (loop->first + loop->second) / 2;
      last_from_corrected_world_ =
          ScaledPose::from_pose(graph.keyframes.back().camera_from_world * get_pose(loop->second).inverse()) *
          loop->second_from_first * ScaledPose::from_pose(get_pose(loop->first));
      break;
    }
  }

  [[nodiscard]] int get_anchor_index() const { return anchor_index_; }
  [[nodiscard]] ScaledPose predict_last_from_keyframe(int index) const {
    return (index < corrected_end_index_ ? last_from_corrected_world_
                                         : ScaledPose::from_pose(graph_.keyframes.back().camera_from_world)) *
           ScaledPose::from_pose(get_pose(index).inverse());
  }

 private:
  [[nodiscard]] const Pose& get_pose(int index) const { return graph_.keyframes[index].camera_from_world; }

  const KeyframeGraph& graph_;
  int anchor_index_;
  int corrected_end_index_ = 0;
  ScaledPose last_from_corrected_world_;
};

/// Returns pairs of a distance and a keyframe index, the nearest first.
std::vector<std::pair<double, int>> list_nearest_keyframes(const KeyframeGraph& graph, const PosePredictor& predictor) {
  const Keyframe& last = graph.keyframes.back();
  const int first_recent_index = graph.get_last_keyframe_index() - recent_keyframe_count;
  const int first_index = max(min(first_recent_index, predictor.get_anchor_index() - anchor_radius), 0);
  std::vector<std::pair<double, int>> nearest;
  double max_later_distance = 0;
  for (int i = graph.get_last_keyframe_index() - 1; i >= first_index; --i) {
    if (i < first_recent_index) i = min(i, predictor.get_anchor_index() + anchor_radius);
    const ScaledPose relative = predictor.predict_last_from_keyframe(i);
    const double distance = compute_pose_distance({relative.rotation, relative.translation}, last.median_disparity);
    if (distance < min(max_loop_distance_ratio * max_later_distance, max_loop_pose_distance) &&
        !graph.keyframes[i].pyramid.empty() && !std::ranges::contains(last.edges, i, &Edge::host))
      nearest.emplace_back(distance, i);
    max_later_distance = max(max_later_distance, distance);
  }
  std::ranges::sort(nearest);
  nearest.resize(min(nearest.size(), max_loop_shortlist_size));
  return nearest;
}

}  // namespace

std::vector<LoopCandidate> find_loop_candidates(const KeyframeGraph& graph) {
  const Keyframe& last = graph.keyframes.back();
  const PosePredictor predictor(graph);
  std::vector<std::pair<double, int>> shortlist = list_nearest_keyframes(graph, predictor);
  for (auto& [cost, i] : shortlist) {
    const Flow flow =
        compute_flow(graph, last, predictor.predict_last_from_keyframe(i).inverse().to_pose() * last.camera_from_world);
    if (flow.overlap < min_loop_overlap || flow.translation_px > max_loop_parallax * graph.get_image_size_px()) {
      cost = INFINITY;
    } else {
      // An older keyframe has a lower cost, since a loop to it removes more drift.
      cost = (flow.total_px + loop_flow_offset_px) * (1 + 1. * i / graph.get_last_keyframe_index());
    }
  }
  std::ranges::sort(shortlist);
  std::vector<LoopCandidate> candidates;
  for (const auto& [cost, i] : shortlist) {
    if (std::isinf(cost) || candidates.size() == max_loop_candidate_count) break;
    const auto is_adjacent = [&](const LoopCandidate& other) {
      return std::abs(other.keyframe_index - i) < min_loop_candidate_spacing;
    };
    if (std::ranges::none_of(candidates, is_adjacent))
      candidates.push_back({i, predictor.predict_last_from_keyframe(i)});
  }
  return candidates;
}

int find_first_nearby_keyframe(const KeyframeGraph& graph) {
  const int min_index = max(graph.get_last_keyframe_index() - recent_keyframe_count, 0);
  int index = graph.get_last_keyframe_index();
  for (double max_distance = 0; index > min_index; --index) {
    const double distance = compute_distance_to_last(graph, index - 1);
    const bool has_moved_away = distance >= max_loop_distance_ratio * max_distance;
    if (distance >= (has_moved_away ? max_matching_pose_distance : max_loop_pose_distance)) break;
    max_distance = max(max_distance, distance);
  }
  return index;
}

bool has_returned_to_keyframe(const KeyframeGraph& graph, int keyframe_index, double distance) {
  for (int i = graph.get_last_keyframe_index() - 1; i > keyframe_index; --i) {
    if (distance < max_loop_distance_ratio * compute_distance_to_last(graph, i)) return true;
  }
  return false;
}

}  // namespace rayknit::video
