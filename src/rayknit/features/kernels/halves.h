#pragma once

// Arithmetic on pairs of adjacent 16-bit pixels, which are the halves of each lane of an Int.

#include "rayknit/compute/kernel.h"

namespace rayknit::RAYKNIT_TARGET {

#if RAYKNIT_LANES > 1

using HalfVector = std::int16_t __attribute__((vector_size(4 * lane_count)));
using UnsignedHalfVector = std::uint16_t __attribute__((vector_size(4 * lane_count)));

/// Subtracts with wraparound.
DEVICE Int subtract_halves(Int a, Int b) { return Int(IntVector(UnsignedHalfVector(a.v) - UnsignedHalfVector(b.v))); }

/// The minimum and the maximum are signed.
DEVICE Int min_halves(Int a, Int b) {
  return Int(IntVector(HalfVector(a.v) < HalfVector(b.v) ? HalfVector(a.v) : HalfVector(b.v)));
}
DEVICE Int max_halves(Int a, Int b) {
  return Int(IntVector(HalfVector(a.v) > HalfVector(b.v) ? HalfVector(a.v) : HalfVector(b.v)));
}

/// Sets all bits of each half of `value` that equals the half of `a` or of `b`.
DEVICE Int find_equal_halves(Int value, Int a, Int b) {
  return Int(IntVector((HalfVector(value.v) == HalfVector(a.v)) | (HalfVector(value.v) == HalfVector(b.v))));
}

/// Loads source[2 i + offset] and the next pixel into lane i. `source` is aligned to four bytes.
template <int offset = 0>
DEVICE Int load_halves(const std::uint16_t* source) {
  return Int(load_vector(source + offset));
}

DEVICE void store_halves(std::uint16_t* destination, Int value) { std::memcpy(destination, &value.v, sizeof value.v); }

/// Loads one pixel into each lane.
DEVICE Int load_pixels(const std::uint16_t* source) {
#if RAYKNIT_LANES == 16
  return Int(IntVector(_mm512_maskz_cvtepu16_epi32(0xffff, _mm256_loadu_epi16(source))));
#elif RAYKNIT_LANES == 8
  return Int(IntVector(_mm256_cvtepu16_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(source)))));
#else
  return load(source);
#endif
}

/// Stores each lane, whose value must fit, as one pixel.
DEVICE void store_pixels(std::uint16_t* destination, Int value) {
  using PixelVector = std::uint16_t __attribute__((vector_size(2 * lane_count)));
  const PixelVector pixels = __builtin_convertvector(value.v, PixelVector);
  std::memcpy(destination, &pixels, sizeof pixels);
}

#else

DEVICE Int join_halves(int low, int high) { return static_cast<Int>((low & 0xffffU) | (high & 0xffffU) << 16); }

#ifdef __CUDACC__
DEVICE Int subtract_halves(Int a, Int b) { return static_cast<Int>(__vsub2(a, b)); }
DEVICE Int min_halves(Int a, Int b) { return static_cast<Int>(__vmins2(a, b)); }
DEVICE Int max_halves(Int a, Int b) { return static_cast<Int>(__vmaxs2(a, b)); }

template <int offset = 0>
DEVICE Int load_halves(const std::uint16_t* source) {
  const auto* words = reinterpret_cast<const Int*>(source + (offset & ~1));
  return offset % 2 == 0 ? __ldg(words) : static_cast<Int>(__byte_perm(__ldg(words), __ldg(words + 1), 0x5432));
}

DEVICE void store_halves(std::uint16_t* destination, Int value) { *reinterpret_cast<Int*>(destination) = value; }
#else
DEVICE int get_low_half(Int x) { return static_cast<std::int16_t>(x); }
DEVICE Int subtract_halves(Int a, Int b) {
  return join_halves(get_low_half(a) - get_low_half(b), (a >> 16) - (b >> 16));
}
DEVICE Int min_halves(Int a, Int b) {
  return join_halves(min(get_low_half(a), get_low_half(b)), min(a >> 16, b >> 16));
}
DEVICE Int max_halves(Int a, Int b) {
  return join_halves(max(get_low_half(a), get_low_half(b)), max(a >> 16, b >> 16));
}

template <int offset = 0>
DEVICE Int load_halves(const std::uint16_t* source) {
  return join_halves(source[offset], source[offset + 1]);
}

DEVICE void store_halves(std::uint16_t* destination, Int value) { std::memcpy(destination, &value, sizeof value); }
#endif

DEVICE Int find_equal_halves(Int value, Int a, Int b) {
  const auto is_equal = [&](unsigned bits) { return ((value ^ a) & bits) == 0 || ((value ^ b) & bits) == 0 ? -1 : 0; };
  return join_halves(is_equal(0xffff), is_equal(0xffff0000));
}

DEVICE Int load_pixels(const std::uint16_t* source) { return *source; }
DEVICE void store_pixels(std::uint16_t* destination, Int value) { *destination = static_cast<std::uint16_t>(value); }

#endif

/// Returns source[0] in the low half and source[1] in the high half, at any alignment.
DEVICE std::int32_t load_pixel_pair(const std::uint16_t* source) {
#ifdef __CUDACC__
  return join_halves(__ldg(source), __ldg(source + 1));
#else
  std::int32_t pair = 0;
  std::memcpy(&pair, source, sizeof pair);
  return pair;
#endif
}

DEVICE void prefetch_pixels([[maybe_unused]] const std::uint16_t* address) {
#ifndef __CUDACC__
  __builtin_prefetch(address, 0, 2);
#endif
}

}  // namespace rayknit::RAYKNIT_TARGET
