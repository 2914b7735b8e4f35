#include "rayknit/track/video/zoom.h"

#include <algorithm>
#include <array>
#include <span>

#include "rayknit/core/statistics.h"
#include "rayknit/track/video/calibration.h"
#include "rayknit/track/video/global_adjustment.h"
#include "rayknit/track/video/intrinsics.h"
#include "rayknit/track/video/matcher.h"

namespace rayknit::video {
namespace {

// Changes of zoom are differences of logarithms.
// A zoom is tried for a frame if a linear estimate of at least this change explains this fraction of the squared
// errors.
constexpr double min_trial_zoom_change = 0.002;
constexpr double min_explained_fraction = 0.1;
// It starts if it is at least this change, and lowers the median error below this fraction.
constexpr double min_zoom_change = 0.005;
constexpr double max_error_ratio = 0.75;
/// A calibration is evidence that the focal length is constant.
constexpr double max_calibrated_error_ratio = 0.6;
/// Before there is depth, motion toward the scene also magnifies the image. Only a zoom explains nearly all of that.
constexpr double max_error_ratio_without_depth = 0.125;
constexpr int min_zoom_observation_count = 30;
constexpr std::size_t max_zoom_samples_per_edge = 64;
/// After a larger change, the patches are aligned again.
constexpr double max_unaligned_zoom_change = 0.005;
constexpr double keyframe_zoom_change = 0.08;
// A zoom ends when this many keyframes agree within this range.
constexpr int constant_zoom_keyframe_count = 4;
constexpr double max_constant_zoom_range = 0.004;
/// A zoom that stays within this change was a false detection.
constexpr double max_false_zoom_change = 0.015;
/// Thresholds in pixels apply to stored positions, so the graph's focal length stays within this change of the frame's.
constexpr double max_stored_zoom = 0.2;
/// The final adjustment accepts a zoom if a focal length for each keyframe lowers the cost by this fraction.
constexpr double min_zoom_cost_decrease = 0.03;

double compute_zoom_change(double from, double to) { return abs(std::log(to / from)); }

/// One Gauss-Newton step on a frame's pose and zoom.
struct ZoomStep {
  double change = 0;
  /// The fraction of the weighted squared errors that the zoom removes, of those that the pose alone leaves.
  double explained_fraction = 0;
};

/// The lower triangle of the weighted sums of products of the derivatives for the pose and the zoom, and the error.
using ZoomSums = std::array<std::array<double, 8>, 8>;

void add_zoom_sums(const KeyframeGraph& graph, const Edge& edge, const Pose& camera_from_world, ZoomSums& sums) {
  // Large weights are capped and the loss is wide, since the errors of an unmodelled zoom exceed their deviations.
  constexpr float max_weight = 4;
  constexpr float loss_scale_px = 2;
  const Keyframe& host = graph.keyframes[edge.host];
  const PatchReprojector reprojector(graph.camera, camera_from_world * host.camera_from_world.inverse());
  const PinholeIntrinsics intrinsics = to_intrinsics(graph.camera);
  for (const PatchObservation& observation :
       std::span(edge.observations).first(min(edge.observations.size(), max_zoom_samples_per_edge))) {
    const Patch& patch = host.patches[observation.patch_index];
    const ProjectedPatch projected = reprojector.project(patch);
    if (compute_distance(projected.position, observation.position) > graph.get_image_size_px()) continue;
    const auto [x, y] = intrinsics.unproject(projected.position);
    const float q = graph.has_depth ? projected.disparity / graph.keyframes.back().median_disparity : 0;
    const Vec2f weight = graph.has_depth ? reprojector.marginalize_disparity(patch, observation.weight,
                                                                             1 / square(host.median_disparity))
                                         : observation.weight;
    const float loss_weight =
        1 / (1 + square(compute_distance(projected.position, observation.position) / loss_scale_px));
    const auto add_row = [&](float row_weight, const std::array<float, 8>& row) {
      for (int i = 0; i < 8; ++i) {
        for (int j = 0; j <= i; ++j) sums[i][j] += loss_weight * min(row_weight, max_weight) * row[i] * row[j];
      }
    };
    const Vec2f observed = intrinsics.unproject(observation.position);
    add_row(weight.x, {q, 0, -q * x, -x * y, 1 + x * x, -y, x, observed.x - x});
    add_row(weight.y, {0, q, -q * y, -1 - y * y, x * y, x, y, observed.y - y});
  }
}

ZoomStep compute_zoom_step(const KeyframeGraph& graph, const PoseEstimate& estimate) {
  constexpr double damping = 1e-4;
  ZoomSums sums{};
  for (const Edge& edge : estimate.edges) add_zoom_sums(graph, edge, estimate.camera_from_world, sums);
  // Gaussian elimination of the pose leaves the sums of the zoom and the error.
  for (int k = 0; k < 6; ++k) {
    for (int i = k + 1; i < 8; ++i) {
      for (int j = k + 1; j <= i; ++j) sums[i][j] -= sums[i][k] * sums[j][k] / (sums[k][k] + damping);
    }
  }
  const double change = sums[7][6] / (sums[6][6] + damping);
  return {change, change * sums[7][6] / max(sums[7][7], 1e-30)};
}

double get_max_error_ratio(const KeyframeGraph& graph) {
  if (!graph.has_depth) return max_error_ratio_without_depth;
  return graph.focal_length_mode == FocalLengthMode::calibrated ? max_calibrated_error_ratio : max_error_ratio;
}

bool should_try_zoom(const KeyframeGraph& graph, const PoseEstimate& estimate) {
  // Without depth, a calibration is evidence that the camera moves rather than zooms.
  if (std::ssize(estimate.edges.front().observations) < min_zoom_observation_count ||
      (!graph.has_depth && graph.focal_length_mode == FocalLengthMode::calibrated))
    return false;
  const ZoomStep step = compute_zoom_step(graph, estimate);
  return abs(step.change) > min_trial_zoom_change && step.explained_fraction > min_explained_fraction;
}

/// Returns the median error in pixels of the frame.
float compute_median_error_px(const KeyframeGraph& graph, const PoseEstimate& estimate) {
  std::vector<float> errors_px;
  for (const Edge& edge : estimate.edges) {
    const Keyframe& host = graph.keyframes[edge.host];
    const PatchReprojector reprojector(graph.camera, estimate.camera_from_world * host.camera_from_world.inverse());
    for (const PatchObservation& observation : edge.observations)
      errors_px.push_back(reprojector.compute_error_px(host.patches[observation.patch_index], observation));
  }
  return estimate.zoom * compute_median(errors_px);
}

/// Adjusts the pose and the zoom of `estimate`, and converts its observations.
void adjust_frame_zoom(const Context& context, KeyframeGraph& graph, const TargetFrame& frame, PoseEstimate& estimate) {
  const RollingShutter previous = graph.make_shutter(frame.angular_velocity, estimate.zoom);
  GraphAdjustment adjustment(context, graph, estimate.edges.front().host);
  adjustment.free_zooms();
  adjustment.add_frame(estimate.camera_from_world, estimate.edges, &estimate.zoom);
  adjustment.solve({{Loss::huber, 2, 4}, {Loss::cauchy, 2, 3}});
  const RollingShutter current = graph.make_shutter(frame.angular_velocity, estimate.zoom);
  for (Edge& edge : estimate.edges) convert_observations(previous, current, edge);
}

void align_patches_again(const PyramidBuilder& builder, const KeyframeGraph& graph, const TargetFrame& frame,
                         PoseEstimate& estimate) {
  PatchMatcher matcher(builder, graph, frame.angular_velocity, estimate.zoom);
  for (const Edge& edge : estimate.edges) {
    const Keyframe& host = graph.keyframes[edge.host];
    matcher.add_edge({edge.host, no_keyframe}, frame.pyramid,
                     estimate.camera_from_world * host.camera_from_world.inverse(), {.coarsest_level = 2},
                     host.corner_count, [](const Patch& patch) { return patch.inlier_score >= 0; });
  }
  PatchMatcher::Result matches = std::move(matcher).match_patches();
  estimate.edges = std::move(matches.edges);
  estimate.visible_count = matches.visible_count;
}

void estimate_zoom(const PyramidBuilder& builder, KeyframeGraph& graph, const TargetFrame& frame,
                   PoseEstimate& estimate) {
  constexpr int max_alignment_count = 4;
  estimate.is_zooming = true;
  for (int alignment = 1;; ++alignment) {
    const float aligned_zoom = estimate.zoom;
    adjust_frame_zoom(builder.get_context(), graph, frame, estimate);
    if (alignment == max_alignment_count ||
        compute_zoom_change(aligned_zoom, estimate.zoom) < max_unaligned_zoom_change)
      break;
    align_patches_again(builder, graph, frame, estimate);
  }
  count_inliers(graph, estimate);
}

bool is_keyframe(const KeyframeGraph& graph, std::size_t frame_index) {
  return graph.keyframes[graph.frames[frame_index].keyframe_index].frame_index == frame_index;
}

/// Returns the mean zoom of the keyframes among the frames from `begin` up to `end`, or that of frame `begin`.
float compute_mean_zoom(const KeyframeGraph& graph, std::size_t begin, std::size_t end) {
  double sum = 0, count = 0;
  for (std::size_t i = begin; i < end; ++i) {
    if (!is_keyframe(graph, i)) continue;
    sum += graph.frames[i].zoom;
    ++count;
  }
  return count > 0 ? static_cast<float>(sum / count) : graph.frames[begin].zoom;
}

void end_constant_zoom(const Context& context, KeyframeGraph& graph) {
  const int first_index = graph.get_last_keyframe_index() + 1 - constant_zoom_keyframe_count;
  if (first_index < 0) return;
  std::size_t begin = graph.keyframes[first_index].frame_index;
  float zoom = compute_mean_zoom(graph, begin, graph.frames.size());
  for (int i = first_index; i <= graph.get_last_keyframe_index(); ++i) {
    const TrackedFrame& frame = graph.frames[graph.keyframes[i].frame_index];
    if (!frame.is_zooming || compute_zoom_change(zoom, frame.zoom) > max_constant_zoom_range / 2) return;
  }
  std::size_t start = begin;
  while (start > 0 && graph.frames[start].is_zooming) --start;
  const float initial_zoom = graph.frames[start].zoom;
  const bool is_false = std::ranges::all_of(std::span(graph.frames).subspan(start), [&](const TrackedFrame& frame) {
    return !frame.edges.empty() || compute_zoom_change(initial_zoom, frame.zoom) < max_false_zoom_change;
  });
  if (is_false) {
    begin = start;
    zoom = initial_zoom;
  }
  change_camera_model(context.threads(), graph, begin, [&] {
    graph.frames[begin].zoom = zoom;
    for (TrackedFrame& frame : std::span(graph.frames).subspan(begin + 1)) {
      frame.zoom = zoom;
      frame.is_zooming = false;
    }
  });
}

/// Gives all frames between two zooms the mean of their keyframes' zooms. A zooming frame that is not a keyframe keeps
/// its zoom relative to its keyframe, whose previous values are `previous_zooms`.
void average_constant_zooms(KeyframeGraph& graph, const std::vector<float>& previous_zooms) {
  for (TrackedFrame& frame : graph.frames) {
    const TrackedFrame& keyframe = graph.frames[graph.keyframes[frame.keyframe_index].frame_index];
    if (&keyframe != &frame) frame.zoom *= keyframe.zoom / previous_zooms[frame.keyframe_index];
  }
  for (std::size_t begin = 0, end = 1; begin < graph.frames.size(); begin = end++) {
    while (end < graph.frames.size() && !graph.frames[end].is_zooming) ++end;
    const float zoom = compute_mean_zoom(graph, begin, end);
    for (std::size_t i = begin; i < end; ++i) graph.frames[i].zoom = zoom;
  }
}

/// Adjusts the zooms, and then the intrinsics that all frames share. Returns the relative decrease of the cost by the
/// zooms.
double adjust_all_zooms(const Context& context, KeyframeGraph& graph) {
  std::vector<float> previous_zooms;
  previous_zooms.reserve(graph.keyframes.size());
  for (const Keyframe& keyframe : graph.keyframes) previous_zooms.push_back(graph.frames[keyframe.frame_index].zoom);
  const GraphAdjustment::Costs costs = adjust_all_keyframes(context, graph, {{Loss::cauchy, 1.5f, 6}},
                                                            {.unknowns = GlobalUnknowns::zooms, .is_sampled = true});
  change_camera_model(context.threads(), graph, 0, [&] { average_constant_zooms(graph, previous_zooms); });
  refine_intrinsics(context, graph);
  return costs.get_decrease();
}

/// Returns whether a free zoom for each keyframe lowers the cost significantly. Does not modify the graph.
bool has_unmodelled_zoom(const Context& context, KeyframeGraph& graph) {
  try {
    const GraphAdjustment::Costs costs = adjust_all_keyframes(
        context, graph, {{Loss::cauchy, 1.5f, 3}},
        {.unknowns = GlobalUnknowns::zooms, .is_sampled = true, .solution_use = SolutionUse::discard});
    return costs.get_decrease() > min_zoom_cost_decrease;
  } catch (const InputError&) {
    // The zooms double the unknowns, which then exceed the memory budget. They could not be adjusted either.
    return false;
  }
}

/// An error of the shared intrinsics during tracking can appear as a small zoom. Removes all zooms and returns true if
/// they are small, and one focal length fits about as well.
bool remove_false_zooms(const Context& context, KeyframeGraph& graph) {
  constexpr double max_change_from_mean = 0.1;
  const float zoom = compute_mean_zoom(graph, 0, graph.frames.size());
  for (const Keyframe& keyframe : graph.keyframes) {
    if (compute_zoom_change(zoom, graph.frames[keyframe.frame_index].zoom) > max_change_from_mean) return false;
  }
  change_camera_model(context.threads(), graph, 0, [&] {
    for (TrackedFrame& frame : graph.frames) frame.zoom = zoom;
  });
  refine_intrinsics(context, graph);
  if (has_unmodelled_zoom(context, graph)) {
    adjust_all_zooms(context, graph);
    return false;
  }
  for (TrackedFrame& frame : graph.frames) frame.is_zooming = false;
  return true;
}

}  // namespace

void follow_zoom(const PyramidBuilder& builder, KeyframeGraph& graph, const TargetFrame& frame,
                 PoseEstimate& estimate) {
  if (!graph.can_zoom || estimate.edges.empty()) return;
  if (graph.frames.back().is_zooming) return estimate_zoom(builder, graph, frame, estimate);
  if (!should_try_zoom(graph, estimate)) return;
  PoseEstimate zoomed = estimate;
  estimate_zoom(builder, graph, frame, zoomed);
  const double error_ratio = compute_median_error_px(graph, zoomed) / compute_median_error_px(graph, estimate);
  if (zoomed.is_valid() && compute_zoom_change(estimate.zoom, zoomed.zoom) > min_zoom_change &&
      error_ratio < get_max_error_ratio(graph))
    estimate = std::move(zoomed);
}

bool needs_keyframe_for_zoom(const KeyframeGraph& graph, int keyframe_index, const PoseEstimate& estimate) {
  return estimate.is_zooming && compute_zoom_change(graph.frames[graph.keyframes[keyframe_index].frame_index].zoom,
                                                    estimate.zoom) > keyframe_zoom_change;
}

void update_zoom(const Context& context, KeyframeGraph& graph) {
  if (!graph.frames.back().is_zooming) return;
  end_constant_zoom(context, graph);
  const float zoom = graph.frames.back().zoom;
  if (compute_zoom_change(1, zoom) < max_stored_zoom) return;
  change_camera_model(context.threads(), graph, 0, [&] {
    graph.camera.fx *= zoom;
    graph.camera.fy *= zoom;
    for (TrackedFrame& frame : graph.frames) frame.zoom /= zoom;
  });
}

void refine_zooms(const Context& context, KeyframeGraph& graph) {
  // The zooms and the distortion are adjusted in turn, until the cost decreases by less than this fraction.
  constexpr double max_converged_decrease = 0.005;
  constexpr int max_round_count = 6;
  if (!graph.can_zoom) return;
  if (std::ranges::any_of(graph.frames, &TrackedFrame::is_zooming)) {
    adjust_all_zooms(context, graph);
    if (remove_false_zooms(context, graph)) return;
  }
  if (!has_unmodelled_zoom(context, graph)) return;
  for (TrackedFrame& frame : std::span(graph.frames).subspan(1)) frame.is_zooming = true;
  for (int round = 0; round < max_round_count; ++round) {
    if (adjust_all_zooms(context, graph) < max_converged_decrease) break;
  }
}

std::vector<double> list_zooms(const KeyframeGraph& graph) {
  if (std::ranges::none_of(graph.frames, &TrackedFrame::is_zooming)) return {};
  std::vector<double> zooms;
  zooms.reserve(graph.frames.size());
  for (const TrackedFrame& frame : graph.frames) zooms.push_back(frame.zoom / graph.frames.front().zoom);
  return zooms;
}

}  // namespace rayknit::video
