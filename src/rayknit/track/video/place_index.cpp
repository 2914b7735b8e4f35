#include "rayknit/track/video/place_index.h"

#include <algorithm>
#include <utility>

#include "rayknit/track/video/disparity_lookup.h"

namespace rayknit::video {
namespace {

/// Features are detected at level 1 if level 0 has more pixels.
constexpr std::size_t max_place_pixel_count = 160'000;
constexpr int max_place_candidate_count = 4;
constexpr float min_place_score_ratio = 2;
/// In radians. It covers the parallax of a feature whose depth is that of a neighbor.
constexpr double max_place_error = 0.02;

}  // namespace

PlaceIndex::PlaceIndex(const PyramidBuilder& builder, std::list<KeyframeGraph>& graphs)
    : builder_(builder), graphs_(graphs), recognizer_(builder.get_context()) {}

ImageFeatures PlaceIndex::extract_features(const Pyramid& pyramid) {
  const int level_index = builder_.get_camera().pixels() > max_place_pixel_count ? 1 : 0;
  const Level& level = builder_.get_levels()[level_index];
  photo_.reshape(level.width, level.height);
  texels_.resize(photo_.pixels());
  pyramid.texels.download(texels_, level.offset);
  std::ranges::transform(texels_, photo_.values.begin(),
                         [](unsigned texel) { return rgba(texel >> 8, texel >> 8, texel >> 8); });
  const ImageFeatures detected = recognizer_.extract_features(features::to_photo_view(photo_));
  const auto scale = static_cast<float>(1 << level_index);
  ImageFeatures features{builder_.get_camera().width, builder_.get_camera().height, scale * detected.reduction, {}, {}};
  features.descriptors.reserve(detected.descriptors.size());
  for (std::size_t i = 0; i < detected.keypoints.size(); ++i) {
    const FeatureKeypoint& keypoint = detected.keypoints[i];
    if (pyramid.is_masked({scale * keypoint.x, scale * keypoint.y})) continue;
    features.keypoints.push_back(
        {scale * keypoint.x, scale * keypoint.y, scale * keypoint.scale, keypoint.orientation});
    features.descriptors.push_back(detected.descriptors[i]);
  }
  return features;
}

void PlaceIndex::add_place(KeyframeGraph& graph, int keyframe_index, ImageFeatures features) {
  graph.keyframes[keyframe_index].place_index = recognizer_.add_keyframe(std::move(features));
  input_indices_.push_back(graph.get_input_index(keyframe_index));
}

void PlaceIndex::remove_pruned_places(KeyframeGraph& graph) {
  for (Keyframe& keyframe : graph.keyframes) {
    if (keyframe.place_index != no_place && keyframe.pyramid.empty())
      recognizer_.release_keyframe(std::exchange(keyframe.place_index, no_place));
  }
}

RecognizedPlace PlaceIndex::locate_place(int place_index) const {
  for (KeyframeGraph& graph : graphs_) {
    const int keyframe_index = graph.find_keyframe(input_indices_[place_index]);
    if (keyframe_index != no_keyframe) return {&graph, keyframe_index, {}};
  }
  std::unreachable();
}

loop_closure::KeyframeGeometry PlaceIndex::compute_geometry(int place_index) const {
  // This bounds the depths in units of the median, which keeps P3P well conditioned.
  constexpr float max_relative_depth = 100;
  const RecognizedPlace place = locate_place(place_index);
  const DisparityLookup lookup(*place.graph, place.keyframe_index);
  const float min_disparity = place.get_keyframe().median_disparity / max_relative_depth;
  loop_closure::KeyframeGeometry geometry{place.graph->camera};
  for (const FeatureKeypoint& keypoint : recognizer_.get_features(place_index).keypoints) {
    const float disparity = lookup.find_nearest({keypoint.x - 0.5f, keypoint.y - 0.5f});
    geometry.depths.push_back(disparity > 0 ? 1 / max(disparity, min_disparity) : 0);
  }
  return geometry;
}

std::vector<RecognizedPlace> PlaceIndex::find_any_places(const ImageFeatures& features, const Pinhole& camera,
                                                         int extra_place_index) {
  return find_places(features, {.camera = camera, .extra_candidates = {extra_place_index}});
}

std::vector<RecognizedPlace> PlaceIndex::find_distinctive_places(const ImageFeatures& features, const Pinhole& camera,
                                                                 const std::function<bool(std::size_t)>& is_eligible) {
  return find_places(features, {.camera = camera,
                                .is_eligible = [&](int i) { return is_eligible(input_indices_[i]); },
                                .min_score_ratio = min_place_score_ratio});
}

std::vector<RecognizedPlace> PlaceIndex::find_places(const ImageFeatures& features, loop_closure::PlaceQuery query) {
  query.get_geometry = [&](int i) { return compute_geometry(i); };
  query.max_candidate_count = max_place_candidate_count;
  query.max_error = max_place_error;
  std::vector<RecognizedPlace> places;
  for (const loop_closure::PlaceCandidate& candidate : recognizer_.find_candidates(features, query)) {
    places.push_back(locate_place(candidate.keyframe_index));
    places.back().camera_from_keyframe = candidate.query_from_keyframe;
  }
  return places;
}

}  // namespace rayknit::video
