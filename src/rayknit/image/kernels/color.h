#pragma once

// Packed Rgba colors and bilinear interpolation in kernels.

#include "rayknit/compute/kernel.h"
#include "rayknit/geometry/vector.h"

namespace rayknit::RAYKNIT_TARGET {

/// Returns false for masked pixels and for the zero padding around an image.
DEVICE Mask is_opaque(Int color) { return color < 0; }

/// Returns `color`, with alpha set to zero in the lanes where `opaque` is false.
DEVICE Int clear_alpha_unless(Mask opaque, Int color) { return select(opaque, color, color & 0xffffff); }

DEVICE Real get_channel(Int color, int channel) { return to_real(color >> 8 * channel & 255); }

DEVICE Vec3<Real> unpack_color(Int color) {
  return {get_channel(color, 0), get_channel(color, 1), get_channel(color, 2)};
}

/// Rounds channel values in [0, 255] to an opaque color.
DEVICE Int pack_color(Vec3<Real> color) {
  return round_to_int(color.x) | round_to_int(color.y) << 8 | round_to_int(color.z) << 16 |
         static_cast<int>(0xff000000);
}

/// Interpolates between four values of fetch(index), in an array whose rows have `pitch` elements. `right_step` and
/// `down_step` are the index offsets of the next column and the next row.
template <class Fetch>
DEVICE auto interpolate_bilinear(Real x, Real y, int pitch, Int right_step, Int down_step, Fetch fetch) {
  const Int column = to_int(x);
  const Int row = to_int(y);
  const Int corner = row * pitch + column;
  const auto interpolate_row = [&](Int index) {
    const auto left = fetch(index);
    return left + (x - to_real(column)) * (fetch(index + right_step) - left);
  };
  const auto top = interpolate_row(corner);
  return top + (y - to_real(row)) * (interpolate_row(corner + down_step) - top);
}

}  // namespace rayknit::RAYKNIT_TARGET
