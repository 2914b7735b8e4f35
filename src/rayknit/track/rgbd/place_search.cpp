#include "rayknit/track/rgbd/place_search.h"

#include <algorithm>

#include "rayknit/track/rgbd/icp.h"
#include "rayknit/track/rgbd/verification.h"

namespace rayknit::rgbd {
namespace {

/// A frame with fewer features rarely has enough matches.
constexpr std::size_t min_feature_count = 50;
/// The inlier threshold of features in radians. It covers the depth error of a view's coarse pixels.
constexpr double max_feature_error = 0.015;
/// Features support a dense alignment if it ends within this compute_motion_angle() of their pose.
constexpr double max_refinement_angle = 0.15;
constexpr std::size_t max_thumbnail_candidate_count = 3;

}  // namespace

PlaceDescriptor PlaceSearch::describe_frame(const Thumbnail& thumbnail, const Rgba* base_colours) {
  if (base_colours == nullptr) return {thumbnail};
  const Pinhole& camera = frame_.get_base_camera();
  return {thumbnail, recognizer_.extract_features({base_colours, camera.width, camera.height, true})};
}

void PlaceSearch::add_keyframe(int keyframe, PlaceDescriptor descriptor) {
  recognizer_.add_keyframe(std::move(descriptor.features));
  keyframes_.push_back(keyframe);
  thumbnails_.push_back(descriptor.thumbnail);
  // Features cannot be verified without a view, so they follow the views' memory budget.
  while (graph_.keyframes[keyframes_[released_count_]].view.empty()) recognizer_.release_keyframe(released_count_++);
}

bool PlaceSearch::is_eligible(int entry, const PlaceSearchOptions& options) const {
  return !graph_.keyframes[keyframes_[entry]].view.empty() &&
         (!options.is_eligible || options.is_eligible(keyframes_[entry]));
}

loop_closure::KeyframeGeometry PlaceSearch::get_geometry(int entry) const {
  const std::vector<float> depths = graph_.keyframes[keyframes_[entry]].view.download_depths();
  const Pinhole& camera = aligner_.get_camera();
  const int level = frame_.get_view_level();
  loop_closure::KeyframeGeometry geometry{.camera = frame_.get_base_camera()};
  for (const FeatureKeypoint& keypoint : recognizer_.get_features(entry).keypoints) {
    const int x = static_cast<int>(keypoint.x) >> level, y = static_cast<int>(keypoint.y) >> level;
    const bool is_inside = x >= 0 && y >= 0 && x < camera.width && y < camera.height;
    geometry.depths.push_back(is_inside ? depths[y * camera.width + x] : 0);
  }
  return geometry;
}

std::vector<PlaceMatch> PlaceSearch::match_by_features(const ImageFeatures& query, const PlaceSearchOptions& options) {
  if (query.keypoints.empty()) return {};
  loop_closure::PlaceQuery place_query{.camera = frame_.get_base_camera(),
                                       .is_eligible = [&](int entry) { return is_eligible(entry, options); },
                                       .get_geometry = [&](int entry) { return get_geometry(entry); },
                                       .max_error = max_feature_error};
  if (options.extra_keyframe) {
    place_query.extra_candidates.push_back(
        static_cast<int>(std::ranges::lower_bound(keyframes_, *options.extra_keyframe) - keyframes_.begin()));
  }
  const std::vector<loop_closure::PlaceCandidate> candidates = recognizer_.find_candidates(query, place_query);
  std::vector<PosedPair> pairs;
  for (const loop_closure::PlaceCandidate& candidate : candidates) {
    pairs.push_back({view_.get_planes(), graph_.keyframes[keyframes_[candidate.keyframe_index]].view.get_planes(),
                     candidate.query_from_keyframe.inverse()});
  }
  const std::vector<PairLinearization> alignments = aligner_.align(pairs);
  std::vector<PlaceMatch> matches;
  for (std::size_t i = 0; i < pairs.size(); ++i) {
    const int keyframe = keyframes_[candidates[i].keyframe_index];
    pairs[i].target_from_source = alignments[i].compute_next_pose();
    const Pose refinement = candidates[i].query_from_keyframe * pairs[i].target_from_source;
    const bool is_supported =
        compute_motion_angle(refinement, graph_.keyframes[keyframe].median_depth_m) <= max_refinement_angle;
    const int feature_count = is_supported ? static_cast<int>(candidates[i].inliers.size()) : 0;
    if (const auto confirmed = confirm_pose(aligner_, pairs[i], feature_count))
      matches.push_back({keyframe, *confirmed});
  }
  return matches;
}

std::vector<PlaceMatch> PlaceSearch::match_by_thumbnail(const Thumbnail& query,
                                                        const PlaceSearchOptions& options) const {
  std::vector<std::pair<double, int>> ranking;
  for (int entry = 0; entry < std::ssize(keyframes_); ++entry) {
    if (is_eligible(entry, options))
      ranking.emplace_back(thumbnails_[entry].compute_distance(query), keyframes_[entry]);
  }
  const std::size_t count = min(ranking.size(), max_thumbnail_candidate_count);
  std::ranges::partial_sort(ranking, ranking.begin() + static_cast<std::ptrdiff_t>(count));
  std::vector<PlaceMatch> matches;
  for (const auto& [distance, keyframe] : std::span(ranking).first(count)) {
    const ViewPlanes planes = graph_.keyframes[keyframe].view.get_planes();
    const IcpResult coarse = align_frame(
        context_, frame_,
        {.geometry = planes.geometry, .camera = aligner_.get_camera(), .finest_level = frame_.get_view_level()}, {});
    if (compute_inlier_ratio(coarse) < min_tracking_inlier_ratio) continue;
    PosedPair pair{view_.get_planes(), planes, coarse.model_from_frame};
    pair.target_from_source = aligner_.align({&pair, 1}).front().compute_next_pose();
    if (const auto confirmed = confirm_pose(aligner_, pair)) matches.push_back({keyframe, *confirmed});
  }
  std::ranges::stable_sort(matches, std::greater(),
                           [](const PlaceMatch& match) { return match.linearization.agreement.get_inlier_count(); });
  return matches;
}

std::vector<PlaceMatch> PlaceSearch::find_matches(const PlaceDescriptor& query, const PlaceSearchOptions& options) {
  std::vector<PlaceMatch> matches = match_by_features(query.features, options);
  if (matches.empty() && (options.is_exhaustive || query.features.keypoints.size() < min_feature_count))
    return match_by_thumbnail(query.thumbnail, options);
  return matches;
}

}  // namespace rayknit::rgbd
