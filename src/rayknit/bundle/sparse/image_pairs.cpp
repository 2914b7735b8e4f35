#include "rayknit/bundle/sparse/image_pairs.h"

#include <utility>

namespace rayknit::sparse {
namespace {

/// Float sums remain accurate over a run of this length.
constexpr int max_pair_run_length = 1024;

/// Calls body(j) for each observation j of the same point that follows observation i in (image, index) order.
void for_each_paired_observation(std::span<const BundleObservation> observations, std::size_t i, auto body) {
  const BundleObservation& reference = observations[i];
  for (std::size_t j = i; j > 0 && observations[j - 1].point == reference.point; --j) {
    if (observations[j - 1].image > reference.image) body(j - 1);
  }
  for (std::size_t j = i + 1; j < observations.size() && observations[j].point == reference.point; ++j) {
    if (observations[j].image >= reference.image) body(j);
  }
}

/// The range of observation pairs that belongs to each image pair.
struct PairCounts {
  PairCounts(const Threads& threads, std::span<const BundleObservation> observations, int image_count);

  std::vector<std::vector<std::int32_t>> image_observations;
  /// For each image, the images that it is paired with and the index of the first observation pair of each.
  std::vector<std::vector<std::pair<int, int>>> paired_images;
  std::vector<PairRun> runs;
  int pair_count = 0;
};

PairCounts::PairCounts(const Threads& threads, std::span<const BundleObservation> observations, int image_count)
    : image_observations(image_count), paired_images(image_count) {
  for (std::size_t i = 0; i < observations.size(); ++i)
    image_observations[observations[i].image].push_back(static_cast<int>(i));

  threads.for_each(image_count, [&](int image) {
    std::vector<int> counts(image_count);
    for (const std::int32_t i : image_observations[image]) {
      for_each_paired_observation(observations, i, [&](std::size_t j) { ++counts[observations[j].image]; });
    }
    for (int other = image; other < image_count; ++other) {
      if (counts[other] > 0) paired_images[image].emplace_back(other, counts[other]);
    }
  });

  for (int image = 0; image < image_count; ++image) {
    for (auto& [other, count_then_start] : paired_images[image]) {
      const int start = std::exchange(pair_count, pair_count + count_then_start);
      for (int begin = start; begin < pair_count; begin += max_pair_run_length) {
        runs.push_back({{image, other}, begin, min(begin + max_pair_run_length, pair_count)});
      }
      count_then_start = start;
    }
  }
}

}  // namespace

double ImagePairs::count_pairs(std::span<const BundleObservation> observations) {
  std::size_t pairs = 0;
  for (std::size_t i = 1, previous_count = 0; i < observations.size(); ++i) {
    previous_count = observations[i].point == observations[i - 1].point ? previous_count + 1 : 0;
    pairs += previous_count;
  }
  return static_cast<double>(pairs);
}

std::vector<PairRun> ImagePairs::compute_runs(const Threads& threads, std::span<const BundleObservation> observations,
                                              int image_count) {
  return PairCounts(threads, observations, image_count).runs;
}

ImagePairs::ImagePairs(const Threads& threads, std::span<const BundleObservation> observations,
                       std::span<const std::int32_t> observation_slots, int image_count) {
  PairCounts pair_counts(threads, observations, image_count);
  runs = std::move(pair_counts.runs);
  points = slots[0] = slots[1] = std::vector<std::int32_t>(pair_counts.pair_count + max_lane_count);
  threads.for_each(image_count, [&](int image) {
    std::vector<int> next(image_count);
    for (const auto& [other, start] : pair_counts.paired_images[image]) next[other] = start;
    for (const std::int32_t i : pair_counts.image_observations[image]) {
      for_each_paired_observation(observations, i, [&](std::size_t j) {
        const int pair_index = next[observations[j].image]++;
        points[pair_index] = static_cast<std::int32_t>(observations[i].point);
        slots[0][pair_index] = observation_slots[i];
        slots[1][pair_index] = observation_slots[j];
      });
    }
  });
}

}  // namespace rayknit::sparse
