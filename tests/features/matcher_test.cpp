#include "rayknit/features/matcher.h"

#include <cmath>
#include <numeric>
#include <optional>
#include <tuple>

#include "rayknit/compute/scalar.h"
#include "rayknit/features/descriptors.h"
#include "support/descriptors.h"
#include "support/devices.h"

namespace rayknit::features {
namespace {

struct ReferenceNeighbor {
  int index;
  double ratio;
};

/// Returns the nearest of `descriptors` if it passes the default tests.
std::optional<ReferenceNeighbor> find_reference_neighbor(const Descriptor& query,
                                                         const std::vector<Descriptor>& descriptors) {
  constexpr double squared_norm = descriptor_norm * descriptor_norm;
  double nearest = 0, second = 0;
  int index = 0;
  for (int i = 0; i < std::ssize(descriptors); ++i) {
    const double product = std::inner_product(query.values, query.values + descriptor_size, descriptors[i].values, 0);
    second = std::max(second, std::min(nearest, product));
    if (product > nearest) std::tie(nearest, index) = std::pair(product, i);
  }
  const double ratio = std::sqrt(std::max(squared_norm - nearest, 1.) / std::max(squared_norm - second, 1.));
  if (ratio >= 0.8 || nearest < squared_norm * std::cos(0.7)) return {};
  return ReferenceNeighbor{index, ratio};
}

std::vector<FeatureMatch> compute_reference_matches(const ImageFeatures& first, const ImageFeatures& second) {
  std::vector<std::tuple<int, int, int>> ranking;
  for (int i = 0; i < std::ssize(first.descriptors); ++i) {
    const auto forward = find_reference_neighbor(first.descriptors[i], second.descriptors);
    if (!forward) continue;
    const auto backward = find_reference_neighbor(second.descriptors[forward->index], first.descriptors);
    if (backward && backward->index == i)
      ranking.emplace_back(static_cast<int>(65536 * square(std::max(forward->ratio, backward->ratio)) + 1e-7), i,
                           forward->index);
  }
  std::ranges::sort(ranking);
  std::vector<FeatureMatch> matches;
  for (const auto& [ratio, i, j] : ranking) matches.emplace_back(i, j);
  return matches;
}

/// Three overlapping images that are large enough to be partitioned into cells.
const std::vector<ImageFeatures>& get_large_images() {
  static const std::vector images{make_landmark_image(0, 1101, 0), make_landmark_image(500, 703, 1),
                                  make_landmark_image(900, 530, 2)};
  return images;
}

using DescriptorMatching = DeviceTest;
RUN_ON(DescriptorMatching, get_all_devices());

TEST_P(DescriptorMatching, SmallImagesGiveTheReferenceMatches) {
  // The noise puts many ratios near the threshold.
  std::vector images{make_landmark_image(0, 117, 0, 0.7), make_landmark_image(40, 83, 1, 0.7),
                     make_landmark_image(50, 1, 2), ImageFeatures{}, make_landmark_image(45, 35, 3)};
  // Neither copy of a repeated descriptor may match.
  images[4].descriptors[7] = images[4].descriptors[30];
  const std::vector<ImagePair> pairs{{0, 1}, {0, 3}, {0, 2}, {0, 4}, {2, 1}, {3, 0}, {4, 1}, {4, 4}};
  const std::vector<PairMatches> results = Matcher(get_context()).match_pairs(images, pairs);
  ASSERT_EQ(results.size(), pairs.size());
  for (std::size_t i = 0; i < pairs.size(); ++i) {
    const PairMatches expected{pairs[i], compute_reference_matches(images[pairs[i].first], images[pairs[i].second])};
    EXPECT_EQ(results[i], expected) << i;
  }
  EXPECT_GT(results[0].matches.size(), 20);
  EXPECT_EQ(results[7].matches.size(), 33);
}

TEST_P(DescriptorMatching, CellsGiveTheTrueMatchesAndTheSameOnEveryDevice) {
  const std::vector<ImagePair> pairs{{0, 1}, {0, 2}, {2, 1}};
  const std::vector<PairMatches> results = Matcher(get_context()).match_pairs(get_large_images(), pairs);
  const auto is_true = [](const FeatureMatch& match) { return match.first == match.second + 500; };
  const auto true_count = std::ranges::count_if(results[0].matches, is_true);
  EXPECT_GT(true_count, 0.97 * 601);
  EXPECT_GT(true_count, 0.97 * static_cast<double>(results[0].matches.size()));
  // Each pair is also matched alone, with another device, thread count and budget.
  const Context cpu({.device = "cpu", .threads = 3, .memory = 1 << 20});
  EXPECT_EQ(results, Matcher(cpu).match_pairs(get_large_images(), pairs));
}

using MatcherState = DeviceTest;
RUN_ON(MatcherState, get_backend_devices());

TEST_P(MatcherState, ExhaustiveSearchFindsEveryTrueMatch) {
  const auto results =
      Matcher(get_context()).match_pairs(get_large_images(), std::array{ImagePair{0, 1}}, {.is_exhaustive = true});
  EXPECT_EQ(
      std::ranges::count_if(results[0].matches, [](FeatureMatch match) { return match.first == match.second + 500; }),
      601);
}

TEST_P(MatcherState, OnlyAPrefixTakesPart) {
  const std::vector images{make_landmark_image(0, 90, 0), make_landmark_image(10, 90, 1)};
  const auto results = Matcher(get_context()).match_pairs(images, std::array{ImagePair{0, 1}}, {.max_features = 50});
  EXPECT_EQ(results[0].matches,
            compute_reference_matches(make_landmark_image(0, 50, 0), make_landmark_image(10, 50, 1)));
}

TEST_P(MatcherState, EvictionDoesNotChangeTheMatches) {
  std::vector<ImageFeatures> images = get_large_images();
  const std::vector<ImagePair> pairs{{0, 1}, {1, 2}, {2, 0}, {0, 1}};
  const Context small = make_context({.memory = 1 << 19});
  Matcher matcher(small);
  EXPECT_EQ(matcher.match_pairs(images, pairs), Matcher(get_context()).match_pairs(images, pairs));
  images[1] = make_landmark_image(0, 703, 4);
  matcher.evict_image(1);
  EXPECT_EQ(matcher.match_pairs(images, pairs), Matcher(get_context()).match_pairs(images, pairs));
}

TEST(DescriptorConversion, ImportInvertsExportAndBoundsTheNorm) {
  std::array<std::uint8_t, descriptor_size> values{};
  for (const Descriptor& descriptor : make_landmark_image(0, 50, 0).descriptors) {
    export_descriptor(descriptor, values);
    EXPECT_NEAR(std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0)), 512, 5);
    EXPECT_EQ(import_descriptor(values), descriptor);
  }
  for (const int count : {0, 1, 4, 127, 128}) {
    values = {};
    std::fill_n(values.begin(), count, 255);
    const Descriptor result = import_descriptor(values);
    EXPECT_LE(std::ranges::max(result.values), 127);
    EXPECT_LT(std::inner_product(result.values, result.values + descriptor_size, result.values, 0), 1 << 16);
  }
}

}  // namespace
}  // namespace rayknit::features
