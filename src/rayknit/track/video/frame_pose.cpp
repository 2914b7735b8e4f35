#include "rayknit/track/video/frame_pose.h"

#include <span>

#include "rayknit/track/video/adjustment.h"
#include "rayknit/track/video/matcher.h"

namespace rayknit::video {
namespace {

/// Random matches stay below both limits.
constexpr int min_pose_inlier_count = 15;
constexpr float min_pose_inlier_fraction = 0.12f;
/// No further initial pose is tried after a coarse estimate with this inlier fraction.
constexpr float sufficient_inlier_fraction = 0.4f;
constexpr int max_fine_host_count = 3;

// The coarse search is skipped if the estimate from the predicted pose passes both of these tests.
/// A larger error of the prediction may have caused false matches.
constexpr float max_prediction_error_px = 4;
/// The inlier fraction, relative to that of the previous frame.
constexpr float min_relative_inlier_fraction = 0.85f;
/// The image motion between the predicted pose and its rotations, as a fraction of the image width.
constexpr double search_offset_fraction = 0.12;

PoseEstimate estimate_pose(const PyramidBuilder& builder, KeyframeGraph& graph, const TargetFrame& frame,
                           std::span<const int> host_indices, const Pose& initial_pose, SearchRange range,
                           int max_patch_count, std::initializer_list<AdjustmentPass> passes) {
  PatchMatcher matcher(builder, graph, frame.angular_velocity, frame.zoom);
  for (const int host_index : host_indices) {
    const Keyframe& host = graph.keyframes[host_index];
    matcher.add_edge({host_index, no_keyframe}, frame.pyramid, initial_pose * host.camera_from_world.inverse(), range,
                     min(host.corner_count, max_patch_count),
                     [](const Patch& patch) { return patch.inlier_score >= 0; });
  }
  PatchMatcher::Result matches = std::move(matcher).match_patches();
  PoseEstimate estimate{
      .camera_from_world = initial_pose, .edges = std::move(matches.edges), .visible_count = matches.visible_count};
  GraphAdjustment adjustment(builder.get_context(), graph, host_indices.front());
  adjustment.add_frame(estimate.camera_from_world, estimate.edges);
  adjustment.solve(passes);
  estimate.zoom = frame.zoom.value_or(graph.frames.back().zoom);
  count_inliers(graph, estimate);
  return estimate;
}

}  // namespace

void count_inliers(const KeyframeGraph& graph, PoseEstimate& estimate) {
  estimate.inlier_count = 0;
  for (const Edge& edge : estimate.edges) {
    const Keyframe& host = graph.keyframes[edge.host];
    const PatchReprojector reprojector(graph.camera, estimate.camera_from_world * host.camera_from_world.inverse());
    for (const PatchObservation& observation : edge.observations) {
      if (reprojector.compute_error_px(host.patches[observation.patch_index], observation) < max_inlier_error_px)
        ++estimate.inlier_count;
    }
  }
}

bool PoseEstimate::is_valid() const {
  return inlier_count >= min_pose_inlier_count && get_inlier_fraction() >= min_pose_inlier_fraction;
}

PoseEstimate estimate_coarse_pose(const PyramidBuilder& builder, KeyframeGraph& graph, const TargetFrame& frame,
                                  int host_index, const Pose& initial_pose) {
  return estimate_pose(builder, graph, frame, {&host_index, 1}, initial_pose,
                       {.coarsest_level = max_level_count, .finest_level = 1}, max_coarse_patch_count,
                       {{Loss::huber, 2, 3}, {Loss::cauchy, 2, 3}});
}

PoseEstimate track_frame(const PyramidBuilder& builder, KeyframeGraph& graph, const TargetFrame& frame,
                         int keyframe_index, const Pose& predicted_pose, const Pose& previous_pose,
                         float previous_inlier_fraction) {
  std::vector<int> host_indices = {keyframe_index};
  if (graph.has_depth) host_indices.append_range(graph.list_ancestors(keyframe_index, max_fine_host_count - 1));
  const auto estimate_fine_pose = [&](const Pose& initial_pose, int coarsest_level) {
    return estimate_pose(builder, graph, frame, host_indices, initial_pose, {.coarsest_level = coarsest_level},
                         std::numeric_limits<int>::max(), {{Loss::cauchy, 2, 4}});
  };
  if (graph.has_depth && previous_inlier_fraction >= sufficient_inlier_fraction) {
    PoseEstimate fine = estimate_fine_pose(predicted_pose, 2);
    const PatchReprojector correction(graph.camera, fine.camera_from_world * predicted_pose.inverse());
    const Patch center{.position = {static_cast<float>(graph.camera.cx), static_cast<float>(graph.camera.cy)},
                       .disparity = graph.keyframes[keyframe_index].median_disparity};
    if (fine.get_inlier_fraction() >= min_relative_inlier_fraction * previous_inlier_fraction && fine.is_valid() &&
        compute_distance(correction.project(center).position, center.position) < max_prediction_error_px)
      return fine;
  }

  const double angle = search_offset_fraction * graph.camera.width / graph.camera.fx;
  const auto rotate_prediction = [&](double x, double y) {
    return Pose{Rotation::from_vector({angle * x, angle * y, 0})} * predicted_pose;
  };
  PoseEstimate best{predicted_pose};
  for (const Pose& initial_pose : {predicted_pose, previous_pose, rotate_prediction(0, 1), rotate_prediction(0, -1),
                                   rotate_prediction(1, 0), rotate_prediction(-1, 0)}) {
    PoseEstimate coarse = estimate_coarse_pose(builder, graph, frame, keyframe_index, initial_pose);
    if (coarse.inlier_count > best.inlier_count) best = std::move(coarse);
    if (best.is_valid() && best.get_inlier_fraction() >= sufficient_inlier_fraction) break;
  }
  // Without depths, parallax adds to the error of the projections, so alignment starts at a coarser level.
  return estimate_fine_pose(best.camera_from_world, graph.has_depth ? 1 : 3);
}

}  // namespace rayknit::video
