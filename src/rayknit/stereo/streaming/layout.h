#pragma once

#include "rayknit/compute/target.h"
#include "rayknit/stereo/level_view.h"

namespace rayknit::mvs {

/// Returns an image side at a pyramid level. Level 0 has the full size, and each further level half, rounded up.
constexpr int compute_level_size(int full_size, int level_index) {
  return (full_size + (1 << level_index) - 1) >> level_index;
}

/// The memory layout of one pyramid level. Every slot has the size of the largest view, plus padding.
struct Layout {
  int width = 0;
  int height = 0;

  [[nodiscard]] int get_pitch() const {
    return (width + padding_px + max_lane_count - 1) / max_lane_count * max_lane_count;
  }
  [[nodiscard]] int get_row_count() const { return height + padding_px; }
  [[nodiscard]] std::size_t get_layer_size() const { return static_cast<std::size_t>(get_pitch()) * get_row_count(); }
  /// Returns the index of pixel (0, 0) in its layer.
  [[nodiscard]] std::size_t get_origin_index() const { return margin_px * (get_pitch() + std::size_t{1}); }
  /// Returns the number of padding elements before the first layer of an array, and after the last.
  [[nodiscard]] std::size_t get_guard_size() const { return static_cast<std::size_t>(padding_px) * get_pitch(); }
  /// Returns the layout that is `level_count` levels coarser.
  [[nodiscard]] Layout downsample(int level_count) const {
    return {compute_level_size(width, level_count), compute_level_size(height, level_count)};
  }
};

}  // namespace rayknit::mvs
