#include "rayknit/track/video/loop_closer.h"

#include <algorithm>

#include "rayknit/core/statistics.h"
#include "rayknit/track/video/edges.h"
#include "rayknit/track/video/graph_editing.h"
#include "rayknit/track/video/intrinsics.h"
#include "rayknit/track/video/loop_candidates.h"

namespace rayknit::video {
namespace {

using loop_closure::ScaledPose;

/// A keyframe becomes a place after this many keyframes, or if less than this fraction of the previous place is in
/// view.
constexpr int max_place_spacing = 6;
constexpr float min_place_overlap = 0.4f;
/// Replaces that fraction for a place of an earlier visit.
constexpr float min_revisited_place_overlap = 0.6f;
/// A place this close to a keyframe with an edge to the last one is left to find_loop_candidates().
constexpr int linked_keyframe_radius = 16;
// A loop that moves the center of the view by fewer pixels, and changes the scale by a smaller fraction, is closed by
// bundle adjustment alone.
constexpr float min_open_loop_error_px = 3;
constexpr double min_open_loop_scale_error = 0.1;
/// Graphs whose focal lengths differ by a larger fraction are not from one camera.
constexpr double max_join_focal_length_error = 0.2;

/// Returns whether no place covers the last keyframe's view. A revisit adds none, since loops among all visits of a
/// view would make the global adjustment dense.
bool is_place_due(const KeyframeGraph& graph) {
  const Keyframe& last = graph.keyframes.back();
  const auto is_covering = [&](int index, float min_overlap) {
    const Keyframe& keyframe = graph.keyframes[clamp(index, 0, graph.get_last_keyframe_index())];
    return keyframe.place_index != no_place &&
           compute_flow(graph, keyframe, last.camera_from_world).overlap >= min_overlap;
  };
  for (const int i : graph.list_ancestors(graph.get_last_keyframe_index(), max_place_spacing - 1)) {
    if (is_covering(i, min_place_overlap)) return false;
  }
  for (const Edge& edge : last.edges) {
    if (!edge.is_loop || edge.host > edge.target) continue;
    for (int offset = -max_place_spacing / 2; offset <= max_place_spacing / 2; ++offset) {
      if (is_covering(edge.host + offset, min_revisited_place_overlap)) return false;
    }
  }
  return true;
}

bool is_open_loop(const KeyframeGraph& graph, const VerifiedLoop& loop) {
  const Pose last_from_reference = graph.get_target_from_host({loop.reference_index, graph.get_last_keyframe_index()});
  const Pose error = loop.last_from_reference.to_pose() * last_from_reference.inverse();
  const PatchReprojector reprojector(graph.camera, error);
  const Keyframe& last = graph.keyframes.back();
  std::vector<float> errors_px;
  for (const Patch& patch : std::span(last.patches).first(min(last.corner_count, 32)))
    errors_px.push_back(compute_distance(reprojector.project(patch).position, patch.position));
  return compute_median(errors_px) > min_open_loop_error_px ||
         abs(std::log(loop.last_from_reference.scale)) > min_open_loop_scale_error;
}

loop_closure::PoseConstraint to_constraint(const KeyframeGraph& graph, const VerifiedLoop& loop) {
  return make_loop_constraint(graph, loop.reference_index, graph.get_last_keyframe_index(), loop.last_from_reference);
}

void add_loop(const PyramidBuilder& builder, KeyframeGraph& graph, const VerifiedLoop& loop, LoopKind kind) {
  if (is_open_loop(graph, loop)) graph.open_loops.push_back(to_constraint(graph, loop));
  add_loop_edges(builder, graph, loop.reference_index, loop.last_from_reference);
  graph.loops.push_back({graph.get_input_index(graph.get_last_keyframe_index()),
                         graph.get_input_index(loop.reference_index), loop.inlier_count, kind});
  graph.is_adjusted = false;
}

/// Returns the ranges of input indices in which find_loop_candidates() finds the loops of the last keyframe.
std::vector<std::pair<std::size_t, std::size_t>> list_predicted_ranges(const KeyframeGraph& graph) {
  const int last_index = graph.get_last_keyframe_index();
  std::vector<std::pair<std::size_t, std::size_t>> ranges = {
      {graph.get_input_index(find_first_nearby_keyframe(graph)), graph.get_input_index(last_index)}};
  for (const Edge& edge : graph.keyframes.back().edges) {
    const int radius = edge.is_loop ? linked_keyframe_radius : 0;
    if (edge.target != last_index) continue;
    ranges.emplace_back(graph.get_input_index(max(edge.host - radius, 0)),
                        graph.get_input_index(min(edge.host + radius, last_index)));
  }
  return ranges;
}

std::optional<VerifiedLoop> verify_place(const PyramidBuilder& builder, KeyframeGraph& graph,
                                         const RecognizedPlace& place) {
  if (place.graph != &graph) {
    if (abs(std::log(place.graph->camera.fx / graph.camera.fx)) > max_join_focal_length_error) return {};
    return verify_recognized_loop(builder, graph, place);
  }
  if (!has_returned_to_keyframe(
          graph, place.keyframe_index,
          compute_pose_distance(place.camera_from_keyframe, place.get_keyframe().median_disparity)))
    return {};
  const std::optional<VerifiedLoop> loop = verify_recognized_loop(builder, graph, place);
  if (loop && is_open_loop(graph, *loop) && !is_loop_plausible(make_pose_graph(graph), to_constraint(graph, *loop)))
    return {};
  return loop;
}

}  // namespace

LoopCloser::LoopCloser(const PyramidBuilder& builder, std::list<KeyframeGraph>& graphs)
    : builder_(builder), graphs_(graphs), places_(builder, graphs) {}

void LoopCloser::process_keyframe() {
  KeyframeGraph& graph = graphs_.back();
  --keyframes_until_correction_;
  for (const auto& [keyframe_index, last_from_keyframe] : find_loop_candidates(graph)) {
    const std::optional<VerifiedLoop> loop = verify_predicted_loop(builder_, graph, keyframe_index, last_from_keyframe);
    if (!loop) continue;
    add_loop(builder_, graph, *loop, LoopKind::loop);
    break;
  }
  if (is_place_due(graph)) recognize_last_keyframe();
}

void LoopCloser::process_final_keyframe() {
  const Keyframe& last = graphs_.back().keyframes.back();
  if (last.place_index == no_place && !last.pyramid.empty()) recognize_last_keyframe();
}

void LoopCloser::recognize_last_keyframe() {
  KeyframeGraph& graph = graphs_.back();
  ImageFeatures features = places_.extract_features(graph.keyframes.back().pyramid);
  std::vector<RecognizedPlace> places;
  if (graph.has_depth) {
    const auto ranges = list_predicted_ranges(graph);
    places = places_.find_distinctive_places(features, graph.camera, [&](std::size_t input_index) {
      return std::ranges::none_of(
          ranges, [&](const auto& range) { return input_index >= range.first && input_index <= range.second; });
    });
  }
  places_.add_place(graph, graph.get_last_keyframe_index(), std::move(features));
  std::optional<VerifiedLoop> loop;
  const RecognizedPlace* place = select_unambiguous_place(places, [&](const RecognizedPlace& candidate) {
    const std::optional<VerifiedLoop> verified = verify_place(builder_, graph, candidate);
    if (!loop) loop = verified;
    return verified.has_value();
  });
  if (place == nullptr) return;
  if (place->graph == &graph) {
    add_loop(builder_, graph, *loop, LoopKind::loop);
  } else {
    join_graphs(*place->graph, *loop);
  }
}

void LoopCloser::join_graphs(KeyframeGraph& other, VerifiedLoop loop) {
  cancel_correction();
  KeyframeGraph& graph = graphs_.back();
  const ScaledPose current_from_other = ScaledPose::from_pose(graph.keyframes.back().camera_from_world.inverse()) *
                                        loop.last_from_reference *
                                        ScaledPose::from_pose(other.keyframes[loop.reference_index].camera_from_world);
  // The graph that began first keeps its world.
  if (other.frames.front().input_index < graph.frames.front().input_index) {
    transform_keyframes(graph, std::vector(graph.keyframes.size(), current_from_other));
  } else {
    transform_keyframes(other, std::vector(other.keyframes.size(), current_from_other.inverse()));
  }
  // The longer graph has the better camera model.
  const bool is_longer = graph.keyframes.size() > other.keyframes.size();
  KeyframeGraph& shorter = is_longer ? other : graph;
  const KeyframeGraph& longer = is_longer ? graph : other;
  change_camera_model(builder_.get_context().threads(), shorter, 0, [&] {
    shorter.camera = longer.camera;
    shorter.distortion = longer.distortion;
    shorter.readout = longer.readout;
  });
  const std::size_t reference_input_index = other.get_input_index(loop.reference_index);
  merge_graphs(graph, other);
  graphs_.remove_if([&](const KeyframeGraph& element) { return &element == &other; });
  loop.reference_index = graph.find_keyframe(reference_input_index);
  loop.last_from_reference =
      ScaledPose::from_pose(graph.get_target_from_host({loop.reference_index, graph.get_last_keyframe_index()}));
  add_loop(builder_, graph, loop, LoopKind::join);
}

void LoopCloser::advance_correction() {
  KeyframeGraph& graph = graphs_.back();
  if (!correction_ && !graph.open_loops.empty() && keyframes_until_correction_ <= 0)
    correction_.emplace(builder_.get_context(), graph);
  if (!correction_ || !correction_->advance(graph)) return;
  correction_.reset();
  // The interval grows with the graph, so that the amortized time per keyframe is constant.
  keyframes_until_correction_ = 2 + graph.get_last_keyframe_index() / 10;
}

void LoopCloser::close_loops(KeyframeGraph& graph) {
  cancel_correction();
  if (graph.open_loops.empty()) return;
  for (LoopCorrection correction(builder_.get_context(), graph); !correction.advance(graph);) {
  }
}

int LoopCloser::get_active_place() {
  KeyframeGraph& graph = graphs_.back();
  const int index = graph.get_active_keyframe_index();
  if (graph.keyframes[index].place_index == no_place)
    places_.add_place(graph, index, places_.extract_features(graph.keyframes[index].pyramid));
  return graph.keyframes[index].place_index;
}

std::optional<Relocalization> LoopCloser::relocalize(const TargetFrame& frame, const ImageFeatures& features) {
  const int active_place_index = get_active_place();
  const std::vector<RecognizedPlace> places =
      places_.find_any_places(features, graphs_.back().camera, active_place_index);
  std::optional<Relocalization> result;
  const auto verify = [&](const RecognizedPlace& place) {
    std::optional<PoseEstimate> estimate =
        verify_pose(builder_, *place.graph, place.keyframe_index, frame, place.camera_from_keyframe);
    if (!estimate || !covers_view(*place.graph, *estimate)) return false;
    if (!result) result = {place.graph, place.keyframe_index, *estimate};
    return true;
  };
  const auto active = std::ranges::find(places, active_place_index,
                                        [](const RecognizedPlace& place) { return place.get_keyframe().place_index; });
  if (active != places.end() && verify(*active)) return result;
  return select_unambiguous_place(places, verify) == nullptr ? std::nullopt : result;
}

}  // namespace rayknit::video
