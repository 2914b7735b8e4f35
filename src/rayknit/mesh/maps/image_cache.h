#pragma once

#include <list>
#include <span>

#include "rayknit/compute/buffer.h"
#include "rayknit/mesh/maps/layout.h"

namespace rayknit::ortho {

/// Reads the views' depth maps and photos on demand, and keeps the most recently used ones in device memory.
class MapImageCache {
 public:
  /// Returns the device memory of a view's two images, and the host memory that reading them needs.
  static std::size_t estimate_resident_bytes(const MapView& view, int photo_reduction = 1);
  static std::size_t estimate_reading_bytes(const MapView& view);

  /// Up to `read_count` views are read in parallel, and `capacity_bytes` must suffice for that many.
  MapImageCache(const Context& context, const MapViews& views, const MapLayout& layout, std::size_t capacity_bytes,
                std::size_t read_count);

  enum class Contents {
    depth,
    /// The depth map, and the photo if a previous read has found masked pixels in it.
    depth_and_mask,
    depth_and_photo
  };
  /// A photo that was not requested has null pixels.
  struct Images {
    DeviceDepths depths;
    DevicePhoto photo;
  };

  /// Calls body(view_index, images) in the order of `view_indices`.
  void for_each_view(std::span<const int> view_indices, Contents contents,
                     const std::function<void(int, const Images&)>& body);

  /// Returns whether a read of the view's photo has found masked pixels, here or on the rank that reported it.
  [[nodiscard]] bool has_mask(int view_index) const { return entries_[view_index].has_mask; }
  void set_has_mask(int view_index, bool value) { entries_[view_index].has_mask = value; }

 private:
  /// An image's values in device memory. The CPU uses them in place, since a copy would take as long as reading them.
  template <class T>
  struct ResidentValues {
    Array<T> on_host = {};
    Buffer<T> on_gpu = {};

    void assign(const Context& context, Array<T> values) {
      if (!context.on_gpu()) return on_host.swap(values);
      on_gpu = {context, values.size()};
      on_gpu.upload(values);
    }
    [[nodiscard]] std::size_t size() const { return on_host.size() + on_gpu.size(); }
    [[nodiscard]] T* data() { return on_host.empty() ? on_gpu.data() : on_host.data(); }
  };

  struct Entry {
    ResidentValues<float> depths = {};
    ResidentValues<Rgba> pixels = {};
    Buffer<Float4> lens_lattice = {};
    texturing::ColorImage photo = {};
    bool has_mask = false;
    /// The entry's position in `usage_order_`, if it is there.
    std::optional<std::list<int>::iterator> usage = {};
  };

  [[nodiscard]] bool needs_photo(int view_index, Contents contents) const;
  /// Makes the views the most recently used ones, and evicts others until all fit.
  void reserve_entries(std::span<const int> view_indices);
  void read_missing_images(std::span<const int> view_indices, Contents contents);
  [[nodiscard]] std::size_t get_entry_bytes(int view_index) const;

  const Context& context_;
  const MapViews& views_;
  const MapLayout& layout_;
  std::size_t capacity_bytes_, read_count_, reserved_bytes_ = 0;
  std::vector<Entry> entries_;
  /// The least recently used view is first.
  std::list<int> usage_order_;
};

}  // namespace rayknit::ortho
