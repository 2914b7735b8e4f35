#include "rayknit/track/video/segment_tracker.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "rayknit/track/video/calibration.h"
#include "rayknit/track/video/feature_initialization.h"
#include "rayknit/track/video/global_adjustment.h"
#include "rayknit/track/video/graph_editing.h"
#include "rayknit/track/video/initialization.h"
#include "rayknit/track/video/keyframes.h"
#include "rayknit/track/video/overlay.h"
#include "rayknit/track/video/pruning.h"
#include "rayknit/track/video/readout.h"
#include "rayknit/track/video/zoom.h"

namespace rayknit::video {
namespace {

/// Number of consecutive untracked frames that ends a segment.
constexpr std::size_t max_lost_frames = 30;
/// A shorter segment is discarded, since two blurred frames may match by chance.
constexpr std::size_t min_segment_frame_count = 3;
/// Replaces `max_lost_frames` for a segment below that length.
constexpr std::size_t max_initial_lost_frames = 2;
constexpr std::size_t min_keyframe_corner_count = 30;
/// Features are tried if an estimate has a lower inlier fraction.
constexpr float weak_inlier_fraction = 0.25f;
/// Tracking backwards stops after this many consecutive failures.
constexpr int max_backward_failure_count = 2;

constexpr int pruning_interval_keyframes = 16;
constexpr std::size_t max_graph_bytes = std::size_t{1} << 30;

/// Extrapolates camera_from_world to `input_index` at the velocity of the last two tracked frames.
Pose predict_pose(const KeyframeGraph& graph, std::size_t input_index) {
  const TrackedFrame& last = graph.frames.back();
  const Pose pose = graph.get_camera_from_world(last);
  if (graph.frames.size() < 2) return pose;
  const TrackedFrame& previous = graph.frames[graph.frames.size() - 2];
  if (!graph.is_continuous(previous, last)) return pose;
  const Pose step = pose * graph.get_camera_from_world(previous).inverse();
  const double factor =
      count_intervals(last.input_index, input_index) / count_intervals(previous.input_index, last.input_index);
  return Pose{Rotation::from_vector(factor * step.rotation.vector()), factor * step.translation} * pose;
}

}  // namespace

SegmentTracker::SegmentTracker(const Context& context, const VideoCamera& camera, const VideoTrackerOptions& options)
    : camera_(camera), options_(options), builder_(context, camera) {
  if (!camera.second) return;
  const double baseline = norm(camera.second->second_from_first.translation);
  if (!(baseline > 0 && std::isfinite(baseline))) {
    throw InputError(fmt::format(
        "second_from_first has a translation of length {}; a stereo baseline must be positive and finite", baseline));
  }
}

std::optional<Pose> SegmentTracker::add_frame(const VideoFrame& frame) {
  const bool has_second_image = frame.second.pixels() > 0;
  if (camera_.second && !has_second_image)
    throw InputError("the frame's second image is empty, but the camera is a stereo pair");
  if (!camera_.second && has_second_image) {
    throw InputError(fmt::format("the frame has a second image of {} x {}, but the camera is not a stereo pair",
                                 frame.second.width, frame.second.height));
  }
  InputFrame input{.input_index = input_count_,
                   .time = frame.time,
                   .pyramid = std::move(recycled_pyramid_),
                   .second_pyramid = std::move(recycled_second_pyramid_)};
  builder_.build_pyramid(frame.grey, RigCamera::first, input.pyramid);
  input.pyramid.masked_cells = builder_.compute_masked_cells(frame.mask);
  if (camera_.second) builder_.build_pyramid(frame.second, RigCamera::second, input.second_pyramid);
  ++input_count_;
  process_frame(std::move(input));
  if (!is_segment_open_ || graphs_.back().frames.back().input_index + 1 != input_count_) return {};
  return graphs_.back().get_camera_from_world(graphs_.back().frames.back()).inverse();
}

void SegmentTracker::finalize_segments() {
  while (lost_frames_.size() >= min_segment_frame_count) end_segment();
  if (is_segment_open_) loop_closer_.process_final_keyframe();
  for (KeyframeGraph& graph : graphs_) {
    if (std::exchange(graph.is_adjusted, true)) continue;
    loop_closer_.close_loops(graph);
    run_final_adjustment(get_context(), graph);
  }
  validate_intrinsics(list_graphs(), input_count_, camera_.camera);
}

std::size_t SegmentTracker::get_discarded_solution_count() const {
  std::size_t count = removed_graph_discard_count_;
  for (const KeyframeGraph& graph : graphs_) count += graph.discarded_solution_count;
  return count;
}

std::vector<const KeyframeGraph*> SegmentTracker::list_graphs() const {
  std::vector<const KeyframeGraph*> graphs;
  for (const KeyframeGraph& graph : graphs_) {
    if (graph.frames.size() >= min(min_segment_frame_count, input_count_)) graphs.push_back(&graph);
  }
  std::ranges::sort(graphs, {}, [](const KeyframeGraph* graph) { return graph->frames.front().input_index; });
  return graphs;
}

void SegmentTracker::process_frame(InputFrame frame) {
  if (!is_segment_open_) {
    begin_segment(frame);
  } else if (extend_segment(frame)) {
    track_lost_frames_backwards();
    loop_closer_.advance_correction();
    recycled_pyramid_ = std::move(frame.pyramid);
    recycled_second_pyramid_ = std::move(frame.second_pyramid);
  } else {
    lost_frames_.push_back(std::move(frame));
    const bool is_too_short = graphs_.back().frames.size() < min_segment_frame_count;
    if (lost_frames_.size() >= (is_too_short ? max_initial_lost_frames : max_lost_frames)) end_segment();
  }
}

void SegmentTracker::begin_segment(InputFrame& frame) {
  const Corners corners = builder_.detect_corners(frame.pyramid);
  if (corners.positions.size() < min_keyframe_corner_count) return;
  KeyframeGraph graph{builder_.get_camera()};
  if (!options_.fixed_focal_length) enable_calibration(graph, camera_);
  graph.is_dense = options_.method == TrackMethod::dense;
  if (camera_.second) graph.second_from_first = camera_.second->second_from_first;
  graph.has_depth = !frame.second_pyramid.empty();
  graph.frames.push_back({.input_index = frame.input_index, .time = frame.time});
  graphs_.push_back(std::move(graph));
  is_segment_open_ = true;
  add_keyframe(builder_, graphs_.back(), {}, std::move(frame.pyramid), corners, frame.second_pyramid);
  process_keyframe();
}

const ImageFeatures& SegmentTracker::get_features(InputFrame& frame) {
  if (!frame.features) frame.features = loop_closer_.get_places().extract_features(frame.pyramid);
  return *frame.features;
}

TargetFrame SegmentTracker::make_target(const InputFrame& frame) const {
  return {frame.pyramid, compute_angular_velocity(graphs_.back(), graphs_.back().frames.size() - 1)};
}

PoseEstimate SegmentTracker::track_from_last_frame(const TargetFrame& target, std::size_t input_index) {
  KeyframeGraph& graph = graphs_.back();
  PoseEstimate estimate =
      track_frame(builder_, graph, target, graph.get_active_keyframe_index(), predict_pose(graph, input_index),
                  graph.get_camera_from_world(graph.frames.back()), previous_inlier_fraction_);
  follow_zoom(builder_, graph, target, estimate);
  return estimate;
}

bool SegmentTracker::extend_segment(InputFrame& frame) {
  mask_overlay(builder_, graphs_.back(), frame.pyramid);
  const TargetFrame target = make_target(frame);
  PoseEstimate estimate = track_from_last_frame(target, frame.input_index);
  previous_inlier_fraction_ = estimate.get_inlier_fraction();
  const bool has_initialized = !graphs_.back().has_depth && initialize_depth(frame, target, estimate);
  const bool is_weak =
      !estimate.is_valid() || (graphs_.back().has_depth && estimate.get_inlier_fraction() < weak_inlier_fraction);
  if (is_weak && !has_initialized && relocalize(frame, estimate)) return true;
  if (!estimate.is_valid()) return false;
  if (append_frame(frame, target.angular_velocity, std::move(estimate), has_initialized)) process_keyframe();
  return true;
}

bool SegmentTracker::initialize_depth(InputFrame& frame, const TargetFrame& target, PoseEstimate& estimate) {
  KeyframeGraph& graph = graphs_.back();
  if (initialize_from_parallax(get_context(), graph, estimate)) return true;
  if (estimate.is_valid() && estimate.get_inlier_fraction() >= weak_inlier_fraction) return false;
  const ImageFeatures& features = get_features(frame);
  loop_closure::PlaceRecognizer& recognizer = loop_closer_.get_places().get_recognizer();
  const ImageFeatures& keyframe_features = recognizer.get_features(loop_closer_.get_active_place());
  std::optional<PoseEstimate> matched = track_by_features(builder_, graph, target, keyframe_features, features,
                                                          recognizer.match_features(keyframe_features, features));
  if (!matched) return false;
  const bool has_initialized = initialize_from_parallax(get_context(), graph, *matched);
  if (has_initialized || matched->inlier_count > estimate.inlier_count) estimate = std::move(*matched);
  return has_initialized;
}

bool SegmentTracker::relocalize(InputFrame& frame, const PoseEstimate& tracked) {
  constexpr int min_inlier_ratio = 2;
  const TargetFrame target{frame.pyramid, {0, 0, 0}};
  const std::optional<Relocalization> found = loop_closer_.relocalize(target, get_features(frame));
  if (!found) return false;
  KeyframeGraph& graph = *found->graph;
  const Pose& pose = found->estimate.camera_from_world;
  PoseEstimate estimate = track_frame(builder_, graph, target, found->keyframe_index, pose, pose, 0);
  if (!estimate.is_valid() || (tracked.is_valid() && estimate.inlier_count < min_inlier_ratio * tracked.inlier_count))
    return false;
  if (&graph != &graphs_.back()) {
    close_current_graph();
    graphs_.splice(graphs_.end(), graphs_,
                   std::ranges::find(graphs_, &graph, [](KeyframeGraph& element) { return &element; }));
  }
  graph.loops.push_back({frame.input_index, graph.get_input_index(found->keyframe_index), estimate.inlier_count,
                         LoopKind::relocalization});
  previous_inlier_fraction_ = 0;
  if (append_frame(frame, target.angular_velocity, std::move(estimate), false)) process_keyframe();
  return true;
}

bool SegmentTracker::append_frame(InputFrame& frame, Vec3f angular_velocity, PoseEstimate estimate,
                                  bool needs_keyframe) {
  KeyframeGraph& graph = graphs_.back();
  const int host_index = estimate.edges.front().host;
  needs_keyframe = needs_keyframe || should_add_keyframe(graph, host_index, estimate);
  graph.frames.push_back(
      {.input_index = frame.input_index,
       .time = frame.time,
       .keyframe_index = host_index,
       .angular_velocity = angular_velocity,
       .camera_from_keyframe = estimate.camera_from_world * graph.keyframes[host_index].camera_from_world.inverse(),
       .edges = std::move(estimate.edges),
       .zoom = estimate.zoom,
       .is_zooming = estimate.is_zooming,
       .confidence = estimate.get_inlier_fraction()});
  graph.is_adjusted = false;
  if (!needs_keyframe) return false;
  const Corners corners = builder_.detect_corners(frame.pyramid);
  if (corners.positions.size() < min_keyframe_corner_count) return false;
  add_keyframe(builder_, graph, estimate.camera_from_world, std::move(frame.pyramid), corners, frame.second_pyramid);
  return true;
}

void SegmentTracker::track_lost_frames_backwards() {
  KeyframeGraph& graph = graphs_.back();
  const std::size_t frame_count = graph.frames.size();
  for (int failure_count = 0; !lost_frames_.empty() && graph.has_depth && failure_count < max_backward_failure_count;
       lost_frames_.pop_back()) {
    InputFrame& frame = lost_frames_.back();
    const TargetFrame target = make_target(frame);
    previous_inlier_fraction_ = 0;
    PoseEstimate estimate = track_from_last_frame(target, frame.input_index);
    failure_count = estimate.is_valid() ? 0 : failure_count + 1;
    if (estimate.is_valid()) append_frame(frame, target.angular_velocity, std::move(estimate), false);
  }
  lost_frames_.clear();
  if (graph.frames.size() == frame_count) return;
  loop_closer_.cancel_correction();
  sort_graph(graph);
}

void SegmentTracker::close_current_graph() {
  loop_closer_.cancel_correction();
  KeyframeGraph& graph = graphs_.back();
  if (graph.frames.size() >= min_segment_frame_count) return;
  for (Keyframe& keyframe : graph.keyframes) keyframe.pyramid = {};
  loop_closer_.get_places().remove_pruned_places(graph);
  removed_graph_discard_count_ += graph.discarded_solution_count;
  graphs_.pop_back();
}

void SegmentTracker::end_segment() {
  close_current_graph();
  is_segment_open_ = false;
  for (InputFrame& frame : std::exchange(lost_frames_, {})) process_frame(std::move(frame));
}

void SegmentTracker::process_keyframe() {
  loop_closer_.process_keyframe();
  KeyframeGraph& graph = graphs_.back();
  update_camera_model(get_context(), graph, [&] { loop_closer_.close_loops(graph); });
  if (++total_keyframe_count_ % pruning_interval_keyframes != 0) return;
  const std::size_t max_bytes = min(max_graph_bytes, get_context().memory() / 2);
  prune_pyramids(graphs_, max_bytes);
  prune_observations(graph, max_bytes);
  for (KeyframeGraph& pruned : graphs_) loop_closer_.get_places().remove_pruned_places(pruned);
}

}  // namespace rayknit::video
