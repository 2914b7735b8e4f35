#pragma once

// Arithmetic on Int lanes that each contain two signed 16-bit values.

#include "rayknit/compute/kernel.h"

namespace rayknit::RAYKNIT_TARGET {

#if RAYKNIT_LANES == 1

DEVICE Int get_low_half(Int pair) { return static_cast<std::int16_t>(pair); }
DEVICE Int join_halves(Int low, Int high) { return (low & 0xffff) | high << 16; }

DEVICE Int add_pairs(Int a, Int b) { return join_halves(get_low_half(a) + get_low_half(b), (a >> 16) + (b >> 16)); }
DEVICE Int subtract_pairs(Int a, Int b) {
  return join_halves(get_low_half(a) - get_low_half(b), (a >> 16) - (b >> 16));
}
DEVICE Int shift_pairs_right(Int pair, int bits) {
  return join_halves((pair & 0xffff) >> bits, shift_right(pair, 16 + bits));
}
DEVICE Int dot_pairs(Int a, Int b) { return get_low_half(a) * get_low_half(b) + (a >> 16) * (b >> 16); }
DEVICE Int scale_pairs(Int a, Int b) {
  return join_halves((get_low_half(a) * get_low_half(b) + 0x4000) >> 15, ((a >> 16) * (b >> 16) + 0x4000) >> 15);
}
DEVICE Int permute_bytes(Int word, std::uint32_t indices) {
  Int result = 0;
  for (int shift = 0; shift < 32; shift += 8) {
    if (const int index = static_cast<int>(indices >> shift & 255); index < 4)
      result |= (word >> 8 * index & 255) << shift;
  }
  return result;
}

#else

using HalfVector = std::uint16_t __attribute__((vector_size(4 * lane_count)));

DEVICE Int add_pairs(Int a, Int b) { return Int(IntVector(HalfVector(a.v) + HalfVector(b.v))); }
DEVICE Int subtract_pairs(Int a, Int b) { return Int(IntVector(HalfVector(a.v) - HalfVector(b.v))); }
/// A logical shift of each half.
DEVICE Int shift_pairs_right(Int pair, int bits) { return Int(IntVector(HalfVector(pair.v) >> bits)); }

/// Returns the product of the low halves plus that of the high halves.
DEVICE Int dot_pairs(Int a, Int b) {
#ifdef __x86_64__
  return Int(IntVector(RAYKNIT_X86(madd_epi16)(WideVector(a.v), WideVector(b.v))));
#else
  const auto x = int16x8_t(a.v), y = int16x8_t(b.v);
  return Int(IntVector(vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y))));
#endif
}

/// Returns a b / 2^15, rounded, in each half.
DEVICE Int scale_pairs(Int a, Int b) {
#ifdef __x86_64__
  return Int(IntVector(RAYKNIT_X86(mulhrs_epi16)(WideVector(a.v), WideVector(b.v))));
#else
  return Int(IntVector(vqrdmulhq_s16(int16x8_t(a.v), int16x8_t(b.v))));
#endif
}

/// Each byte of `indices` selects one of the four bytes of `word`, or zero if it is 0x80.
DEVICE Int permute_bytes(Int word, std::uint32_t indices) {
  const Int table_indices = (get_lane_indices() & 3) * 0x04040404 + indices;
#ifdef __x86_64__
  return Int(IntVector(RAYKNIT_X86(shuffle_epi8)(WideVector(word.v), WideVector(table_indices.v))));
#else
  return Int(IntVector(vqtbl1q_u8(uint8x16_t(word.v), uint8x16_t(table_indices.v))));
#endif
}

#endif

}  // namespace rayknit::RAYKNIT_TARGET
