#pragma once

// Loads and stores of packs for a caller's arrays, which have strides, other element types and no padding at the end.

#include "rayknit/compute/kernel.h"
#include "rayknit/compute/view.h"

#ifdef __CUDACC__
#include <cuda_fp16.h>
#endif

namespace rayknit::RAYKNIT_TARGET {

#ifdef __CUDACC__

DEVICE Real from_half(Int bits) { return __half2float(__ushort_as_half(static_cast<unsigned short>(bits))); }
DEVICE Int to_half(Real x) { return __half_as_ushort(__float2half_rn(x)); }

#elif RAYKNIT_LANES == 16

DEVICE Real from_half(Int bits) { return Real(_mm512_cvtph_ps(_mm512_cvtepi32_epi16(WideVector(bits.v)))); }
DEVICE Int to_half(Real x) {
  return Int(IntVector(_mm512_cvtepu16_epi32(_mm512_maskz_cvtps_ph(0xffff, x.v, _MM_FROUND_TO_NEAREST_INT))));
}

#elif RAYKNIT_LANES == 8

DEVICE Real from_half(Int bits) {
  const auto wide = WideVector(bits.v);
  return Real(_mm256_cvtph_ps(_mm_packus_epi32(_mm256_castsi256_si128(wide), _mm256_extracti128_si256(wide, 1))));
}
DEVICE Int to_half(Real x) {
  return Int(IntVector(_mm256_cvtepu16_epi32(_mm256_cvtps_ph(x.v, _MM_FROUND_TO_NEAREST_INT))));
}

#else

/// The exponents' biases differ by 112. A subnormal half is its mantissa times 2^-24.
DEVICE Real from_half(Int bits) {
  const Int magnitude = bits & 0x7fff;
  const Int normal = (magnitude << 13) + select(magnitude > 0x7bff, Int(224 << 23), Int(112 << 23));
  return from_bits(select(magnitude < 0x400, to_bits(to_real(magnitude) * 0x1p-24f), normal) | (bits & 0x8000) << 16);
}

/// Rounds to nearest, ties to even. Adding 0.5 rounds a small number to a multiple of 2^-24.
DEVICE Int to_half(Real x) {
  const Int magnitude = to_bits(x) & 0x7fffffff;
  const Int subnormal = to_bits(from_bits(magnitude) + 0.5f) - (126 << 23);
  const Int normal = min((magnitude - (112 << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13, Int(0x7c00));
  const Int rounded = select(magnitude > 0x7f800000, Int(0x7e00), select(magnitude < 113 << 23, subnormal, normal));
  return rounded | (shift_right(to_bits(x), 16) & 0x8000);
}

#endif

DEVICE Real load_pack(const float* source) { return load(source); }
DEVICE Real load_pack(const double* source) { return to_real(load(source)); }
DEVICE Real load_pack(const Half* source) {
#if RAYKNIT_LANES == 8
  // The compiler does not see that widening the bits and packing them again cancel.
  return Real(_mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(source))));
#else
  return from_half(load(&source->bits));
#endif
}

DEVICE void store_pack(float* destination, Real value) { store(destination, value); }
DEVICE void store_pack(double* destination, Real value) { store(destination, to_double(value)); }
DEVICE void store_pack(Half* destination, Real value) { store(&destination->bits, to_half(value), true); }

/// Loads source[stride * lane] into the first `count` lanes, and zero into the others.
template <class T>
DEVICE Real load_partial(const T* source, int count, std::int64_t stride = 1) {
  if constexpr (lane_count == 1) {
    return count > 0 ? load_pack(source) : Real(0.f);
  } else {
    if (stride == 1 && count >= lane_count) [[likely]] {
      return load_pack(source);
    }
    T values[lane_count];
    UNROLL
    for (int lane = 0; lane < lane_count; ++lane) values[lane] = lane < count ? source[stride * lane] : T{};
    return load_pack(values);
  }
}

template <class T>
DEVICE void store_partial(T* destination, Real value, int count, std::int64_t stride = 1) {
  if ((lane_count == 1 || stride == 1) && count >= lane_count) return store_pack(destination, value);
  T values[lane_count];
  store_pack(values, value);
  for (int lane = 0; lane < min(count, lane_count); ++lane) destination[stride * lane] = values[lane];
}

template <class T>
DEVICE float load_scalar(const T* source) {
  const T value = *source;
  if constexpr (std::same_as<T, Half>) {
    return get_first_lane(from_half(Int(value.bits)));
  } else {
    return static_cast<float>(value);
  }
}

template <class T>
DEVICE void store_scalar(T* destination, float value) {
  if constexpr (std::same_as<T, Half>) {
    destination->bits = static_cast<std::uint16_t>(get_first_lane(to_half(Real(value))));
  } else {
    *destination = value;
  }
}

/// Returns base[index] in the lanes of `mask`, and zero in the others. base[0] must be readable.
template <class T>
DEVICE Real gather_masked(const T* base, Int index, Mask mask) {
  if constexpr (lane_count == 1) {
    return any(mask) ? load_pack(base + get_first_lane(index)) : Real(0.f);
  } else {
    alignas(64) std::int32_t indices[lane_count];
    store(indices, select(mask, index, Int(0)));
    T values[lane_count];
    UNROLL
    for (int lane = 0; lane < lane_count; ++lane) values[lane] = base[indices[lane]];
    return select(mask, load_pack(values), Real(0.f));
  }
}

/// Returns floor(x). If x is NaN or exceeds any image size, the result is far outside any image.
DEVICE Int floor_to_int(Real x) {
  const Real bounded = clamp(x, -0x1p24f, 0x1p24f);
  const Int truncated = to_int(bounded);
  return select(to_real(truncated) > bounded, truncated - 1, truncated);
}

}  // namespace rayknit::RAYKNIT_TARGET
