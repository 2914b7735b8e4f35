#include "rayknit/retrieval/pair_selector.h"

#include <gmock/gmock.h>

#include <set>

#include "rayknit/retrieval/image_index.h"
#include "support/descriptors.h"
#include "support/devices.h"

namespace rayknit::retrieval {
namespace {

constexpr int corridor_length = 41;

/// The images are shuffled, so that their indices reveal nothing.
int get_corridor_position(int image_index) { return image_index * 17 % corridor_length; }

int get_corridor_distance(ImagePair pair) {
  return std::abs(get_corridor_position(pair.first) - get_corridor_position(pair.second));
}

/// Each image shares two thirds of its landmarks with the next, and one third with the one after it.
const std::vector<ImageFeatures>& get_corridor_images() {
  static const std::vector<ImageFeatures> images = [] {
    std::vector<ImageFeatures> result;
    for (int i = 0; i < corridor_length; ++i)
      result.push_back(make_landmark_image(50 * get_corridor_position(i), 150, i));
    return result;
  }();
  return images;
}

std::vector<ImagePair> select_pairs_once(const Context& context, std::span<const ImageFeatures> images,
                                         std::span<const ImagePrior> priors, const PairSelectionOptions& options) {
  features::Matcher matcher(context);
  return PairSelector(context, matcher, images, priors, options).select_initial_pairs();
}

using ImageRetrieval = DeviceTest;
RUN_ON(ImageRetrieval, get_all_devices());

TEST_P(ImageRetrieval, WordsAreTheSameOnEveryDevice) {
  const Context cpu({.device = "cpu", .threads = 3});
  const auto& images = get_corridor_images();
  const Vocabulary vocabulary(get_context(), images);
  EXPECT_GT(vocabulary.get_word_count(), 32);
  EXPECT_EQ(vocabulary.quantize_images(images), Vocabulary(cpu, images).quantize_images(images));
}

using PairSelection = DeviceTest;
RUN_ON(PairSelection, get_backend_devices());

TEST_P(PairSelection, AppearanceFindsEveryOverlappingPair) {
  const auto pairs = select_pairs_once(get_context(), get_corridor_images(), {}, {.appearance_neighbors = 4});
  EXPECT_TRUE(std::ranges::is_sorted(pairs));
  EXPECT_EQ(std::ranges::count_if(pairs, [](ImagePair pair) { return get_corridor_distance(pair) <= 2; }),
            2 * corridor_length - 3);
  EXPECT_LE(pairs.size(), 2 * corridor_length + 3);
}

TEST_P(PairSelection, LocalOrderFollowsTheScene) {
  features::Matcher matcher(get_context());
  PairSelector selector(get_context(), matcher, get_corridor_images(), {}, {.appearance_neighbors = 4});
  const std::vector<ImagePair> selected = selector.select_initial_pairs();
  std::vector<ImagePair> sorted = selected;
  selector.sort_by_locality(sorted);
  EXPECT_TRUE(std::ranges::is_permutation(sorted, selected));
  const auto measure_path = [](std::span<const ImagePair> pairs) {
    int length = 0;
    for (std::size_t i = 1; i < pairs.size(); ++i)
      length += get_corridor_distance({pairs[i - 1].first, pairs[i].first});
    return length;
  };
  EXPECT_LT(4 * measure_path(sorted), measure_path(selected));
}

TEST_P(PairSelection, AnIncrementalIndexFindsALoop) {
  const std::span<const ImageFeatures> images = get_corridor_images();
  const Vocabulary vocabulary(get_context(), images.first(15));
  ImageIndex index(vocabulary);
  for (std::size_t i = 0; i < images.size(); ++i)
    index.add_images(get_context().threads(), vocabulary.quantize_images(images.subspan(i, 1)));
  const ImageWords query =
      vocabulary.quantize_images(std::array{make_landmark_image(50 * get_corridor_position(33), 150, 99)}).at(0);
  EXPECT_EQ(index.find_similar_images(query, 3).at(0).image_index, 33);
  const auto others = index.find_similar_images(query, 2, [](int image) { return image != 33; });
  ASSERT_EQ(others.size(), 2);
  for (const SimilarImage& other : others) EXPECT_EQ(get_corridor_distance({other.image_index, 33}), 1);
}

TEST_P(PairSelection, FurtherRoundsConnectComponentsAndEnd) {
  // Each of two adjacent places has so many images that they are each other's most similar ones.
  std::vector<ImageFeatures> images;
  for (int i = 0; i < 24; ++i) images.push_back(make_landmark_image(i % 2 * 80, 100, i));
  features::Matcher matcher(get_context());
  PairSelector selector(get_context(), matcher, images, {}, {.appearance_neighbors = 10});
  std::vector<VerifiedPair> verified;
  std::set<ImagePair> selected;
  std::vector<std::ptrdiff_t> bridge_counts;
  for (auto pairs = selector.select_initial_pairs(); !pairs.empty(); pairs = selector.select_more_pairs(verified)) {
    bridge_counts.push_back(
        std::ranges::count_if(pairs, [](ImagePair pair) { return pair.first % 2 != pair.second % 2; }));
    for (const ImagePair pair : pairs) {
      EXPECT_TRUE(pair.first < pair.second && selected.insert(pair).second);
      verified.emplace_back(pair, 20);
    }
  }
  ASSERT_GE(bridge_counts.size(), 2);
  EXPECT_EQ(bridge_counts[0], 0);
  EXPECT_GT(bridge_counts[1], 0);
}

TEST_P(PairSelection, ASecondRoundClosesTheLoopOfADenseSequence) {
  // The last image shares 20 landmarks with the first, and at least 50 with each of the 10 before it.
  std::vector<ImageFeatures> images;
  for (int i = 0; i < 60; ++i) images.push_back(make_landmark_image(5 * i, 100, i));
  images.back().descriptors.append_range(make_landmark_image(0, 20, 99).descriptors);
  features::Matcher matcher(get_context());
  PairSelector selector(get_context(), matcher, images, {}, {.appearance_neighbors = 10});
  const auto closes_loop = [](ImagePair pair) { return pair.second - pair.first > 50; };
  std::vector<VerifiedPair> verified;
  for (const ImagePair pair : selector.select_initial_pairs()) {
    EXPECT_FALSE(closes_loop(pair));
    verified.emplace_back(pair, 100 - 5 * (pair.second - pair.first));
  }
  EXPECT_TRUE(std::ranges::any_of(selector.select_more_pairs(verified), closes_loop));
}

TEST_P(PairSelection, BlankAndIdenticalImagesAreHandled) {
  EXPECT_THAT(select_pairs_once(get_context(), std::vector<ImageFeatures>(30), {}, {}), testing::IsEmpty());
  const std::vector copies(30, make_landmark_image(0, 40, 0));
  EXPECT_GE(select_pairs_once(get_context(), copies, {}, {.appearance_neighbors = 3}).size(), 29);
  EXPECT_EQ(select_pairs_once(get_context(), std::span(copies).first(5), {}, {}).size(), 10);
}

TEST(PairPriors, PositionsGiveTheNearestNeighbors) {
  const Context context({.device = "cpu", .threads = 2});
  std::vector<ImagePrior> priors(200);
  for (int i = 1; i < std::ssize(priors); ++i)
    priors[i].position = {90 * sample_white_noise(1, i), 50 * sample_white_noise(2, i), 5 * sample_white_noise(3, i)};
  std::set<ImagePair> expected;
  for (int i = 1; i < std::ssize(priors); ++i) {
    std::set<std::pair<double, int>> ranking;
    for (int j = 1; j < std::ssize(priors); ++j) ranking.emplace(norm(*priors[i].position - *priors[j].position), j);
    for (auto other = std::next(ranking.begin()); other != std::next(ranking.begin(), 4); ++other)
      expected.insert({std::min(i, other->second), std::max(i, other->second)});
  }
  EXPECT_THAT(select_pairs_once(context, std::vector<ImageFeatures>(200), priors,
                                {.appearance_neighbors = 0, .position_neighbors = 3}),
              testing::ElementsAreArray(expected));
}

TEST(PairPriors, CaptureOrderGivesTheFollowingImages) {
  const Context context({.device = "cpu", .threads = 1});
  const std::vector<ImageFeatures> images(corridor_length);
  std::vector<ImagePrior> priors(corridor_length);
  for (int i = 0; i < corridor_length; ++i) priors[i].capture_order = get_corridor_position(i);
  const auto pairs = select_pairs_once(context, images, priors, {.appearance_neighbors = 0});
  EXPECT_EQ(pairs.size(), 2 * corridor_length - 3);
  for (const ImagePair pair : pairs) EXPECT_LE(get_corridor_distance(pair), 2);
  EXPECT_THAT([&] { return select_pairs_once(context, images, priors, {.sequence_neighbors = -1}); },
              testing::ThrowsMessage<InputError>(testing::HasSubstr("`sequence_neighbors` is -1")));
}

}  // namespace
}  // namespace rayknit::retrieval
