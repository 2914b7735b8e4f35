#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "rayknit/compute/buffer.h"
#include "rayknit/compute/context.h"
#include "rayknit/features/descriptor_cache.h"
#include "rayknit/retrieval/kernel_args.h"
#include "rayknit/scene/features.h"

namespace rayknit::retrieval {

/// One bit for each value of a descriptor, set if the value exceeds the mean of its visual word. The Hamming distance
/// of two signatures of the same word approximates the distance of the descriptors (Jégou et al. 2008).
struct Signature {
  std::uint64_t bits[2];

  bool operator==(const Signature&) const = default;
};

/// The visual word and the signature of each indexed feature of an image.
struct ImageWords {
  std::vector<std::int32_t> words;
  std::vector<Signature> signatures;

  bool operator==(const ImageWords&) const = default;
};

/// A tree of k-means clusters of descriptors, whose leaves are visual words (Nistér and Stewénius 2006). It is computed
/// in integers, and is identical on every device.
class Vocabulary {
 public:
  /// Trains on `images`. The number of words is proportional to their number of features, so an index of as many
  /// images has lists of constant length. Train again whenever an index has doubled, to keep that property.
  Vocabulary(const Context& context, std::span<const ImageFeatures> images);

  [[nodiscard]] int get_word_count() const { return static_cast<int>(word_means_.size()); }

  /// Returns the words of each image, which need not be one of the training images.
  [[nodiscard]] std::vector<ImageWords> quantize_images(std::span<const ImageFeatures> images) const;
  /// Leaves the descriptors in `cache`, under their indices in `images`.
  [[nodiscard]] std::vector<ImageWords> quantize_images(std::span<const ImageFeatures> images,
                                                        features::DescriptorCache& cache) const;

  /// Keeps nothing on the device, and reports no progress.
  [[nodiscard]] ImageWords quantize_image(const ImageFeatures& image) const;

 private:
  void quantize_batch(std::span<const ImageFeatures> images, int first_index, features::DescriptorCache& cache,
                      std::span<ImageWords> results) const;
  /// `leaves` has the result of DescendTree for each indexed feature.
  [[nodiscard]] ImageWords make_words(const ImageFeatures& image, std::span<const std::int32_t> leaves) const;

  const Context* context_;
  Buffer<TreeNode> nodes_;
  std::vector<std::int32_t> word_of_leaf_;
  std::vector<Descriptor> word_means_;
};

}  // namespace rayknit::retrieval
