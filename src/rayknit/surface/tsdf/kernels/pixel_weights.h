#pragma once

// The encoding of a DepthImage that has `has_pixel_weights`. It lets two loads fetch all four values of a pixel.

#include "rayknit/compute/elements.h"

namespace rayknit::RAYKNIT_TARGET {

/// Returns the float nearest to `depth` whose low byte is `cosine` in units of 1/128. That changes the depth by at most
/// 2^-16 of its value. The cosine is with a ray of unit depth, so it may exceed one.
DEVICE Real encode_cosine(Real depth, Real cosine) {
  // This limits the truncation band's length along a ray to five times its thickness.
  constexpr float min_cosine = 0.2f;
  const Int code = round_to_int(clamp(128.f * cosine, 128 * min_cosine, 255.f));
  return from_bits((((to_bits(depth) & 0x7fffffff) - code + 128) & ~255) + code);
}

/// Returns zero where the depth is missing.
DEVICE Real decode_cosine(Real depth) { return to_real(to_bits(depth) & 255) * (1.f / 128); }

/// Stores `weight`, from 0 to 1, in the seven bits of alpha that is_opaque() ignores.
DEVICE Int encode_weight(Int color, Real weight) { return (color & ~0x7f000000) | round_to_int(127.f * weight) << 24; }

DEVICE Real decode_weight(Int color) { return to_real(color >> 24 & 127) * (1.f / 127); }

}  // namespace rayknit::RAYKNIT_TARGET
