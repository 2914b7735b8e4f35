#pragma once

#include "rayknit/stereo/streaming/slot_cache.h"

namespace rayknit::mvs {

/// Images of one layout in device memory, each surrounded by zero padding.
template <class T>
class LayerArray {
 public:
  LayerArray() = default;
  LayerArray(const Context& context, Layout layout, int layer_count)
      : layout_(layout), buffer_(context, 2 * layout.get_guard_size() + layer_count * layout.get_layer_size()) {}

  /// Returns the address of pixel (0, 0) of layer 0.
  [[nodiscard]] T* get_origin() const { return get_first_layer() + layout_.get_origin_index(); }
  /// Returns the address at which layer 0 begins, including its margin.
  [[nodiscard]] T* get_first_layer() const { return buffer_.data() + layout_.get_guard_size(); }

  void clear() { buffer_.clear(); }

 private:
  Layout layout_;
  Buffer<T> buffer_;
};

/// One image for every view of a ViewSet at one pyramid level. The images of the current batch are in slots, which are
/// laid out like the layers of a LayerArray.
template <class T>
class ViewImages : public SlotCache {
 public:
  ViewImages() = default;
  ViewImages(const ViewSet& view_set, int level_index, SlotLifetime lifetime = SlotLifetime::one_pass)
      : SlotCache(view_set, level_index, sizeof(T), lifetime) {}

  /// These return null while there are no slots.
  [[nodiscard]] T* get_origin() const { return static_cast<T*>(get_element(get_layout().get_origin_index())); }
  [[nodiscard]] T* get_first_layer() const { return static_cast<T*>(get_element(0)); }
};

}  // namespace rayknit::mvs
