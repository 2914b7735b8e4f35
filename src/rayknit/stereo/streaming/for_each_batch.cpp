#include "rayknit/stereo/streaming/for_each_batch.h"

#include <algorithm>
#include <unordered_map>

#include "rayknit/stereo/streaming/image_cache.h"

namespace rayknit::mvs {
namespace {

/// Prefetching ends at this many batches ahead, or when their images fill this fraction of the cache.
constexpr int max_prefetched_batch_count = 8;
constexpr std::size_t prefetch_capacity_divisor = 3;

bool are_outputs_stored(const Batch& batch, const std::vector<BatchOutput>& outputs) {
  return !outputs.empty() && std::ranges::all_of(outputs, [&](const BatchOutput& output) {
    return output.images->is_stored(batch.get_references(), output.key);
  });
}

/// Moves the images of one pass between the cache and the slots, which exist for its lifetime.
class BatchStreamer {
 public:
  BatchStreamer(const ViewSet& view_set, const std::vector<const Batch*>& batches, std::vector<BatchInput> inputs,
                const std::vector<BatchOutput>& outputs)
      : cache_(view_set.get_cache()),
        batches_(batches),
        inputs_(std::move(inputs)),
        outputs_(outputs),
        loads_(batches.size()) {
    std::erase_if(inputs_, [](const BatchInput& input) { return !input.is_needed; });
    BatchLimits size;
    for (const Batch* batch : batches) size.include_batch(*batch);
    for (const BatchInput& input : inputs_) {
      input.images->release_slots();
      input.images->reserve_slots(input.scope == BatchScope::references ? size.reference_count : size.slot_count);
      plan_loads(input, size.slot_count);
    }
    for (const BatchOutput& output : outputs_) output.images->reserve_slots(size.reference_count);
  }

  BatchStreamer(const BatchStreamer&) = delete;
  BatchStreamer& operator=(const BatchStreamer&) = delete;

  ~BatchStreamer() {
    for (const BatchInput& input : inputs_) input.images->release_slots();
    for (const BatchOutput& output : outputs_) output.images->release_slots();
  }

  /// Fills the slots for a batch, and starts the uploads for later ones, which then overlap with its kernels.
  void load_batch(int batch_index) {
    std::vector<SlotImage> images;
    for (const Load& load : loads_[batch_index]) {
      prefetch(load, batch_index);
      images.push_back(load.input->images->make_slot_image(load.slot, load.input->images->get_key(), load.view_index));
    }
    cache_.load_images(images);
    for (const Load& load : loads_[batch_index]) {
      if (!load.next_use && load.input->is_last_use) {
        cache_.discard_image(load.get_name());
      } else {
        cache_.set_next_use(load.get_name(), load.next_use);
      }
    }
    // Kernels leave the padding and the masked pixels unchanged.
    for (const BatchOutput& output : outputs_) {
      if (!std::ranges::contains(inputs_, output.images, &BatchInput::images))
        output.images->clear_slots(batches_[batch_index]->reference_count);
    }
    prefetch_after(batch_index);
  }

  void store_batch(int batch_index) {
    const Batch& batch = *batches_[batch_index];
    std::vector<SlotImage> images;
    for (const BatchOutput& output : outputs_) {
      for (int slot = 0; slot < batch.reference_count; ++slot)
        images.push_back(output.images->make_slot_image(slot, output.key, batch.view_indices[slot]));
    }
    cache_.store_images(images);
    for (const BatchOutput& output : outputs_) output.images->flush_published_images(output.key);
  }

 private:
  struct Load {
    const BatchInput* input;
    int slot;
    int view_index;
    ImageCache::NextUse next_use = {};

    [[nodiscard]] BlobName get_name() const { return {input->images->get_key(), view_index}; }
  };

  /// An image is loaded unless a previous batch has left it in the same slot.
  void plan_loads(const BatchInput& input, std::size_t slot_count) {
    std::vector<int> slot_views(slot_count, -1);
    // For each view, the batch and the index of its latest load.
    std::unordered_map<int, std::pair<int, std::size_t>> previous_loads;
    for (int batch_index = 0; batch_index < std::ssize(batches_); ++batch_index) {
      const Batch& batch = *batches_[batch_index];
      const std::span view_indices =
          input.scope == BatchScope::references ? batch.get_references() : std::span(batch.view_indices);
      for (int slot = 0; slot < std::ssize(view_indices); ++slot) {
        const int view_index = view_indices[slot];
        if (std::exchange(slot_views[slot], view_index) == view_index) continue;
        const Load load{&input, slot, view_index};
        if (const auto previous = previous_loads.find(view_index); previous != previous_loads.end()) {
          loads_[previous->second.first][previous->second.second].next_use = batch_index;
        } else {
          cache_.set_next_use(load.get_name(), batch_index);
        }
        previous_loads[view_index] = {batch_index, loads_[batch_index].size()};
        loads_[batch_index].push_back(load);
      }
    }
  }

  bool prefetch(const Load& load, int batch_index) {
    return cache_.prefetch_image(load.get_name(), load.input->images->get_slot_bytes(), batch_index);
  }

  void prefetch_after(int batch_index) {
    const int end = min(batch_index + 1 + max_prefetched_batch_count, static_cast<int>(loads_.size()));
    std::size_t bytes = 0;
    for (int i = batch_index + 1; i < end && bytes < cache_.get_capacity() / prefetch_capacity_divisor; ++i) {
      for (const Load& load : loads_[i]) {
        bytes += load.input->images->get_slot_bytes();
        if (!prefetch(load, i)) return;
      }
    }
  }

  ImageCache& cache_;
  const std::vector<const Batch*>& batches_;
  std::vector<BatchInput> inputs_;
  const std::vector<BatchOutput>& outputs_;
  /// The images that each batch needs in its slots.
  std::vector<std::vector<Load>> loads_;
};

void stream_batches(const BatchPass& pass, const std::vector<const Batch*>& batches,
                    const std::vector<BatchInput>& inputs, const std::vector<BatchOutput>& outputs,
                    const std::function<void(const Batch&)>& body) {
  const ViewSet& view_set = pass.levels.front()->view_set;
  BatchStreamer streamer(view_set, batches, inputs, outputs);
  for (int i = 0; i < std::ssize(batches); ++i) {
    for (Level* level : pass.levels) level->select_batch(*batches[i]);
    streamer.load_batch(i);
    body(*batches[i]);
    streamer.store_batch(i);
    // On the CPU a batch takes long, and no core would be free to write it during the next one.
    if (!view_set.get_context().on_gpu()) view_set.get_cache().finish_writes();
  }
  view_set.get_cache().finish_writes();
}

}  // namespace

void for_each_batch(const BatchPass& pass, const std::vector<BatchInput>& inputs,
                    const std::vector<BatchOutput>& outputs, const std::function<void(const Batch&)>& body) {
  const Level& finest_level = *std::ranges::min(pass.levels, {}, &Level::index);
  const ViewSet& view_set = finest_level.view_set;
  std::vector<const Batch*> batches;
  for (const Batch& batch : view_set.get_batches(finest_level.index)) {
    if (!(pass.is_complete ? pass.is_complete(batch) : view_set.is_streamed() && are_outputs_stored(batch, outputs))) {
      batches.push_back(&batch);
    } else if (pass.on_skipped) {
      pass.on_skipped(batch);
    }
  }
  if (view_set.is_write_back() && view_set.toggle_direction()) std::ranges::reverse(batches);
  if (view_set.is_streamed()) {
    stream_batches(pass, batches, inputs, outputs, body);
  } else if (!batches.empty()) {
    for (Level* level : pass.levels) level->select_batch(*batches.front());
    body(*batches.front());
  }
  for (const BatchOutput& output : outputs) output.images->set_key(output.key);
}

}  // namespace rayknit::mvs
