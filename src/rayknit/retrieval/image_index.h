#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "rayknit/core/threads.h"
#include "rayknit/retrieval/vocabulary.h"

namespace rayknit::retrieval {

struct SimilarImage {
  int image_index = 0;
  /// A weighted count of nearly equal features, which is comparable between queries.
  float score = 0;

  bool operator==(const SimilarImage&) const = default;
};

/// An inverted file of visual words with Hamming embedding (Jégou et al. 2008), to which images can be added at any
/// time. A query compares each feature with the entries of one word.
class ImageIndex {
 public:
  explicit ImageIndex(const Vocabulary& vocabulary) : lists_(vocabulary.get_word_count()) {}

  [[nodiscard]] int get_image_count() const { return image_count_; }

  /// Adds images that the constructor's vocabulary has quantized. Their indices start at get_image_count().
  void add_images(const Threads& threads, std::span<const ImageWords> images);

  /// Returns the `max_count` most similar images for which is_eligible(image index) is true, the most similar first.
  /// Images without any similar feature are omitted. Several threads may call this concurrently.
  [[nodiscard]] std::vector<SimilarImage> find_similar_images(const ImageWords& query, int max_count,
                                                              const std::function<bool(int)>& is_eligible = {}) const;

 private:
  /// The features of one word, in order of their images.
  struct InvertedList {
    std::vector<Signature> signatures;
    std::vector<std::int32_t> image_indices;
  };

  std::vector<InvertedList> lists_;
  int image_count_ = 0;
  std::size_t entry_count_ = 0;
};

}  // namespace rayknit::retrieval
