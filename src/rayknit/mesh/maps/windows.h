#pragma once

// The host's operations on windows and planes.

#include "rayknit/compute/launch.h"
#include "rayknit/mesh/maps/kernel_args.h"

namespace rayknit::ortho {

inline bool is_empty(const Window& window) { return window.get_width() <= 0 || window.get_height() <= 0; }

/// Returns a grid without positions for an empty window.
inline Grid get_grid(const Window& window) { return {max(window.get_width(), 0), max(window.get_height(), 0)}; }

inline std::size_t count_cells(const Window& window) {
  return is_empty(window) ? 0 : static_cast<std::size_t>(window.get_width()) * window.get_height();
}

inline Window intersect(const Window& a, const Window& b) {
  return {max(a.left, b.left), max(a.top, b.top), min(a.right, b.right), min(a.bottom, b.bottom)};
}

inline Window pad_window(const Window& window, int margin) {
  return {window.left - margin, window.top - margin, window.right + margin, window.bottom + margin};
}

/// Extends `window`, which may be empty, to the cell (x, y).
inline void add_cell(Window& window, int x, int y) {
  window = is_empty(window)
               ? Window{x, y, x + 1, y + 1}
               : Window{min(window.left, x), min(window.top, y), max(window.right, x + 1), max(window.bottom, y + 1)};
}

/// Returns the smallest window that covers `window` at a level that is coarser by `shift`.
inline Window coarsen_window(const Window& window, int shift) {
  return {window.left >> shift, window.top >> shift, -(-window.right >> shift), -(-window.bottom >> shift)};
}

inline Window refine_window(const Window& window, int shift) {
  return {window.left << shift, window.top << shift, window.right << shift, window.bottom << shift};
}

/// The values are uninitialized.
template <class T>
Plane<T> allocate_plane(Scratch& scratch, const Window& window) {
  return {scratch.allocate<T>(count_cells(window) + max_lane_count), window};
}

template <class T>
Plane<T> allocate_zeroed_plane(Scratch& scratch, const Window& window) {
  return {scratch.allocate_zeroed<T>(count_cells(window) + max_lane_count), window};
}

template <class T>
Image<T> download_plane(const Context& context, const Plane<T>& plane) {
  Image<T> image(plane.window.get_width(), plane.window.get_height());
  context.backend().download(image.values.data(), plane.values, image.pixels() * sizeof(T));
  return image;
}

/// Owns a plane in device memory whose window starts at the cell (0, 0).
class DevicePlane {
 public:
  DevicePlane(const Context& context, const Image<float>& image)
      : values_(context, image.pixels() + max_lane_count), window_{0, 0, image.width, image.height} {
    values_.upload(image.values);
  }

  [[nodiscard]] Plane<float> get() const { return {values_.data(), window_}; }

 private:
  Buffer<float> values_;
  Window window_;
};

}  // namespace rayknit::ortho
