#include "rayknit/features/matcher.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "rayknit/features/descriptor_cache.h"
#include "rayknit/features/match_batch.h"

namespace rayknit::features {
namespace {

/// A CUDA grid has fewer than 2^16 layers.
constexpr std::size_t max_batch_pair_count = 1 << 15;

/// Returns the total number of descriptors of a batch's pairs at which it ends. It bounds the scratch memory, and on
/// the CPU the time between progress reports.
std::size_t get_batch_descriptor_count(const Context& context) {
  const std::size_t count = context.on_gpu() ? 1 << 22 : std::size_t{1 << 18} * std::min(context.threads().count(), 16);
  return std::min(count, context.memory() / 16 / max_search_bytes_per_descriptor + 1);
}

RatioTest make_ratio_test(const MatchingOptions& options) {
  constexpr int squared_norm = descriptor_norm * descriptor_norm;
  return {squared_norm, std::max(static_cast<int>(std::ceil(squared_norm * std::cos(double{options.max_distance}))), 1),
          static_cast<int>(std::lround(65536. * options.max_ratio * options.max_ratio))};
}

void validate_pairs(std::span<const ImageFeatures> images, std::span<const ImagePair> pairs) {
  for (const ImagePair& pair : pairs) {
    for (const int index : {pair.first, pair.second}) {
      if (index < 0 || index >= std::ssize(images)) {
        throw InputError(fmt::format("the pair ({}, {}) has an image index that is not below the image count {}",
                                     pair.first, pair.second, images.size()));
      }
      if (images[index].descriptors.size() > max_searched_count) {
        throw InputError(fmt::format("image {} has {} descriptors; the limit is {}", index,
                                     images[index].descriptors.size(), max_searched_count));
      }
    }
  }
}

}  // namespace

void validate_options(const MatchingOptions& options) {
  if (!(options.max_ratio > 0 && options.max_ratio <= 1))
    throw InputError(fmt::format("`max_ratio` is {}; it must be above 0 and at most 1", options.max_ratio));
  if (!(options.max_distance > 0 && options.max_distance <= std::numbers::pi_v<float>))
    throw InputError(fmt::format("`max_distance` is {}; it must be above 0 and at most pi", options.max_distance));
  if (options.max_features < 0)
    throw InputError(fmt::format("`max_features` is {}; it must not be negative", options.max_features));
}

struct Matcher::State {
  const Context& context;
  DescriptorCache cache;
  double progress_begin = 0, progress_end = 1;

  /// Returns the descriptors of as many of the first `pairs` as form a batch.
  std::vector<DescriptorPair> plan_batch(std::span<const ImageFeatures> images, std::span<const ImagePair> pairs,
                                         int max_feature_count) {
    const auto acquire_list = [&](int index) {
      return DescriptorList{cache.acquire_descriptors(index, images[index].descriptors),
                            std::min(static_cast<int>(images[index].descriptors.size()), max_feature_count)};
    };
    const std::size_t max_descriptor_count = get_batch_descriptor_count(context);
    std::vector<DescriptorPair> batch;
    std::size_t descriptor_count = 0;
    cache.start_batch();
    for (const ImagePair& pair : pairs) {
      const bool is_empty = images[pair.first].descriptors.empty() || images[pair.second].descriptors.empty();
      batch.push_back(is_empty ? DescriptorPair{}
                               : DescriptorPair{acquire_list(pair.first), acquire_list(pair.second)});
      descriptor_count += batch.back().first.count + batch.back().second.count;
      if (descriptor_count >= max_descriptor_count || batch.size() == max_batch_pair_count || cache.is_batch_full())
        break;
    }
    return batch;
  }
};

Matcher::Matcher(const Context& context) : state_(std::make_unique<State>(context, DescriptorCache(context))) {}
Matcher::~Matcher() = default;

std::vector<PairMatches> Matcher::match_pairs(std::span<const ImageFeatures> images, std::span<const ImagePair> pairs,
                                              const MatchingOptions& options) {
  validate_options(options);
  validate_pairs(images, pairs);
  const Context& context = state_->context;
  const int max_feature_count = options.max_features > 0 ? options.max_features : max_searched_count;
  std::vector<PairMatches> results(pairs.size());
  for (std::size_t first = 0; first < pairs.size();) {
    const std::vector<DescriptorPair> batch = state_->plan_batch(images, pairs.subspan(first), max_feature_count);
    for (std::vector<FeatureMatch>& matches :
         match_batch(context, batch, make_ratio_test(options), options.is_exhaustive)) {
      results[first] = {pairs[first], std::move(matches)};
      ++first;
    }
    const double fraction = static_cast<double>(first) / static_cast<double>(pairs.size());
    context.report_progress("matching", std::lerp(state_->progress_begin, state_->progress_end, fraction));
  }
  return results;
}

std::vector<std::vector<FeatureMatch>> match_to_image(const Context& context,
                                                      std::span<const ImageFeatures* const> firsts,
                                                      const ImageFeatures& second) {
  if (firsts.empty()) return {};
  Scratch scratch(context.get_arena());
  const auto make_list = [&](const ImageFeatures& image) {
    return DescriptorList{stage_descriptors(context, scratch, image.descriptors),
                          static_cast<int>(image.descriptors.size())};
  };
  const DescriptorList second_list = make_list(second);
  std::vector<DescriptorPair> pairs;
  for (const ImageFeatures* first : firsts) {
    const bool is_empty = first->descriptors.empty() || second.descriptors.empty();
    pairs.push_back(is_empty ? DescriptorPair{} : DescriptorPair{make_list(*first), second_list});
  }
  return match_batch(context, pairs, make_ratio_test({}), false);
}

void Matcher::set_progress_range(double begin, double end) {
  state_->progress_begin = begin;
  state_->progress_end = end;
}

DescriptorCache& Matcher::get_descriptor_cache() { return state_->cache; }

void Matcher::evict_image(int image_index) { state_->cache.evict_image(image_index); }

}  // namespace rayknit::features
