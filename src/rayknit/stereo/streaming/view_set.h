#pragma once

#include <utility>
#include <vector>

#include "rayknit/compute/buffer.h"
#include "rayknit/stereo/streaming/batches.h"
#include "rayknit/stereo/streaming/layout.h"
#include "rayknit/stereo/streaming/storage.h"

namespace rayknit::mvs {

class ImageCache;
class SpillStore;

/// All views, with this rank's views divided into batches that fit the memory budget. Each level has its own batches.
class ViewSet {
 public:
  /// Throws InputError if the views are invalid, or if one view and its sources exceed the memory budget.
  ViewSet(const Context& context, std::vector<StereoView> views, Storage storage);
  ViewSet(const ViewSet&) = delete;
  ViewSet& operator=(const ViewSet&) = delete;
  ~ViewSet();

  [[nodiscard]] const Context& get_context() const { return context_; }
  [[nodiscard]] const Storage& get_storage() const { return storage_; }
  [[nodiscard]] BlobStore& get_blob_store() const { return *storage_.blob_store; }
  [[nodiscard]] const Communicator& get_communicator() const { return *storage_.communicator; }
  [[nodiscard]] const std::vector<StereoView>& get_views() const { return views_; }
  [[nodiscard]] const std::vector<Batch>& get_batches(int level_index = 0) const {
    return get_level(level_index).batches;
  }
  /// Returns the reference views of this rank's batches at level 0, in order.
  [[nodiscard]] const std::vector<int>& get_local_view_indices() const { return local_view_indices_; }
  /// Returns whether images move between slots and the cache. Otherwise there is one batch, with view i in slot i.
  [[nodiscard]] bool is_streamed() const { return is_streamed_; }
  /// Returns whether it is streamed, and images reach the blob store only at a checkpoint or for lack of memory.
  [[nodiscard]] bool is_write_back() const { return is_streamed_ && storage_.host_cache_bytes; }
  [[nodiscard]] bool has_mixed_sizes() const { return has_mixed_sizes_; }
  [[nodiscard]] bool has_masks() const { return has_masks_; }
  /// Returns the maximum number of views in a batch of any pass over this level.
  [[nodiscard]] int get_slot_count(int level_index = 0) const {
    return static_cast<int>(get_level(level_index).size.slot_count);
  }
  [[nodiscard]] Layout get_layout(int level_index) const { return full_layout_.downsample(level_index); }
  /// Returns the maximum number of views that one PatchMatch kernel launch processes.
  [[nodiscard]] int get_group_size(int level_index) const;
  /// Returns a small integer that differs between any view and its sources. Fusion breaks ties with it.
  [[nodiscard]] int get_tie_breaker(int view_index) const { return tie_breakers_[view_index]; }

  [[nodiscard]] ImageCache& get_cache() const { return *cache_; }
  [[nodiscard]] SpillStore& get_spill_store() const { return *spill_store_; }
  /// Returns true on every second call. Passes that alternate their direction begin with the views that are cached.
  [[nodiscard]] bool toggle_direction() const { return std::exchange(is_reversed_, !is_reversed_); }

  /// Whether a view has a mask is known only once its photo has been read. It must precede the selection of the view.
  void set_has_mask(int view_index, bool has_mask);

 private:
  struct LevelBatches {
    std::vector<Batch> batches;
    BatchLimits size;
  };

  [[nodiscard]] const LevelBatches& get_level(int level_index) const {
    return levels_[min<std::size_t>(level_index, levels_.size() - 1)];
  }

  const Context& context_;
  std::vector<StereoView> views_;
  Storage storage_;
  Layout full_layout_;
  bool is_streamed_ = false;
  bool has_mixed_sizes_ = false;
  bool has_masks_ = false;
  mutable bool is_reversed_ = true;
  std::size_t group_pixel_count_ = 0;
  std::vector<int> local_view_indices_;
  std::vector<LevelBatches> levels_;
  std::vector<int> tie_breakers_;
  std::unique_ptr<SpillStore> spill_store_;
  std::unique_ptr<ImageCache> cache_;
};

}  // namespace rayknit::mvs
