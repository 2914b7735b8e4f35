#include "rayknit/track/video/loop_verification.h"

#include <algorithm>
#include <array>

#include "rayknit/core/statistics.h"
#include "rayknit/track/video/disparity_lookup.h"
#include "rayknit/track/video/loop_candidates.h"

namespace rayknit::video {
namespace {

using loop_closure::ScaledPose;

constexpr int min_loop_inlier_count = 30;
constexpr float min_loop_inlier_fraction = 0.3f;
/// The smallest fraction of either keyframe that the other must see. An object that occurs twice then has outliers
/// around it.
constexpr float min_recognized_overlap = 0.4f;
// covers_view() divides the keyframe into cells, and counts those with enough patches in view. The first fraction of
// them must have the second fraction of inliers.
constexpr int coverage_grid_side = 4;
constexpr int min_cell_patch_count = 4;
constexpr float min_covered_cell_fraction = 0.7f;
constexpr float min_cell_inlier_fraction = 0.15f;
constexpr std::size_t min_depth_ratio_count = 15;
/// The largest median deviation of the logarithms of the depth ratios from their median.
constexpr float max_depth_ratio_deviation = 0.15f;
/// Two poses at a larger compute_pose_distance() cannot both be right.
constexpr double min_conflict_pose_distance = 0.5;

TargetFrame make_target(const KeyframeGraph& graph, int keyframe_index) {
  const Keyframe& keyframe = graph.keyframes[keyframe_index];
  const TrackedFrame& frame = graph.frames[keyframe.frame_index];
  return {keyframe.pyramid, frame.angular_velocity, frame.zoom};
}

/// Returns the length, in the unit of the last keyframe of `graph`, of the unit of `reference_graph`. `estimate` is of
/// that keyframe in `reference_graph`. Returns nothing if the depths of the two keyframes disagree.
std::optional<double> measure_scale(const KeyframeGraph& graph, const KeyframeGraph& reference_graph,
                                    const PoseEstimate& estimate) {
  const Edge& edge = estimate.edges.front();
  const Keyframe& reference = reference_graph.keyframes[edge.host];
  const PatchReprojector reprojector(reference_graph.camera,
                                     estimate.camera_from_world * reference.camera_from_world.inverse());
  const DisparityLookup lookup(graph, graph.get_last_keyframe_index());
  const RollingShutter shutter = graph.get_keyframe_shutter(graph.get_last_keyframe_index());
  std::vector<float> log_ratios;
  for (const PatchObservation& observation : edge.observations) {
    const Patch& patch = reference.patches[observation.patch_index];
    const ProjectedPatch projected = reprojector.project(patch);
    const float disparity = lookup.find_nearest(shutter.distort(observation.position));
    if (patch.information > 0 && min(disparity, projected.disparity) > 0 && projected.is_inlier(observation))
      log_ratios.push_back(std::log(projected.disparity / disparity));
  }
  if (log_ratios.size() < min_depth_ratio_count) return {};
  const float median = compute_median(log_ratios);
  for (float& value : log_ratios) value = abs(value - median);
  if (compute_median(log_ratios) > max_depth_ratio_deviation) return {};
  return graph.second_from_first ? 1 : std::exp(median);
}

VerifiedLoop make_loop(const Keyframe& reference, const PoseEstimate& estimate, double scale) {
  return {estimate.edges.front().host,
          ScaledPose{.scale = scale} *
              ScaledPose::from_pose(estimate.camera_from_world * reference.camera_from_world.inverse()),
          estimate.inlier_count};
}

}  // namespace

std::optional<PoseEstimate> verify_pose(const PyramidBuilder& builder, KeyframeGraph& graph, int keyframe_index,
                                        const TargetFrame& frame, const Pose& frame_from_keyframe) {
  PoseEstimate estimate = estimate_coarse_pose(builder, graph, frame, keyframe_index,
                                               frame_from_keyframe * graph.keyframes[keyframe_index].camera_from_world);
  if (estimate.inlier_count < min_loop_inlier_count || estimate.get_inlier_fraction() < min_loop_inlier_fraction)
    return {};
  return estimate;
}

bool covers_view(const KeyframeGraph& graph, const PoseEstimate& estimate) {
  struct Cell {
    int visible_count = 0, inlier_count = 0;
  };
  std::array<Cell, coverage_grid_side * coverage_grid_side> cells;
  const Vec2f size{static_cast<float>(graph.camera.width), static_cast<float>(graph.camera.height)};
  const auto get_cell = [&](Vec2f position) -> Cell& {
    const auto to_index = [](float fraction) {
      return static_cast<int>(clamp(coverage_grid_side * fraction, 0, coverage_grid_side - 1));
    };
    return cells.at(to_index(position.y / size.y) * coverage_grid_side + to_index(position.x / size.x));
  };
  const Edge& edge = estimate.edges.front();
  const Keyframe& host = graph.keyframes[edge.host];
  const PatchReprojector reprojector(graph.camera, estimate.camera_from_world * host.camera_from_world.inverse());
  for (const Patch& patch : std::span(host.patches).first(min(host.corner_count, max_coarse_patch_count))) {
    const Vec2f position = reprojector.project(patch).position;
    if (patch.inlier_score > 0 && min(position.x, position.y) > 0 && position.x < size.x && position.y < size.y)
      ++get_cell(patch.position).visible_count;
  }
  for (const PatchObservation& observation : edge.observations) {
    const Patch& patch = host.patches[observation.patch_index];
    if (reprojector.compute_error_px(patch, observation) < max_inlier_error_px) ++get_cell(patch.position).inlier_count;
  }
  int visible_cell_count = 0, covered_cell_count = 0;
  for (const Cell& cell : cells) {
    if (cell.visible_count < min_cell_patch_count) continue;
    ++visible_cell_count;
    covered_cell_count += cell.inlier_count >= min_cell_inlier_fraction * cell.visible_count ? 1 : 0;
  }
  return covered_cell_count >= min_covered_cell_fraction * visible_cell_count;
}

std::optional<VerifiedLoop> verify_predicted_loop(const PyramidBuilder& builder, KeyframeGraph& graph,
                                                  int reference_index, const ScaledPose& last_from_reference) {
  const std::optional<PoseEstimate> estimate =
      verify_pose(builder, graph, reference_index, make_target(graph, graph.get_last_keyframe_index()),
                  last_from_reference.to_pose());
  if (!estimate) return {};
  return make_loop(graph.keyframes[reference_index], *estimate,
                   measure_scale(graph, graph, *estimate).value_or(last_from_reference.scale));
}

std::optional<VerifiedLoop> verify_recognized_loop(const PyramidBuilder& builder, KeyframeGraph& graph,
                                                   const RecognizedPlace& place) {
  const int last_index = graph.get_last_keyframe_index();
  const std::optional<PoseEstimate> forward = verify_pose(builder, *place.graph, place.keyframe_index,
                                                          make_target(graph, last_index), place.camera_from_keyframe);
  if (!forward || !covers_view(*place.graph, *forward)) return {};
  const std::optional<double> scale = measure_scale(graph, *place.graph, *forward);
  if (!scale) return {};
  const VerifiedLoop loop = make_loop(place.get_keyframe(), *forward, *scale);
  const std::optional<PoseEstimate> backward =
      verify_pose(builder, graph, last_index, make_target(*place.graph, place.keyframe_index),
                  loop.last_from_reference.inverse().to_pose());
  if (!backward ||
      min(compute_flow(*place.graph, place.get_keyframe(), forward->camera_from_world).overlap,
          compute_flow(graph, graph.keyframes.back(), backward->camera_from_world).overlap) < min_recognized_overlap)
    return {};
  return loop;
}

const RecognizedPlace* select_unambiguous_place(std::span<const RecognizedPlace> places,
                                                const std::function<bool(const RecognizedPlace&)>& verify) {
  const auto best = std::ranges::find_if(places, verify);
  if (best == places.end()) return nullptr;
  const auto is_conflicting = [&](const RecognizedPlace& other) {
    return other.graph == best->graph &&
           compute_pose_distance(other.get_camera_from_world() * best->get_camera_from_world().inverse(),
                                 best->get_keyframe().median_disparity) > min_conflict_pose_distance &&
           verify(other);
  };
  return std::any_of(best + 1, places.end(), is_conflicting) ? nullptr : &*best;
}

}  // namespace rayknit::video
