#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "rayknit/stereo/streaming/view_set.h"

namespace rayknit::mvs {

class SharedBlob;
struct SlotImage;

/// Receives a view's final image as one layer of the level's Layout.
using ImageListener = std::function<void(int view_index, const SharedBlob& layer)>;

/// How long the slots of a streamed view set exist. Those of another one are always permanent.
enum class SlotLifetime { one_pass, permanent };

/// The slots of one kind of image: consecutive layers in device memory, each surrounded by zero padding. It exchanges
/// their contents with the view set's cache.
class SlotCache {
 public:
  SlotCache() = default;
  SlotCache(const ViewSet& view_set, int level_index, std::size_t pixel_bytes, SlotLifetime lifetime);

  /// The key of the current version of the images.
  [[nodiscard]] const std::string& get_key() const { return key_; }
  void set_key(std::string key) { key_ = std::move(key); }

  /// Unless the slots are permanent, these allocate at least `slot_count` zeroed ones, and free them.
  void reserve_slots(std::size_t slot_count);
  void release_slots();
  void clear_slots(std::size_t slot_count) const;

  [[nodiscard]] std::size_t get_slot_bytes() const { return layout_.get_layer_size() * pixel_bytes_; }
  [[nodiscard]] SlotImage make_slot_image(int slot, const std::string& key, int view_index) const;

  /// Returns whether the blob store has all of these views' images under `key`.
  [[nodiscard]] bool is_stored(std::span<const int> view_indices, const std::string& key) const;
  /// Copies the current version of the image of view_indices[i] into slot i.
  void load_images(std::span<const int> view_indices);
  /// Copies slot i as the image of view_indices[i] under `key`.
  void store_images(std::span<const int> view_indices, const std::string& key) const;

  /// Returns a view's image under `key`, or from its slot if the view set is not streamed. The image must be final.
  [[nodiscard]] SharedBlob share_image(int view_index, const std::string& key) const;
  void set_listener(ImageListener listener) { listener_ = std::move(listener); }
  /// Passes a view's image to the listener, if there is one. Call it once the last kernel that writes the image has
  /// been enqueued. In a streamed view set, the listener is called by flush_published_images().
  void publish_image(int view_index);
  /// Call it once the published images have been stored under `key`.
  void flush_published_images(const std::string& key);

 protected:
  /// Returns the address of an element of slot 0, or null if there are no slots.
  [[nodiscard]] void* get_element(std::size_t index) const {
    return buffer_ ? buffer_->data() + (layout_.get_guard_size() + index) * pixel_bytes_ : nullptr;
  }
  [[nodiscard]] Layout get_layout() const { return layout_; }

 private:
  [[nodiscard]] std::byte* get_slot(std::size_t slot) const {
    return static_cast<std::byte*>(get_element(slot * layout_.get_layer_size()));
  }
  [[nodiscard]] std::vector<SlotImage> list_slot_images(std::span<const int> view_indices,
                                                        const std::string& key) const;

  const ViewSet* view_set_ = nullptr;
  Layout layout_;
  std::size_t pixel_bytes_ = 0;
  bool is_permanent_ = false;
  std::size_t slot_count_ = 0;
  /// The results of share_image() keep it alive.
  std::shared_ptr<Buffer<std::byte>> buffer_;
  std::string key_;
  ImageListener listener_;
  std::vector<int> published_views_;
};

}  // namespace rayknit::mvs
