#pragma once

#include <array>

#include "rayknit/scene/rgbd.h"

namespace rayknit::rgbd {

/// A 16 x 12 grid of a frame's mean depths and intensities, a global descriptor for frames that lack features.
class Thumbnail {
 public:
  Thumbnail() = default;
  Thumbnail(const RgbdFrame& frame, double units_per_metre, double max_depth_m);

  /// Returns zero for identical views, and about one for unrelated views.
  [[nodiscard]] double compute_distance(const Thumbnail& other) const;

 private:
  static constexpr int column_count = 16;
  static constexpr int row_count = 12;

  std::array<float, column_count * row_count> depths_m_{};
  std::array<float, column_count * row_count> intensities_{};
};

/// Returns the median of the valid depths on a grid of 80 x 60 pixels, divided by `reduction` along each axis, or zero
/// if none is valid.
double compute_median_depth_m(const RgbdFrame& frame, double units_per_metre, double max_depth_m, int reduction = 1);

}  // namespace rayknit::rgbd
