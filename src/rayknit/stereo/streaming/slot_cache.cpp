#include "rayknit/stereo/streaming/slot_cache.h"

#include <algorithm>

#include "rayknit/stereo/streaming/image_cache.h"

namespace rayknit::mvs {

SlotCache::SlotCache(const ViewSet& view_set, int level_index, std::size_t pixel_bytes, SlotLifetime lifetime)
    : view_set_(&view_set),
      layout_(view_set.get_layout(level_index)),
      pixel_bytes_(pixel_bytes),
      is_permanent_(lifetime == SlotLifetime::permanent || !view_set.is_streamed()) {
  if (is_permanent_) reserve_slots(view_set.get_slot_count(level_index));
}

void SlotCache::reserve_slots(std::size_t slot_count) {
  if (slot_count <= slot_count_) return;
  buffer_.reset();
  buffer_ = std::make_shared<Buffer<std::byte>>(
      view_set_->get_context(), 2 * layout_.get_guard_size() * pixel_bytes_ + slot_count * get_slot_bytes());
  slot_count_ = slot_count;
}

void SlotCache::release_slots() {
  if (is_permanent_) return;
  buffer_.reset();
  slot_count_ = 0;
}

void SlotCache::clear_slots(std::size_t slot_count) const {
  view_set_->get_context().backend().clear(get_slot(0), slot_count * get_slot_bytes());
}

SlotImage SlotCache::make_slot_image(int slot, const std::string& key, int view_index) const {
  return {{key, view_index}, {get_slot(slot), get_slot_bytes()}};
}

bool SlotCache::is_stored(std::span<const int> view_indices, const std::string& key) const {
  return std::ranges::all_of(view_indices, [&](int view_index) {
    return view_set_->get_blob_store().get_size(key, view_index) == get_slot_bytes();
  });
}

void SlotCache::load_images(std::span<const int> view_indices) {
  reserve_slots(view_indices.size());
  view_set_->get_cache().load_images(list_slot_images(view_indices, key_));
}

void SlotCache::store_images(std::span<const int> view_indices, const std::string& key) const {
  view_set_->get_cache().store_images(list_slot_images(view_indices, key));
}

SharedBlob SlotCache::share_image(int view_index, const std::string& key) const {
  if (view_set_->is_streamed()) return view_set_->get_cache().share_image({key, view_index}, get_slot_bytes());
  return {SharedBlob::OnDevice{{buffer_, get_slot(view_index)}, DeviceEvent(view_set_->get_context())},
          get_slot_bytes()};
}

void SlotCache::publish_image(int view_index) {
  if (!listener_) return;
  published_views_.push_back(view_index);
  if (!view_set_->is_streamed()) flush_published_images(key_);
}

void SlotCache::flush_published_images(const std::string& key) {
  for (const int view_index : std::exchange(published_views_, {})) listener_(view_index, share_image(view_index, key));
}

std::vector<SlotImage> SlotCache::list_slot_images(std::span<const int> view_indices, const std::string& key) const {
  std::vector<SlotImage> images;
  for (int slot = 0; slot < std::ssize(view_indices); ++slot)
    images.push_back(make_slot_image(slot, key, view_indices[slot]));
  return images;
}

}  // namespace rayknit::mvs
