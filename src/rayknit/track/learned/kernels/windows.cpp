// Kernels that sample windows of a correlation volume and extract patches of an image, and their adjoints.

#include "rayknit/track/learned/correlation_kernel_args.h"
#include "rayknit/track/learned/kernels/window.h"

namespace rayknit::RAYKNIT_TARGET {

using namespace learned;

template <class T>
DEVICE void run(const SampleVolume<T>& kernel, WarpItem warp) {
  // The number of window columns that stay in registers during the loop over the rows.
  constexpr int strip_width = 7;
  const View<const T, 5>& volume = kernel.volume;
  const int width = static_cast<int>(volume.shape[2]);
  const int pixel_count = static_cast<int>(volume.shape[1]) * width;
  const int items_per_edge = (pixel_count + gpu_warp_size - 1) / gpu_warp_size;
  const int edge = warp.item / items_per_edge;
  const int start = warp.item % items_per_edge * gpu_warp_size;
  const int n = 2 * kernel.radius + 1;
  for (int p = start + get_rank_in_warp(); p < min(start + gpu_warp_size, pixel_count); p += warp_lane_count) {
    const int count = min(pixel_count - p, lane_count);
    const T* base = &volume(edge, p / width, p % width);
    alignas(64) float xs[lane_count] = {};
    alignas(64) float ys[lane_count] = {};
    alignas(64) std::int32_t offsets[lane_count] = {};
    for (int lane = 0, x = p % width, y = p / width; lane < count; ++lane, y += ++x / width, x %= width) {
      xs[lane] = kernel.coordinates(edge, 0, y, x);
      ys[lane] = kernel.coordinates(edge, 1, y, x);
      offsets[lane] = static_cast<std::int32_t>(&volume(edge, y, x) - base);
    }
    const WindowAxis x_axis(load(xs), kernel.radius);
    const WindowAxis y_axis(load(ys), kernel.radius);
    for (int left = 0; left < n; left += strip_width) {
      Real previous_row[strip_width] = {};
      for (int row = 0; row <= n; ++row) {
        const Int y = y_axis.first + row;
        const Mask has_row = y > -1 && y < static_cast<int>(volume.shape[3]);
        const Int row_offset = load(offsets) + select(has_row, y, Int(0)) * static_cast<int>(volume.strides[3]);
        Real values[strip_width + 1];
        UNROLL
        for (int i = 0; i <= strip_width; ++i) {
          const Int x = x_axis.first + (left + i);
          const Mask inside = has_row && x > -1 && x < static_cast<int>(volume.shape[4]);
          values[i] = gather_masked(base, row_offset + multiply(x, static_cast<int>(volume.strides[4])), inside);
        }
        UNROLL
        for (int i = 0; i < strip_width; ++i) {
          const Real interpolated = x_axis.interpolate(values[i], values[i + 1]);
          if (row > 0 && left + i < n) {
            store_partial(&kernel.windows(edge, left + i, row - 1) + p,
                          y_axis.interpolate(previous_row[i], interpolated), count);
          }
          previous_row[i] = interpolated;
        }
      }
    }
  }
}

template <class T>
DEVICE void run(const SampleVolumeBackward<T>& kernel, WarpItem warp) {
  const View<T, 5>& volume = kernel.volume;
  const int width = static_cast<int>(volume.shape[2]);
  const int height = static_cast<int>(volume.shape[1]);
  const int x = warp.item % width;
  const int y = warp.item / width % height;
  const int edge = warp.item / width / height;
  const SampleWindow window(kernel.coordinates(edge, 0, y, x), kernel.coordinates(edge, 1, y, x), kernel.radius);
  for (int i = get_rank_in_warp(); i < square(window.side); i += warp_size) {
    const int column = i % window.side;
    const int row = i / window.side;
    if (!is_in_range(window.get_left() + column, volume.shape[4]) ||
        !is_in_range(window.get_top() + row, volume.shape[3]))
      continue;
    store_scalar(&volume(edge, y, x, window.get_top() + row, window.get_left() + column),
                 window.compute_pixel_gradient(column, row, [&](int a, int b) ALWAYS_INLINE {
                   return load_scalar(&kernel.windows(edge, a, b, y, x));
                 }));
  }
}

template <class T>
DEVICE void run(const ExtractPatches<T>& kernel, WarpItem warp) {
  const int batch = warp.item / static_cast<int>(kernel.patches.shape[1]);
  const int patch = warp.item % static_cast<int>(kernel.patches.shape[1]);
  const SampleWindow window(kernel.coordinates(batch, patch, 0), kernel.coordinates(batch, patch, 1), kernel.radius);
  for (int channel = get_rank_in_warp(); channel < kernel.images.shape[1]; channel += warp_size) {
    T* __restrict destination = &kernel.patches(batch, patch, channel);
    for (int y = window.get_top(); y < window.get_top() + window.side; ++y) {
      for (int x = window.get_left(); x < window.get_left() + window.side; ++x) {
        const bool inside = is_in_range(y, kernel.images.shape[2]) && is_in_range(x, kernel.images.shape[3]);
        *destination++ = inside ? kernel.images(batch, channel, y, x) : T{};
      }
    }
  }
}

template <class T>
DEVICE void run(const ExtractPatchesBackward<T>& kernel, WarpItem warp) {
  const int batch = warp.item / static_cast<int>(kernel.images.shape[1]);
  const int channel = warp.item % static_cast<int>(kernel.images.shape[1]);
  for (int patch = 0; patch < kernel.patches.shape[1]; ++patch) {
    const SampleWindow window(kernel.coordinates(batch, patch, 0), kernel.coordinates(batch, patch, 1), kernel.radius);
    for (int i = get_rank_in_warp(); i < square(window.side); i += warp_size) {
      const int x = window.get_left() + i % window.side;
      const int y = window.get_top() + i / window.side;
      if (!is_in_range(y, kernel.images.shape[2]) || !is_in_range(x, kernel.images.shape[3])) continue;
      T* destination = &kernel.images(batch, channel, y, x);
      store_scalar(destination,
                   load_scalar(destination) +
                       load_scalar(&kernel.patches(batch, patch, channel, i / window.side, i % window.side)));
    }
    sync_warp();
  }
}

}  // namespace rayknit::RAYKNIT_TARGET

#define RAYKNIT_WINDOW_KERNELS(T)                   \
  RAYKNIT_KERNEL(learned::SampleVolume<T>);         \
  RAYKNIT_KERNEL(learned::SampleVolumeBackward<T>); \
  RAYKNIT_KERNEL(learned::ExtractPatches<T>);       \
  RAYKNIT_KERNEL(learned::ExtractPatchesBackward<T>)
RAYKNIT_EACH_FEATURE_TYPE(RAYKNIT_WINDOW_KERNELS);
