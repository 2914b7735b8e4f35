#pragma once

#include <cmath>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "rayknit/core/blob_store.h"
#include "rayknit/core/communicator.h"
#include "rayknit/scene/image.h"

namespace rayknit::mvs {

class ViewSet;

/// Where the views that are not on the device are stored, and which ranks process them. No member affects a result.
struct Storage {
  /// Its initial contents are treated as completed work on the same views with the same options.
  std::shared_ptr<BlobStore> blob_store = std::make_shared<MemoryBlobStore>();
  /// All ranks must have access to the same blob store.
  const Communicator* communicator = &Communicator::get_single_process();
  /// The device memory budget in bytes. If unset, the context's budget applies.
  std::optional<std::size_t> memory = {};
  /// Limits the size of a batch, and hence the work that an interruption loses.
  std::size_t max_batch_pixels = SIZE_MAX;
  /// The minimum interval between checkpoints, unless every batch is written to the blob store.
  double checkpoint_seconds = INFINITY;
  /// A larger checkpoint needs a longer interval, so that checkpoints write at most this much on average.
  double checkpoint_bytes_per_second = INFINITY;
  /// If set, the images that leave the device stay in this much host memory, and only the rest and the checkpoints
  /// are written to the blob store. Otherwise every batch is, which several ranks require.
  std::optional<std::size_t> host_cache_bytes = {};
  /// Limits the device memory that holds images of other batches than the current one.
  std::size_t max_device_cache_bytes = SIZE_MAX;
  /// Whether matching reads the colors of the sources, which then need slots too.
  bool reads_source_colors = false;
};

/// Receives a view's photo in device memory, without padding. If `has_mask`, fill_masked_pixels() has been applied.
using PhotoConsumer = std::function<void(int view_index, const Rgba* pixels, bool has_mask)>;

/// Passes the photo of each of a view set's local views to the consumer, in any order and on the calling thread.
using PhotoSource = std::function<void(const ViewSet&, const PhotoConsumer&)>;

/// Returns a source of photos in host memory. A photo has a mask if its view has.
PhotoSource make_photo_source(std::function<const Photo&(int view_index)> get_photo);
/// Returns a source that refers to `photos`, which must outlive it. Throws InputError unless there are `view_count`
/// photos.
PhotoSource make_photo_source(std::span<const Photo> photos, std::size_t view_count);

}  // namespace rayknit::mvs
