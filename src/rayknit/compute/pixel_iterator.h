#pragma once

#include "rayknit/compute/kernel.h"

namespace rayknit::RAYKNIT_TARGET {

/// Tracks the x and y of a pack of pixels that advances through an image by a fixed step, without a division at each
/// step.
struct PixelIterator {
  DEVICE PixelIterator(int first_pixel, int step, int image_width)
      : width(static_cast<float>(image_width)),
        step_x(static_cast<float>(step % image_width)),
        step_y(static_cast<float>(step / image_width)) {  // NOLINT(bugprone-integer-division)
    const Real column = to_real(get_lane_indices() + first_pixel % image_width);
    const Real wrapped_rows = lane_count == 1 ? Real(0.f) : to_real(to_int((column + 0.5f) / width));
    x = column - wrapped_rows * width;
    y = wrapped_rows + to_real(Int(first_pixel / image_width));
  }

  DEVICE void advance() {
    x += step_x;
    y += step_y;
    const Mask wraps = x >= width;
    x = select(wraps, x - width, x);
    y = select(wraps, y + 1.f, y);
  }

  float width, step_x, step_y;
  Real x, y;
};

}  // namespace rayknit::RAYKNIT_TARGET
