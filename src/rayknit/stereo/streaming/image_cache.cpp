#include "rayknit/stereo/streaming/image_cache.h"

#include <climits>
#include <ranges>
#include <utility>

namespace rayknit::mvs {
namespace {

/// One in this many bytes of the cache is free or being spilled, which covers the outputs of several batches.
constexpr std::size_t spill_reserve_divisor = 6;

DeviceParts to_device_parts(std::span<const Extent> extents) {
  DeviceParts parts;
  for (const Extent& extent : extents) parts.push_back(extent.memory);
  return parts;
}

enum class CopyDirection { to_slot, from_slot };

void append_copies(std::span<const Extent> extents, std::byte* slot, CopyDirection direction,
                   std::vector<MemoryCopy>& copies) {
  for (const auto& [address, memory] : extents) {
    copies.push_back(direction == CopyDirection::to_slot ? MemoryCopy{slot, memory.data(), memory.size()}
                                                         : MemoryCopy{memory.data(), slot, memory.size()});
    slot += memory.size();
  }
}

}  // namespace

ImageCache::~ImageCache() {
  for (const auto& [name, entry] : items_) {
    entry.uploading.join();
    entry.downloading.join();
  }
}

void ImageCache::load_images(std::span<const SlotImage> images) {
  std::vector<MemoryCopy> copies;
  TransferJob uploads;
  std::optional<DeviceEvent> slots_unused;
  for (const auto& [name, slot] : images) {
    const Entry& entry = find_or_add(name, slot.size()).second;
    if (!entry.extents.empty()) {
      uploads.add(entry.uploading);
      append_copies(entry.extents, slot.data(), CopyDirection::to_slot, copies);
      continue;
    }
    if (!slots_unused) slots_unused.emplace(context_);
    uploads.add(spill_store_.restore(spill_store_.share(name, *entry.spilled, slot.size()), {slot}, *slots_unused));
    uploaded_bytes_ += slot.size();
  }
  uploads.wait();
  copy_on_device(context_, copies);
}

void ImageCache::store_images(std::span<const SlotImage> images) {
  std::vector<MemoryCopy> copies;
  std::vector<Item*> items;
  for (const auto& [name, slot] : images) {
    discard_image(name);
    Item& item = *items.emplace_back(&*items_.try_emplace(name).first);
    item.second.size = slot.size();
    if (allocate_extents(item, -1)) append_copies(item.second.extents, slot.data(), CopyDirection::from_slot, copies);
  }
  copy_on_device(context_, copies);
  // The images are queued only now, since none may be evicted before it has been copied.
  const DeviceEvent written(context_);
  TransferJob slot_downloads;
  for (std::size_t i = 0; i < items.size(); ++i) {
    Entry& entry = items[i]->second;
    entry.written = written;
    if (entry.extents.empty()) {
      spill(*items[i], {images[i].slot});
      slot_downloads.add(entry.downloading);
      continue;
    }
    requeue(*items[i], &resident_, compute_rank({}));
    if (!is_write_through_) continue;
    spill(*items[i], to_device_parts(entry.extents));
    pending_writes_.add(entry.downloading);
  }
  slot_downloads.wait();
}

void ImageCache::set_next_use(const BlobName& name, NextUse next_use) {
  const auto item = items_.find(name);
  if (item != items_.end() && !item->second.extents.empty()) requeue(*item, &resident_, compute_rank(next_use));
}

bool ImageCache::prefetch_image(const BlobName& name, std::size_t size, int next_use) {
  Item& item = find_or_add(name, size);
  Entry& entry = item.second;
  if (entry.extents.empty()) {
    if (!allocate_extents(item, next_use)) return false;
    entry.uploading = spill_store_.restore(spill_store_.share(name, *entry.spilled, size),
                                           to_device_parts(entry.extents), DeviceEvent(context_));
    uploaded_bytes_ += size;
  }
  if (entry.queue != &resident_ || entry.position->first > next_use) requeue(item, &resident_, next_use);
  return true;
}

SharedBlob ImageCache::share_image(const BlobName& name, std::size_t size) {
  Item& item = find_or_add(name, size);
  spill(item, to_device_parts(item.second.extents));
  return spill_store_.share(name, *item.second.spilled, size);
}

void ImageCache::discard_image(const BlobName& name) {
  const auto item = items_.find(name);
  if (item == items_.end()) return;
  release_extents(*item);
  if (item->second.spilled) spill_store_.recycle(*item->second.spilled);
  items_.erase(item);
}

void ImageCache::discard_images(const std::string& key) {
  for (auto items = find_items(key); !items.empty(); items = find_items(key)) discard_image(items.front().first);
}

std::size_t ImageCache::count_unpersisted_bytes(const std::string& key) {
  std::size_t bytes = 0;
  for (const auto& [name, entry] : find_items(key)) bytes += entry.is_persisted ? 0 : entry.size;
  return bytes;
}

void ImageCache::persist_images(const std::string& key) {
  for (auto& [name, entry] : find_items(key)) {
    if (!entry.spilled) {
      entry.downloading = spill_store_.persist(name, to_device_parts(entry.extents), entry.written);
      entry.spilled = {.writing = entry.downloading};
    } else if (!entry.is_persisted) {
      pending_writes_.add(spill_store_.persist(name, *entry.spilled));
    }
    entry.is_persisted = true;
    pending_writes_.add(entry.spilled->writing);
  }
}

void ImageCache::finish_writes() { std::exchange(pending_writes_, {}).wait(); }

void ImageCache::reduce_capacity(std::size_t capacity) {
  std::vector<Item*> evicted_items;
  for (Item& item : items_) {
    if (!allocator_.exceeds_capacity(item.second.extents, capacity)) continue;
    spill(item, to_device_parts(item.second.extents));
    evicted_items.push_back(&item);
  }
  for (Item* item : evicted_items) evict(*item);
  allocator_.reduce_capacity(capacity);
}

ImageCache::Item& ImageCache::find_or_add(const BlobName& name, std::size_t size) {
  const auto [item, is_new] = items_.try_emplace(name);
  if (is_new) {
    item->second.size = size;
    item->second.spilled.emplace();
    item->second.is_persisted = true;
  }
  return *item;
}

std::ranges::subrange<std::map<BlobName, ImageCache::Entry>::iterator> ImageCache::find_items(const std::string& key) {
  return {items_.lower_bound({key, 0}), items_.upper_bound({key, INT_MAX})};
}

// Successive passes visit the batches in opposite orders, so among the images that wait for a later pass, the least
// recently used one is needed last.
std::int64_t ImageCache::compute_rank(NextUse next_use) { return next_use ? *next_use : INT64_MAX - ++clock_; }

void ImageCache::requeue(Item& item, Queue* queue, std::int64_t rank) {
  Entry& entry = item.second;
  if (entry.queue == &evictable_) evictable_bytes_ -= entry.size;
  if (entry.queue != nullptr) entry.queue->erase(entry.position);
  entry.queue = queue;
  if (queue != nullptr) entry.position = queue->emplace(rank, &item);
  if (queue == &evictable_) evictable_bytes_ += entry.size;
}

bool ImageCache::allocate_extents(Item& item, std::int64_t max_kept_rank) {
  const std::size_t size = item.second.size;
  if (size > get_capacity()) return false;
  const auto count_reusable_bytes = [&] { return allocator_.get_free_bytes() + evictable_bytes_; };
  while (count_reusable_bytes() < size + get_capacity() / spill_reserve_divisor && !resident_.empty() &&
         resident_.rbegin()->first > max_kept_rank) {
    Item& victim = *resident_.rbegin()->second;
    spill(victim, to_device_parts(victim.second.extents));
    requeue(victim, &evictable_, ++clock_);
  }
  if (count_reusable_bytes() < size) return false;
  while (allocator_.get_free_bytes() < size) evict(select_victim());
  item.second.extents = allocator_.allocate(size);
  return true;
}

ImageCache::Item& ImageCache::select_victim() const {
  constexpr std::size_t max_candidate_count = 32;
  for (const auto& [age, item] : evictable_ | std::views::take(max_candidate_count)) {
    if (item->second.downloading.is_finished()) return *item;
  }
  return *evictable_.begin()->second;
}

void ImageCache::evict(Item& item) {
  item.second.downloading.wait();
  release_extents(item);
}

void ImageCache::release_extents(Item& item) {
  Entry& entry = item.second;
  entry.uploading.join();
  entry.downloading.join();
  requeue(item, nullptr);
  allocator_.release(std::exchange(entry.extents, {}));
}

void ImageCache::spill(Item& item, const DeviceParts& parts) {
  Entry& entry = item.second;
  if (entry.spilled) return;
  entry.spilled = is_write_through_ ? SpilledBlob{.writing = spill_store_.persist(item.first, parts, entry.written)}
                                    : spill_store_.spill(item.first, parts, entry.written);
  entry.downloading = entry.spilled->writing;
  entry.is_persisted = !entry.spilled->host_bytes;
}

}  // namespace rayknit::mvs
