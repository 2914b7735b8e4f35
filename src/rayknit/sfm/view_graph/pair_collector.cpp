#include "rayknit/sfm/view_graph/pair_collector.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "rayknit/core/timer.h"

namespace rayknit::mapping {

PairCollector::PairCollector(const Context& context, std::span<const ImageFeatures> features, const ViewGraph& graph,
                             const ViewGraphOptions& options, ViewGraphSummary& summary)
    : context_(context),
      features_(features),
      graph_(graph),
      options_{options.max_error_px, options.min_inliers},
      summary_(summary),
      marked_cells_(features.size()) {}

std::size_t PairCollector::get_batch_match_count() const {
  // A GPU needs thousands of pairs in a launch. On the CPU, a small batch stays in the cache.
  const std::size_t preferred_count = context_.on_gpu() ? 1 << 22 : context_.threads().count() << 15;
  const std::size_t available_bytes = min(context_.get_remaining_host_memory(), context_.memory()) / 4;
  return std::clamp<std::size_t>(available_bytes / estimation::verification_bytes_per_match, 1 << 13, preferred_count);
}

std::vector<estimation::PairVerification> PairCollector::verify_matches(std::span<const PairMatches> matches) {
  const Timer timer;
  const std::size_t batch_match_count = get_batch_match_count();
  std::vector<estimation::PairVerification> results;
  while (!matches.empty()) {
    std::size_t pair_count = 0;
    for (std::size_t match_count = 0; pair_count < matches.size() && match_count < batch_match_count; ++pair_count)
      match_count += matches[pair_count].matches.size();
    results.append_range(estimation::verify_pairs(context_, features_, graph_, matches.first(pair_count), options_) |
                         std::views::as_rvalue);
    matches = matches.subspan(pair_count);
  }
  summary_.verification_seconds += timer.get_elapsed_seconds();
  return results;
}

void PairCollector::add_results(std::vector<estimation::PairVerification> results) {
  summary_.matched_pair_count += results.size();
  for (estimation::PairVerification& result : results) add_result(result);
}

std::size_t PairCollector::get_cell_index(int image_index, int keypoint_index) const {
  const ImageFeatures& image = features_[image_index];
  const auto to_cell = [](float coordinate, int size) {
    return static_cast<std::size_t>(clamp(coordinate * grid_size / static_cast<float>(size), 0.f, grid_size - 1.f));
  };
  const FeatureKeypoint& keypoint = image.keypoints[keypoint_index];
  return to_cell(keypoint.y, image.height) * grid_size + to_cell(keypoint.x, image.width);
}

void PairCollector::mark_cells(ImagePair pair, std::span<const FeatureMatch> static_matches) {
  summary_.static_match_count += static_matches.size();
  for (const FeatureMatch& match : static_matches) {
    marked_cells_[pair.first].set(get_cell_index(pair.first, match.first));
    marked_cells_[pair.second].set(get_cell_index(pair.second, match.second));
  }
}

void PairCollector::add_result(estimation::PairVerification& result) {
  TwoViewGeometry& geometry = result.geometry;
  if (geometry.configuration == PairConfiguration::degenerate) return;
  if (geometry.configuration == PairConfiguration::watermark) {
    ++summary_.static_pair_count;
    mark_cells(geometry.pair, geometry.inliers);
    return;
  }
  mark_cells(geometry.pair, result.rejected_static_matches);
  (result.is_static ? static_pairs_ : moving_pairs_).push_back(std::move(geometry));
}

std::vector<retrieval::VerifiedPair> PairCollector::list_moving_pairs() const {
  std::vector<retrieval::VerifiedPair> pairs;
  pairs.reserve(moving_pairs_.size());
  for (const TwoViewGeometry& geometry : moving_pairs_)
    pairs.push_back({geometry.pair, static_cast<int>(geometry.inliers.size())});
  return pairs;
}

std::size_t PairCollector::remove_marked_matches(TwoViewGeometry& geometry) const {
  const auto [first, second] = geometry.pair;
  if (marked_cells_[first].none() && marked_cells_[second].none()) return 0;
  const std::size_t removed_count = std::erase_if(geometry.inliers, [&](FeatureMatch match) {
    return estimation::is_static_match(features_[first], features_[second], match, options_) &&
           (is_marked(first, match.first) || is_marked(second, match.second));
  });
  geometry.homography_inlier_count = min(geometry.homography_inlier_count, static_cast<int>(geometry.inliers.size()));
  return removed_count;
}

bool PairCollector::is_same_view(const TwoViewGeometry& geometry) const {
  const auto count_unmarked = [&](int image_index) {
    double count = 0;
    for (int i = 0; i < std::ssize(features_[image_index].keypoints); ++i) count += is_marked(image_index, i) ? 0 : 1;
    return count;
  };
  const double keypoint_count = max(count_unmarked(geometry.pair.first), count_unmarked(geometry.pair.second));
  return geometry.is_duplicate ||
         static_cast<double>(geometry.inliers.size()) >=
             max<double>(estimation::min_same_view_fraction * keypoint_count, options_.min_inliers);
}

std::vector<TwoViewGeometry> PairCollector::finalize_pairs() {
  const Timer timer;
  const std::size_t moving_count = moving_pairs_.size();
  std::vector<TwoViewGeometry> pairs = std::move(moving_pairs_);
  std::ranges::move(static_pairs_, std::back_inserter(pairs));
  std::vector<std::size_t> removed_counts(pairs.size());
  context_.threads().for_each(pairs.size(), [&](std::size_t i) {
    removed_counts[i] = remove_marked_matches(pairs[i]);
    if (i < moving_count || is_same_view(pairs[i])) return;
    removed_counts[i] += pairs[i].inliers.size();
    pairs[i].configuration = PairConfiguration::watermark;
  });
  summary_.static_match_count += std::reduce(removed_counts.begin(), removed_counts.end());
  summary_.static_pair_count += std::erase_if(
      pairs, [](const TwoViewGeometry& geometry) { return geometry.configuration == PairConfiguration::watermark; });
  std::ranges::sort(pairs, {}, &TwoViewGeometry::pair);
  summary_.verified_pair_count = pairs.size();
  for (const TwoViewGeometry& geometry : pairs) {
    summary_.inlier_count += geometry.inliers.size();
    summary_.duplicate_pair_count += geometry.is_duplicate ? 1 : 0;
  }
  summary_.verification_seconds += timer.get_elapsed_seconds();
  return pairs;
}

}  // namespace rayknit::mapping
