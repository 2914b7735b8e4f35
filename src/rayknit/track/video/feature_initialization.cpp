#include "rayknit/track/video/feature_initialization.h"

#include "rayknit/core/statistics.h"
#include "rayknit/estimation/relative_pose.h"
#include "rayknit/estimation/triangulation.h"
#include "rayknit/track/video/disparity_lookup.h"
#include "rayknit/track/video/matcher.h"

namespace rayknit::video {
namespace {

constexpr std::size_t min_feature_inlier_count = 20;
/// In pixels of the image in which the features were detected.
constexpr double max_epipolar_error_px = 1;
/// A patch's search starts at the disparity of a feature within this fraction of the image size.
constexpr float feature_lookup_radius = 0.15f;

/// Returns the observations of the last keyframe's corners. The lengths are in the unit of `pose`.
PatchMatcher::Result search_corners(const PyramidBuilder& builder, KeyframeGraph& graph, const TargetFrame& frame,
                                    const RelativePose& pose, const BearingPairs& bearings) {
  DisparityLookup lookup(graph.camera, feature_lookup_radius * graph.get_image_size_px());
  std::vector<float> disparities;
  for (const std::uint32_t i : pose.inliers) {
    const auto point = estimation::triangulate_midpoint(pose.second_from_first, bearings.first[i], bearings.second[i]);
    if (!point) continue;
    const Vec2d pixel = graph.camera.project(bearings.first[i]);
    disparities.push_back(static_cast<float>(1 / point->z));
    lookup.add_sample({static_cast<float>(pixel.x), static_cast<float>(pixel.y)}, disparities.back());
  }
  Keyframe& host = graph.keyframes.back();
  const std::vector<Patch> patches = host.patches;
  for (Patch& patch : host.patches) patch.disparity = lookup.find_nearest(patch.position);
  PatchMatcher matcher(builder, graph, frame.angular_velocity);
  matcher.add_edge({graph.get_last_keyframe_index(), no_keyframe}, frame.pyramid, pose.second_from_first,
                   {.coarsest_level = 1, .max_search_disparity = 2 * compute_quantile(disparities, 0.9)},
                   host.corner_count, [](const Patch& /*patch*/) { return true; });
  host.patches = patches;
  return std::move(matcher).match_patches();
}

}  // namespace

std::optional<PoseEstimate> track_by_features(const PyramidBuilder& builder, KeyframeGraph& graph,
                                              const TargetFrame& frame, const ImageFeatures& keyframe_features,
                                              const ImageFeatures& frame_features,
                                              std::span<const FeatureMatch> matches) {
  if (matches.size() < min_feature_inlier_count) return {};
  const auto to_bearing = [&](const FeatureKeypoint& keypoint) {
    return normalized(graph.camera.ray({keypoint.x, keypoint.y}));
  };
  std::vector<Vec3d> first, second;
  for (const FeatureMatch& match : matches) {
    first.push_back(to_bearing(keyframe_features.keypoints[match.first]));
    second.push_back(to_bearing(frame_features.keypoints[match.second]));
  }
  const std::optional<RelativePose> pose =
      estimate_relative_pose({first, second}, max_epipolar_error_px * frame_features.reduction / graph.camera.fx);
  // In front of a plane, two poses may explain the matches equally.
  if (!pose || pose->alternative || pose->inliers.size() < min_feature_inlier_count) return {};
  const Pose rotated = Pose{pose->second_from_first.rotation} * graph.keyframes.back().camera_from_world;
  if (norm(pose->second_from_first.translation) == 0)
    return track_frame(builder, graph, frame, graph.get_last_keyframe_index(), rotated, rotated, 0);
  PatchMatcher::Result result = search_corners(builder, graph, frame, *pose, {first, second});
  return PoseEstimate{.camera_from_world = rotated,
                      .edges = std::move(result.edges),
                      .visible_count = result.visible_count,
                      .zoom = graph.frames.back().zoom};
}

}  // namespace rayknit::video
