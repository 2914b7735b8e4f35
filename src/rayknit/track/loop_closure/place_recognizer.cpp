#include "rayknit/track/loop_closure/place_recognizer.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <optional>
#include <ranges>
#include <utility>

#include "rayknit/estimation/batched_ransac.h"
#include "rayknit/estimation/match_voting.h"
#include "rayknit/estimation/problems/absolute_pose.h"
#include "rayknit/features/match_batch.h"
#include "rayknit/retrieval/image_index.h"

namespace rayknit::loop_closure {
namespace {

constexpr int place_feature_count = 500;
/// A larger image is reduced by an integer factor.
constexpr double max_detection_pixel_count = 2e5;
/// A keyframe with a lower retrieval score has too few similar features to pass verification.
constexpr float min_similarity_score = 1;
/// See PlaceQuery::min_score_ratio.
constexpr int background_rank = 8;
/// Three of the inliers determine the pose, and random matches rarely add more than three.
constexpr int min_place_inlier_count = 10;
constexpr int max_place_trial_count = 512;
/// The number of keyframes that each add_keyframe() adds to an index that is being rebuilt.
constexpr std::size_t reindexing_batch_size = 16;

/// The matches of one candidate that have a depth, as input to RANSAC.
struct CandidatePoints {
  int keyframe_index;
  std::vector<FeatureMatch> matches = {};
  std::vector<estimation::Correspondence> correspondences = {};
};

/// Keeps the matches that agree on the change of orientation and scale.
std::vector<FeatureMatch> select_coherent_matches(const ImageFeatures& first, const ImageFeatures& second,
                                                  std::span<const FeatureMatch> matches) {
  std::vector<std::int32_t> indices(matches.size());
  std::iota(indices.begin(), indices.end(), 0);
  indices.resize(estimation::rank_by_similarity_votes(first.keypoints, second.keypoints, matches, indices));
  std::vector<FeatureMatch> coherent;
  for (const std::int32_t i : indices) coherent.push_back(matches[i]);
  return coherent;
}

}  // namespace

/// A vocabulary, and the index of the first keyframes.
struct KeyframeIndex {
  retrieval::Vocabulary vocabulary;
  retrieval::ImageIndex index{vocabulary};
  std::size_t training_count;

  KeyframeIndex(const Context& context, std::span<const ImageFeatures> keyframes)
      : vocabulary(context, keyframes), training_count(keyframes.size()) {}

  /// Returns whether all of `keyframes` are indexed.
  bool index_next_batch(const Context& context, std::span<const ImageFeatures> keyframes) {
    const std::span remaining = keyframes.subspan(index.get_image_count());
    std::vector<retrieval::ImageWords> words;
    for (const ImageFeatures& keyframe : remaining.first(min(remaining.size(), reindexing_batch_size)))
      words.push_back(vocabulary.quantize_image(keyframe));
    index.add_images(context.threads(), words);
    return remaining.size() <= reindexing_batch_size;
  }
};

struct PlaceRecognizer::State {
  const Context& context;
  std::optional<features::Extractor> extractor = {};
  int extractor_image_size = 0;
  std::vector<ImageFeatures> keyframes = {};
  /// `next_index` replaces `index` once it is complete.
  std::unique_ptr<KeyframeIndex> index = {}, next_index = {};

  [[nodiscard]] std::vector<int> retrieve_keyframes(const ImageFeatures& query_features,
                                                    const PlaceQuery& query) const {
    std::vector<int> candidates = query.extra_candidates;
    if (!index || query.max_candidate_count == 0) return candidates;
    const auto is_eligible = [&](int i) {
      return !keyframes[i].descriptors.empty() && !std::ranges::contains(query.extra_candidates, i) &&
             (!query.is_eligible || query.is_eligible(i));
    };
    const retrieval::ImageWords words = index->vocabulary.quantize_image(query_features);
    const std::vector<retrieval::SimilarImage> ranking =
        index->index.find_similar_images(words, max(query.max_candidate_count, background_rank), is_eligible);
    const float background_score = std::ssize(ranking) < background_rank ? 0 : ranking[background_rank - 1].score;
    for (const retrieval::SimilarImage& similar : ranking | std::views::take(query.max_candidate_count)) {
      if (similar.score >= max(min_similarity_score, query.min_score_ratio * background_score))
        candidates.push_back(similar.image_index);
    }
    return candidates;
  }

  /// Returns the coherent matches of each of `firsts` with `second`.
  std::vector<std::vector<FeatureMatch>> match_images(std::span<const ImageFeatures* const> firsts,
                                                      const ImageFeatures& second) const {
    std::vector<std::vector<FeatureMatch>> matches = features::match_to_image(context, firsts, second);
    for (std::size_t i = 0; i < firsts.size(); ++i)
      matches[i] = select_coherent_matches(*firsts[i], second, matches[i]);
    return matches;
  }

  [[nodiscard]] CandidatePoints collect_points(int keyframe_index, std::span<const FeatureMatch> matches,
                                               const ImageFeatures& query_features, const PlaceQuery& query) const {
    CandidatePoints points{keyframe_index};
    const KeyframeGeometry geometry = query.get_geometry(keyframe_index);
    for (const FeatureMatch& match : matches) {
      const FeatureKeypoint& source = keyframes[keyframe_index].keypoints[match.first];
      const FeatureKeypoint& target = query_features.keypoints[match.second];
      const double depth = geometry.depths.at(match.first);
      if (!(depth > 0 && std::isfinite(depth))) continue;
      points.matches.push_back(match);
      points.correspondences.push_back({cast<float>(normalized(query.camera.ray({target.x, target.y}))),
                                        cast<float>(depth * geometry.camera.ray({source.x, source.y}))});
    }
    return points;
  }
};

PlaceRecognizer::PlaceRecognizer(const Context& context) : state_(std::make_unique<State>(context)) {}
PlaceRecognizer::PlaceRecognizer(PlaceRecognizer&&) noexcept = default;
PlaceRecognizer& PlaceRecognizer::operator=(PlaceRecognizer&&) noexcept = default;
PlaceRecognizer::~PlaceRecognizer() = default;

ImageFeatures PlaceRecognizer::extract_features(const features::PhotoView& image) {
  constexpr int min_image_size = 64;
  const int reduction =
      max(static_cast<int>(std::ceil(sqrt(1. * image.width * image.height / max_detection_pixel_count))), 1);
  const int image_size = max((max(image.width, image.height) + reduction - 1) / reduction, min_image_size);
  if (std::exchange(state_->extractor_image_size, image_size) != image_size) {
    state_->extractor.emplace(state_->context, features::ExtractionOptions{.max_features = place_feature_count,
                                                                           .max_image_size = image_size,
                                                                           .allows_upsampling = false});
  }
  return std::move(state_->extractor->extract_features({&image, 1}).front());
}

int PlaceRecognizer::add_keyframe(ImageFeatures keyframe_features) {
  State& state = *state_;
  state.keyframes.push_back(std::move(keyframe_features));
  if (!state.next_index && (!state.index || state.keyframes.size() >= 2 * state.index->training_count))
    state.next_index = std::make_unique<KeyframeIndex>(state.context, state.keyframes);
  if (state.next_index && state.next_index->index_next_batch(state.context, state.keyframes)) {
    state.index = std::move(state.next_index);
  } else {
    state.index->index_next_batch(state.context, state.keyframes);
  }
  return get_keyframe_count() - 1;
}

void PlaceRecognizer::release_keyframe(int keyframe_index) { state_->keyframes.at(keyframe_index) = {}; }
int PlaceRecognizer::get_keyframe_count() const { return static_cast<int>(state_->keyframes.size()); }
const ImageFeatures& PlaceRecognizer::get_features(int keyframe_index) const {
  return state_->keyframes.at(keyframe_index);
}

std::vector<PlaceCandidate> PlaceRecognizer::find_candidates(const ImageFeatures& query_features,
                                                             const PlaceQuery& query) {
  using Problem = estimation::AbsolutePoseProblem;
  if (std::ssize(query_features.descriptors) < min_place_inlier_count) return {};
  const std::vector<int> keyframe_indices = state_->retrieve_keyframes(query_features, query);
  std::vector<const ImageFeatures*> images;
  for (const int i : keyframe_indices) images.push_back(&get_features(i));
  const std::vector<std::vector<FeatureMatch>> matches = state_->match_images(images, query_features);
  std::vector<CandidatePoints> points;
  for (std::size_t i = 0; i < matches.size(); ++i) {
    if (std::ssize(matches[i]) >= min_place_inlier_count)
      points.push_back(state_->collect_points(keyframe_indices[i], matches[i], query_features, query));
  }
  std::vector<estimation::RansacTask<Problem>> tasks;
  for (const CandidatePoints& candidate : points) {
    tasks.push_back({.correspondences = candidate.correspondences,
                     .max_error = static_cast<float>(query.max_error),
                     .min_inlier_count = min_place_inlier_count,
                     .max_trial_count = max_place_trial_count});
  }
  const auto results = estimation::run_ransac_batch<Problem>(state_->context, tasks);
  std::vector<PlaceCandidate> candidates;
  for (std::size_t i = 0; i < results.size(); ++i) {
    const auto& model = results[i].model;
    if (!model || std::ssize(results[i].inliers) < min_place_inlier_count) continue;
    PlaceCandidate& candidate = candidates.emplace_back(
        points[i].keyframe_index,
        Pose{Rotation::from_matrix(cast<double>(model->rotation)), cast<double>(model->translation)});
    for (const std::int32_t inlier : results[i].inliers) candidate.inliers.push_back(points[i].matches[inlier]);
  }
  std::ranges::stable_sort(candidates, std::greater{}, [](const PlaceCandidate& c) { return c.inliers.size(); });
  return candidates;
}

std::vector<FeatureMatch> PlaceRecognizer::match_features(const ImageFeatures& first, const ImageFeatures& second) {
  return std::move(state_->match_images(std::array{&first}, second).front());
}

}  // namespace rayknit::loop_closure
