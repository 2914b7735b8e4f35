#pragma once

// A window of n x n samples, with n = 2 radius + 1, is interpolated from (n + 1) x (n + 1) pixels.

#include "rayknit/compute/elements.h"

namespace rayknit::RAYKNIT_TARGET {

/// One axis of a window: its first pixel, and the interpolation weight of the upper of each sample's two pixels.
struct WindowAxis {
  Int first;
  Real fraction;

  DEVICE WindowAxis(Real coordinate, int radius) {
    const Int integer_part = floor_to_int(coordinate);
    first = integer_part - radius;
    fraction = clamp(coordinate - to_real(integer_part), 0.f, 1.f);
  }

  [[nodiscard]] DEVICE Real interpolate(Real lower, Real upper) const { return lower + fraction * (upper - lower); }
};

/// A window around one position.
struct SampleWindow {
  DEVICE SampleWindow(float center_x, float center_y, int radius)
      : x(center_x, radius), y(center_y, radius), side(2 * radius + 2) {}

  [[nodiscard]] DEVICE int get_left() const { return get_first_lane(x.first); }
  [[nodiscard]] DEVICE int get_top() const { return get_first_lane(y.first); }

  /// The adjoint of the interpolation. Returns the gradient of the window's pixel at (column, row), where
  /// get_gradient(a, b) is that of sample (a, b).
  DEVICE float compute_pixel_gradient(int column, int row, auto get_gradient) const {
    const float fraction_x = get_first_lane(x.fraction);
    const float fraction_y = get_first_lane(y.fraction);
    float sum = 0;
    UNROLL
    for (int corner = 0; corner < 4; ++corner) {
      const int a = column - corner / 2;
      const int b = row - corner % 2;
      if (!is_in_range(a, side - 1) || !is_in_range(b, side - 1)) continue;
      sum += (corner / 2 != 0 ? fraction_x : 1 - fraction_x) * (corner % 2 != 0 ? fraction_y : 1 - fraction_y) *
             get_gradient(a, b);
    }
    return sum;
  }

  WindowAxis x, y;
  int side;
};

}  // namespace rayknit::RAYKNIT_TARGET
