#include "rayknit/retrieval/vocabulary.h"

#include <algorithm>
#include <array>
#include <bit>

#include "rayknit/compute/launch.h"
#include "rayknit/retrieval/tree_training.h"

namespace rayknit::retrieval {
namespace {

/// Only this many features of an image, those of largest scale, are indexed. Twice as many select the same pairs.
constexpr int max_indexed_feature_count = 2048;
/// One indexed feature in this many is a training sample.
constexpr int training_stride = 16;
constexpr int training_samples_per_word = 8;
/// The number of images that are quantized between two synchronizations with the device.
constexpr std::size_t quantization_batch_size = 32;

std::span<const Descriptor> get_indexed_descriptors(const ImageFeatures& image) {
  return std::span(image.descriptors).first(std::min<std::size_t>(image.descriptors.size(), max_indexed_feature_count));
}

Array<Descriptor> collect_samples(const Context& context, std::span<const ImageFeatures> images) {
  std::vector<std::size_t> starts{0};
  for (const ImageFeatures& image : images)
    starts.push_back(starts.back() + get_indexed_descriptors(image).size() / training_stride);
  Array<Descriptor> samples(starts.back());
  context.threads().for_each(images.size(), [&](std::size_t image) {
    for (std::size_t i = 0; i < starts[image + 1] - starts[image]; ++i)
      samples[starts[image] + i] = images[image].descriptors[i * training_stride];
  });
  return samples;
}

/// Compares eight values at a time. They have 7 bits, so the top bit of (128 + mean - value) is clear if value > mean.
Signature compute_signature(const Descriptor& descriptor, const Descriptor& mean) {
  using Words = std::array<std::uint64_t, descriptor_size / 8>;
  constexpr std::uint64_t top_bits = 0x8080808080808080;
  const auto values = std::bit_cast<Words>(descriptor), means = std::bit_cast<Words>(mean);
  Signature signature{};
  for (std::size_t i = 0; i < values.size(); ++i)
    signature.bits[i % 2] |= (~((means[i] | top_bits) - values[i]) & top_bits) >> i / 2;
  return signature;
}

}  // namespace

Vocabulary::Vocabulary(const Context& context, std::span<const ImageFeatures> images) : context_(&context) {
  VocabularyTree tree = train_tree(context, collect_samples(context, images), training_samples_per_word);
  nodes_ = Buffer<TreeNode>(context, tree.nodes);
  word_of_leaf_ = std::move(tree.word_of_leaf);
  word_means_ = std::move(tree.word_means);
}

std::vector<ImageWords> Vocabulary::quantize_images(std::span<const ImageFeatures> images) const {
  features::DescriptorCache cache(*context_);
  return quantize_images(images, cache);
}

std::vector<ImageWords> Vocabulary::quantize_images(std::span<const ImageFeatures> images,
                                                    features::DescriptorCache& cache) const {
  std::vector<ImageWords> results(images.size());
  for (std::size_t first = 0; first < images.size(); first += quantization_batch_size) {
    const std::size_t count = std::min(quantization_batch_size, images.size() - first);
    quantize_batch(images.subspan(first, count), static_cast<int>(first), cache,
                   std::span(results).subspan(first, count));
    context_->report_progress("indexing", static_cast<double>(first + count) / static_cast<double>(images.size()));
  }
  return results;
}

void Vocabulary::quantize_batch(std::span<const ImageFeatures> images, int first_index,
                                features::DescriptorCache& cache, std::span<ImageWords> results) const {
  std::vector<std::size_t> starts{0};
  for (const ImageFeatures& image : images) starts.push_back(starts.back() + get_indexed_descriptors(image).size());
  Scratch scratch(context_->get_arena());
  auto* device_leaves = scratch.allocate<std::int32_t>(starts.back());
  for (std::size_t i = 0; i < images.size(); ++i) {
    if (starts[i + 1] == starts[i]) continue;
    cache.start_batch();
    const std::int32_t* descriptors =
        cache.acquire_descriptors(first_index + static_cast<int>(i), images[i].descriptors);
    launch_warps(*context_, static_cast<int>(starts[i + 1] - starts[i]),
                 DescendTree{nodes_.data(), descriptors, nullptr, device_leaves + starts[i]});
  }
  std::vector<std::int32_t> leaves(starts.back());
  context_->backend().download(leaves.data(), device_leaves, leaves.size() * sizeof(std::int32_t));
  context_->threads().for_each(images.size(), [&](std::size_t image) {
    results[image] =
        make_words(images[image], std::span(leaves).subspan(starts[image], starts[image + 1] - starts[image]));
  });
}

ImageWords Vocabulary::quantize_image(const ImageFeatures& image) const {
  const std::span descriptors = get_indexed_descriptors(image);
  if (descriptors.empty()) return {};
  Scratch scratch(context_->get_arena());
  std::vector<std::int32_t> leaves(descriptors.size());
  auto* device_leaves = scratch.allocate<std::int32_t>(leaves.size());
  launch_warps(
      *context_, static_cast<int>(leaves.size()),
      DescendTree{nodes_.data(), features::stage_descriptors(*context_, scratch, descriptors), nullptr, device_leaves});
  context_->backend().download(leaves.data(), device_leaves, leaves.size() * sizeof(std::int32_t));
  return make_words(image, leaves);
}

ImageWords Vocabulary::make_words(const ImageFeatures& image, std::span<const std::int32_t> leaves) const {
  ImageWords result{std::vector<std::int32_t>(leaves.size()), std::vector<Signature>(leaves.size())};
  for (std::size_t i = 0; i < leaves.size(); ++i) {
    result.words[i] = word_of_leaf_[leaves[i]];
    result.signatures[i] = compute_signature(image.descriptors[i], word_means_[result.words[i]]);
  }
  return result;
}

}  // namespace rayknit::retrieval
