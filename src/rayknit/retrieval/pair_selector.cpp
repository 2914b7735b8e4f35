#include "rayknit/retrieval/pair_selector.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <utility>

#include "rayknit/bundle/cholesky/bisection.h"
#include "rayknit/retrieval/image_index.h"
#include "rayknit/retrieval/prior_pairs.h"

namespace rayknit::retrieval {
namespace {

/// The number of rounds after the initial one.
constexpr int max_extra_round_count = 3;
/// An image with fewer verified pairs is weakly connected.
constexpr int sufficient_neighbor_count = 8;
/// The number of pairs that a rule adds for a weakly connected image in one round.
constexpr int extra_pair_count = 4;
/// An image that is paired with very many others would otherwise make a search of two steps quadratic.
constexpr int max_followed_neighbor_count = 64;
/// The length of the ranking that is kept for each image, so that later rounds seldom search the index again.
constexpr int kept_ranking_length = 256;

/// The verified pairs as adjacency lists.
class VerifiedGraph {
 public:
  struct Neighbor {
    int image_index;
    int inlier_count;
  };

  VerifiedGraph(std::size_t image_count, std::span<const VerifiedPair> pairs)
      : neighbors_(image_count), components_(image_count, -1) {
    for (const auto& [pair, inlier_count] : pairs) {
      if (std::min(pair.first, pair.second) < 0 || std::max(pair.first, pair.second) >= std::ssize(neighbors_)) {
        throw InputError(
            fmt::format("the verified pair ({}, {}) has an image index that is not below the image count {}",
                        pair.first, pair.second, image_count));
      }
      neighbors_[pair.first].emplace_back(pair.second, inlier_count);
      neighbors_[pair.second].emplace_back(pair.first, inlier_count);
    }
    for (std::vector<Neighbor>& list : neighbors_)
      std::ranges::sort(list, {},
                        [](Neighbor neighbor) { return std::pair(-neighbor.inlier_count, neighbor.image_index); });
    for (int image = 0; image < std::ssize(neighbors_); ++image) {
      if (components_[image] < 0) label_component(image);
    }
  }

  /// Returns at most `max_count` neighbors, those with the most inliers.
  [[nodiscard]] std::span<const Neighbor> get_best_neighbors(int image,
                                                             std::size_t max_count = sufficient_neighbor_count) const {
    return std::span(neighbors_[image]).first(std::min(neighbors_[image].size(), max_count));
  }

  /// Returns the ascending indices of the images that a path of one or two pairs leads to.
  [[nodiscard]] std::vector<int> find_nearby_images(int image) const {
    std::vector<int> nearby;
    for (const Neighbor& middle : neighbors_[image]) {
      nearby.push_back(middle.image_index);
      for (const Neighbor& end : get_best_neighbors(middle.image_index, max_followed_neighbor_count))
        nearby.push_back(end.image_index);
    }
    std::ranges::sort(nearby);
    return nearby;
  }

  [[nodiscard]] int get_component(int image) const { return components_[image]; }
  [[nodiscard]] bool is_in_largest_component(int image) const { return components_[image] == largest_component_; }

 private:
  void label_component(int root) {
    std::vector<int> members{root};
    components_[root] = root;
    for (std::size_t i = 0; i < members.size(); ++i) {
      for (const Neighbor& neighbor : neighbors_[members[i]]) {
        if (std::exchange(components_[neighbor.image_index], root) < 0) members.push_back(neighbor.image_index);
      }
    }
    if (members.size() <= largest_component_size_) return;
    largest_component_ = root;
    largest_component_size_ = members.size();
  }

  std::vector<std::vector<Neighbor>> neighbors_;
  std::vector<int> components_;
  int largest_component_ = 0;
  std::size_t largest_component_size_ = 0;
};

}  // namespace

void validate_options(const PairSelectionOptions& options) {
  for (const auto& [name, value] : {std::pair("appearance_neighbors", options.appearance_neighbors),
                                    std::pair("position_neighbors", options.position_neighbors),
                                    std::pair("sequence_neighbors", options.sequence_neighbors)}) {
    if (value < 0) throw InputError(fmt::format("`{}` is {}; it must not be negative", name, value));
  }
}

struct PairSelector::State {
  const Context& context;
  features::Matcher& matcher;
  std::span<const ImageFeatures> images;
  std::vector<ImagePrior> priors;
  PairSelectionOptions options;
  std::vector<ImageWords> words = {};
  /// Unset if appearance is not needed.
  std::optional<ImageIndex> index = {};
  /// For each image, the most similar ones. Empty if there is no index.
  std::vector<std::vector<SimilarImage>> rankings = {};
  /// For each image, its index in an order that keeps similar images together. Empty if there is no index.
  std::vector<int> locality_ranks = {};
  /// For each image, the ascending indices of the images that it has been paired with.
  std::vector<std::vector<int>> partners = std::vector<std::vector<int>>(images.size());
  int extra_round_count = 0;
  std::size_t previous_verified_count = 0;

  [[nodiscard]] bool is_new_pair(int first, int second) const {
    return first != second && !std::ranges::binary_search(partners[first], second);
  }

  /// Returns the new ones of `pairs`, sorted and with first < second, and records them.
  std::vector<ImagePair> record_pairs(std::vector<ImagePair> pairs) {
    for (ImagePair& pair : pairs) pair = {std::min(pair.first, pair.second), std::max(pair.first, pair.second)};
    std::erase_if(pairs, [&](ImagePair pair) { return !is_new_pair(pair.first, pair.second); });
    std::ranges::sort(pairs);
    pairs.erase(std::ranges::unique(pairs).begin(), pairs.end());
    for (const ImagePair pair : pairs) {
      partners[pair.first].push_back(pair.second);
      partners[pair.second].push_back(pair.first);
    }
    context.threads().for_each(partners.size(), [&](std::size_t i) { std::ranges::sort(partners[i]); });
    return pairs;
  }

  /// Returns the pairs that find_partners(image, indices) appends for all images.
  std::vector<ImagePair> collect_pairs(const std::function<void(int, std::vector<int>&)>& find_partners) const {
    std::vector<std::vector<int>> lists(images.size());
    context.threads().for_each(images.size(), [&](std::size_t i) { find_partners(static_cast<int>(i), lists[i]); });
    std::vector<ImagePair> pairs;
    for (int image = 0; image < std::ssize(lists); ++image) {
      for (const int partner : lists[image]) pairs.emplace_back(image, partner);
    }
    return pairs;
  }

  void append_similar_images(int image, int count, const std::function<bool(int)>& is_eligible,
                             std::vector<int>& result) const {
    if (!index) return;
    const auto is_candidate = [&](int other) {
      return is_new_pair(image, other) && (!is_eligible || is_eligible(other));
    };
    std::vector<SimilarImage> found;
    for (const SimilarImage& similar : rankings[image]) {
      if (std::ssize(found) < count && is_candidate(similar.image_index)) found.push_back(similar);
    }
    if (std::ssize(found) < count && rankings[image].size() == kept_ranking_length)
      found = index->find_similar_images(words[image], count, is_candidate);
    for (const SimilarImage& similar : found) result.push_back(similar.image_index);
  }

  void rank_similar_images() {
    const Vocabulary vocabulary(context, images);
    words = vocabulary.quantize_images(images, matcher.get_descriptor_cache());
    index.emplace(vocabulary).add_images(context.threads(), words);
    rankings.resize(images.size());
    context.threads().for_each(
        images.size(), [&](std::size_t i) { rankings[i] = index->find_similar_images(words[i], kept_ranking_length); });
  }

  void compute_locality_ranks() {
    // Less similar images are more often unrelated, and would be shortcuts between distant parts.
    constexpr int link_count = 6;
    constexpr float min_relative_score = 0.25f;
    constexpr int max_part_size = 16;
    const int image_count = static_cast<int>(images.size());
    cholesky::Cliques links;
    for (int image = 0; image < image_count; ++image) {
      for (const SimilarImage& similar : rankings[image] | std::views::take(link_count)) {
        if (similar.score >= min_relative_score * rankings[image].front().score)
          links.add_pair(image, similar.image_index);
      }
    }
    const std::vector<int> order =
        compute_bisection_order(links, cholesky::Bisection::make_with_part_size(image_count, max_part_size));
    locality_ranks.resize(image_count);
    for (int rank = 0; rank < image_count; ++rank) locality_ranks[order[rank]] = rank;
  }

  /// Appends the neighbors' neighbors that the strongest paths of two pairs lead to.
  void append_second_neighbors(const VerifiedGraph& graph, int image, std::vector<int>& result) const {
    std::map<int, int> support;
    for (const VerifiedGraph::Neighbor& middle : graph.get_best_neighbors(image)) {
      for (const VerifiedGraph::Neighbor& end : graph.get_best_neighbors(middle.image_index)) {
        if (is_new_pair(image, end.image_index))
          support[end.image_index] += std::min(middle.inlier_count, end.inlier_count);
      }
    }
    std::vector<std::pair<int, int>> ranking;
    for (const auto& [other, inlier_count] : support) ranking.emplace_back(-inlier_count, other);
    std::ranges::sort(ranking);
    for (int i = 0; i < std::min<int>(ranking.size(), extra_pair_count); ++i) result.push_back(ranking[i].second);
  }
};

PairSelector::PairSelector(const Context& context, features::Matcher& matcher, std::span<const ImageFeatures> images,
                           std::span<const ImagePrior> priors, const PairSelectionOptions& options)
    : state_(std::make_unique<State>(context, matcher, images, std::vector(priors.begin(), priors.end()), options)) {
  validate_options(options);
  if (!priors.empty() && priors.size() != images.size())
    throw InputError(fmt::format("there are {} priors for {} images", priors.size(), images.size()));
}

PairSelector::~PairSelector() = default;

std::vector<ImagePair> PairSelector::select_initial_pairs() {
  State& state = *state_;
  const PairSelectionOptions& options = state.options;
  if (options.appearance_neighbors >= std::ssize(state.images) - 1) {
    return state.record_pairs(state.collect_pairs([](int image, std::vector<int>& result) {
      for (int other = 0; other < image; ++other) result.push_back(other);
    }));
  }
  if (options.appearance_neighbors > 0) {
    state.rank_similar_images();
    state.compute_locality_ranks();
  }
  std::vector<ImagePair> pairs = state.collect_pairs([&](int image, std::vector<int>& result) {
    state.append_similar_images(image, options.appearance_neighbors, {}, result);
  });
  pairs.append_range(find_position_pairs(state.context.threads(), state.priors, options.position_neighbors));
  pairs.append_range(find_sequence_pairs(state.priors, options.sequence_neighbors));
  return state.record_pairs(std::move(pairs));
}

std::vector<ImagePair> PairSelector::select_more_pairs(std::span<const VerifiedPair> verified_pairs) {
  State& state = *state_;
  const bool is_first_round = state.extra_round_count++ == 0;
  const bool has_progress =
      verified_pairs.size() != std::exchange(state.previous_verified_count, verified_pairs.size());
  if (state.extra_round_count > max_extra_round_count || !(is_first_round || has_progress)) return {};
  const VerifiedGraph graph(state.images.size(), verified_pairs);
  return state.record_pairs(state.collect_pairs([&](int image, std::vector<int>& result) {
    if (graph.get_best_neighbors(image).size() < sufficient_neighbor_count) {
      state.append_second_neighbors(graph, image, result);
      state.append_similar_images(image, extra_pair_count, {}, result);
    }
    if (!graph.is_in_largest_component(image)) {
      const auto is_outside = [&](int other) { return graph.get_component(other) != graph.get_component(image); };
      state.append_similar_images(image, extra_pair_count, is_outside, result);
    } else if (is_first_round) {
      // In a dense sequence, the most similar images are all adjacent ones. This pair closes a loop, if there is one.
      const std::vector<int> nearby = graph.find_nearby_images(image);
      state.append_similar_images(
          image, 1, [&](int other) { return !std::ranges::binary_search(nearby, other); }, result);
    }
  }));
}

void PairSelector::sort_by_locality(std::span<ImagePair> pairs) const {
  const std::vector<int>& ranks = state_->locality_ranks;
  if (!ranks.empty()) std::ranges::stable_sort(pairs, {}, [&](ImagePair pair) { return ranks[pair.first]; });
}

}  // namespace rayknit::retrieval
