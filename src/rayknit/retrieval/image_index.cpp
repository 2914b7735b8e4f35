#include "rayknit/retrieval/image_index.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

namespace rayknit::retrieval {
namespace {

/// The signatures of unrelated features of one word differ in about half of their 128 bits.
constexpr int max_hamming_distance = 36;
/// A feature's vote is a Gaussian of the Hamming distance with this standard deviation.
constexpr float vote_deviation = 20;
/// A list that is this many times as long as the mean belongs to a pattern that most images share. Queries skip it.
constexpr std::size_t max_relative_list_length = 32;

struct SignatureHit {
  int entry;
  int distance;
};

/// Stores the signatures within `max_hamming_distance` of `query` in `hits`, and returns their count.
[[gnu::always_inline]] inline int find_hits(std::span<const Signature> signatures, Signature query,
                                            SignatureHit* hits) {
  int count = 0;
  for (int i = 0; i < std::ssize(signatures); ++i) {
    const int distance = __builtin_popcountll(signatures[i].bits[0] ^ query.bits[0]) +
                         __builtin_popcountll(signatures[i].bits[1] ^ query.bits[1]);
    if (distance <= max_hamming_distance) [[unlikely]]
      hits[count++] = {i, distance};
  }
  return count;
}

#ifdef __x86_64__
[[gnu::target("popcnt")]] int find_hits_with_popcnt(std::span<const Signature> signatures, Signature query,
                                                    SignatureHit* hits) {
  return find_hits(signatures, query, hits);
}
#endif

int dispatch_find_hits(std::span<const Signature> signatures, Signature query, SignatureHit* hits) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("popcnt")) return find_hits_with_popcnt(signatures, query, hits);
#endif
  return find_hits(signatures, query, hits);
}

/// The hardware prefetcher continues after the first lines.
void prefetch_signatures(std::span<const Signature> signatures) {
  constexpr std::size_t signatures_per_line = 4, max_count = 32;
  for (std::size_t i = 0; i < std::min(signatures.size(), max_count); i += signatures_per_line)
    __builtin_prefetch(&signatures[i]);
}

/// Gives each image the vote of its nearest hit. A feature with many hits is a repeated pattern, and its votes are
/// discounted (Jégou et al. 2009).
void add_votes(std::span<const SignatureHit> hits, std::span<const std::int32_t> image_indices,
               std::span<float> scores) {
  static const auto votes = [] {
    std::array<float, 129> table{};
    for (int i = 0; i < std::ssize(table); ++i) table[i] = std::exp(-0.5f * square(i / vote_deviation));
    return table;
  }();
  const float discount = 1 / std::sqrt(static_cast<float>(hits.size()));
  for (std::size_t i = 0; i < hits.size();) {
    const int image = image_indices[hits[i].entry];
    int distance = max_hamming_distance;
    for (; i < hits.size() && image_indices[hits[i].entry] == image; ++i)
      distance = std::min(distance, hits[i].distance);
    scores[image] += discount * votes[distance];
  }
}

}  // namespace

void ImageIndex::add_images(const Threads& threads, std::span<const ImageWords> images) {
  // Each task appends to its own range of lists, which keeps the lists in order of the images.
  const std::size_t lists_per_task = lists_.size() / threads.count() + 1;
  threads.for_each_chunk(lists_.size(), lists_per_task, [&](std::size_t begin, std::size_t end) {
    for (std::size_t image = 0; image < images.size(); ++image) {
      for (std::size_t i = 0; i < images[image].words.size(); ++i) {
        const auto word = static_cast<std::size_t>(images[image].words[i]);
        if (word - begin >= end - begin) continue;
        lists_[word].signatures.push_back(images[image].signatures[i]);
        lists_[word].image_indices.push_back(image_count_ + static_cast<int>(image));
      }
    }
  });
  image_count_ += static_cast<int>(images.size());
  for (const ImageWords& image : images) entry_count_ += image.words.size();
}

std::vector<SimilarImage> ImageIndex::find_similar_images(const ImageWords& query, int max_count,
                                                          const std::function<bool(int)>& is_eligible) const {
  const std::size_t max_list_length = max_relative_list_length * (entry_count_ / lists_.size() + 1);
  std::vector<SignatureHit> hits(max_list_length);
  std::vector<float> scores(image_count_);
  for (std::size_t i = 0; i < query.words.size(); ++i) {
    // The lists of a large index are not in any cache.
    if (i + 2 < query.words.size()) __builtin_prefetch(&lists_[query.words[i + 2]]);
    if (i + 1 < query.words.size()) prefetch_signatures(lists_[query.words[i + 1]].signatures);
    const InvertedList& list = lists_[query.words[i]];
    if (list.signatures.size() > max_list_length) continue;
    const int hit_count = dispatch_find_hits(list.signatures, query.signatures[i], hits.data());
    if (hit_count > 0) add_votes(std::span(hits).first(hit_count), list.image_indices, scores);
  }
  std::vector<SimilarImage> similar_images;
  for (int image = 0; image < image_count_; ++image) {
    if (scores[image] > 0 && (!is_eligible || is_eligible(image))) similar_images.emplace_back(image, scores[image]);
  }
  const auto count = std::clamp<std::ptrdiff_t>(max_count, 0, std::ssize(similar_images));
  std::ranges::partial_sort(similar_images, similar_images.begin() + count, {},
                            [](const SimilarImage& image) { return std::pair(-image.score, image.image_index); });
  return {similar_images.begin(), similar_images.begin() + count};
}

}  // namespace rayknit::retrieval
