#pragma once

#include <optional>
#include <set>

#include "rayknit/stereo/streaming/extent_allocator.h"
#include "rayknit/stereo/streaming/spill_store.h"

namespace rayknit::mvs {

/// One version of one view's image, and the device memory in which kernels access it.
struct SlotImage {
  BlobName name;
  std::span<std::byte> slot;
};

/// Holds the images that are not in slots: on the device as far as they fit, and otherwise in a SpillStore. An image
/// that it does not know is read from the blob store. Only the context's thread may call it.
///
/// Callers announce when they will read an image, so the cache evicts the one that is needed last (Belady, 1966). It
/// spills images before their memory is needed, so that neither direction of transfer delays a kernel.
class ImageCache {
 public:
  /// The index of the batch that reads an image next. If unset, the current pass does not read it again.
  using NextUse = std::optional<int>;

  /// If `is_write_through`, every image is also written to the blob store.
  ImageCache(const Context& context, SpillStore& spill_store, std::size_t capacity, bool is_write_through)
      : context_(context),
        spill_store_(spill_store),
        allocator_(context, capacity),
        is_write_through_(is_write_through) {}
  ImageCache(const ImageCache&) = delete;
  ImageCache& operator=(const ImageCache&) = delete;
  ~ImageCache();

  [[nodiscard]] std::size_t get_capacity() const { return allocator_.get_capacity(); }
  [[nodiscard]] std::size_t get_device_bytes() const { return allocator_.get_reserved_bytes(); }
  /// Returns the bytes that have been copied to the device so far.
  [[nodiscard]] std::size_t get_uploaded_bytes() const { return uploaded_bytes_; }

  /// Copies the images into their slots, for the kernels that are enqueued next.
  void load_images(std::span<const SlotImage> images);
  /// Copies the images from their slots, as the kernels that have been enqueued leave them.
  void store_images(std::span<const SlotImage> images);

  void set_next_use(const BlobName& name, NextUse next_use);
  /// Starts to copy an image to the device, unless it is there. Returns false if that would evict an image that is
  /// needed sooner.
  bool prefetch_image(const BlobName& name, std::size_t size, int next_use);

  /// Returns an image for other threads to read, which must never be discarded.
  [[nodiscard]] SharedBlob share_image(const BlobName& name, std::size_t size);
  /// Frees an image's memory. A copy in the blob store stays.
  void discard_image(const BlobName& name);
  void discard_images(const std::string& key);

  /// Returns the size of the images of `key` that are not in the blob store.
  [[nodiscard]] std::size_t count_unpersisted_bytes(const std::string& key);
  /// Starts to write those to the blob store.
  void persist_images(const std::string& key);
  /// Waits for the writes of persist_images() and of write-through, and rethrows their errors.
  void finish_writes();
  /// Evicts images until the cache occupies at most `capacity` of device memory, which is then its limit.
  void reduce_capacity(std::size_t capacity);

 private:
  struct Entry;
  using Item = std::pair<const BlobName, Entry>;
  using Queue = std::multimap<std::int64_t, Item*>;

  struct Entry {
    std::size_t size = 0;
    /// Empty unless the image is on the device. Then it is in `queue`, which is resident_ or evictable_.
    std::vector<Extent> extents;
    Queue* queue = nullptr;
    Queue::iterator position;
    /// If the image was stored, this follows the copy into `extents`.
    DeviceEvent written;
    /// The transfers into and out of `extents`.
    TransferJob uploading, downloading;
    std::optional<SpilledBlob> spilled;
    bool is_persisted = false;
  };

  Item& find_or_add(const BlobName& name, std::size_t size);
  [[nodiscard]] std::ranges::subrange<std::map<BlobName, Entry>::iterator> find_items(const std::string& key);
  [[nodiscard]] std::int64_t compute_rank(NextUse next_use);
  /// Moves an item into `queue`, or out of both if that is null.
  void requeue(Item& item, Queue* queue, std::int64_t rank = 0);
  /// Gives `item` device memory at the expense of images with a rank above `max_kept_rank`, or returns false.
  bool allocate_extents(Item& item, std::int64_t max_kept_rank);
  /// Returns the oldest evictable image whose spill has finished, or else the oldest.
  [[nodiscard]] Item& select_victim() const;
  /// Throws if the image's spill has failed.
  void evict(Item& item);
  void release_extents(Item& item);
  /// Starts to copy an image from `parts` to the host, unless it has a copy there.
  void spill(Item& item, const DeviceParts& parts);

  const Context& context_;
  SpillStore& spill_store_;
  ExtentAllocator allocator_;
  bool is_write_through_;
  std::map<BlobName, Entry> items_;
  /// The images that stay on the device, by rank. The highest rank is evicted first.
  Queue resident_;
  /// The images that have been or are being spilled, and whose extents are reused next, oldest first.
  Queue evictable_;
  std::size_t evictable_bytes_ = 0;
  std::int64_t clock_ = 0;
  std::size_t uploaded_bytes_ = 0;
  TransferJob pending_writes_;
};

}  // namespace rayknit::mvs
