#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <span>
#include <unordered_map>

#include "rayknit/compute/buffer.h"
#include "rayknit/compute/scratch.h"
#include "rayknit/scene/features.h"

namespace rayknit::features {

/// Returns a device pointer to `descriptors`. On a GPU, it points to a copy in `scratch`.
inline const std::int32_t* stage_descriptors(const Context& context, Scratch& scratch,
                                             std::span<const Descriptor> descriptors) {
  return reinterpret_cast<const std::int32_t*>(context.on_gpu() ? scratch.upload(descriptors) : descriptors.data());
}

/// Gives kernels access to the descriptors of images. On a GPU it keeps copies, and evicts the least recently used. On
/// the CPU, kernels read the originals.
class DescriptorCache {
 public:
  explicit DescriptorCache(const Context& context) : context_(context) {}

  /// Returns a device pointer to `descriptors`, which belong to the image `image_index`. It is valid until the next
  /// call of start_batch() or evict_image().
  const std::int32_t* acquire_descriptors(int image_index, std::span<const Descriptor> descriptors);

  /// Allows the eviction of all images that have been acquired so far.
  void start_batch();
  /// Returns whether the images acquired since start_batch() fill the cache.
  [[nodiscard]] bool is_batch_full() const { return batch_bytes_ >= get_capacity_bytes(); }

  /// Returns the image's copy for reuse, or an empty buffer if there is none.
  Buffer<Descriptor> evict_image(int image_index);

 private:
  struct Entry {
    int image_index;
    std::uint64_t last_batch;
    Buffer<Descriptor> descriptors;
  };

  [[nodiscard]] std::size_t get_capacity_bytes() const { return context_.memory() / 4 + 1; }

  const Context& context_;
  /// In order of last use.
  std::list<Entry> entries_;
  std::unordered_map<int, std::list<Entry>::iterator> entry_of_image_;
  std::uint64_t batch_ = 1;
  std::size_t total_bytes_ = 0;
  std::size_t batch_bytes_ = 0;
};

}  // namespace rayknit::features
