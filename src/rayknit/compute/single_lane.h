#pragma once

// The pack interface with one lane, for a CUDA thread or a processor without SIMD. cpu/lanes.h documents each function.

#include <cstdint>
#include <cstring>

#include "rayknit/compute/atomic.h"
#include "rayknit/compute/float4.h"
#include "rayknit/compute/scalar.h"

namespace rayknit::RAYKNIT_TARGET {

using Real = float;
using Int = std::int32_t;
using Mask = bool;
using Double = double;
using Float4Pack = Float4;

inline constexpr int lane_count = 1;

struct IntPair {
  Int low;
  Int high;
};

DEVICE Int get_lane_indices() { return 0; }
DEVICE Int get_first_lane(Int x) { return x; }
DEVICE Real get_first_lane(Real x) { return x; }
DEVICE unsigned to_bitmask(Mask mask) { return mask ? 1 : 0; }
DEVICE float sum_lanes(Real x) { return x; }

DEVICE double sum_lanes(Double x) { return x; }
DEVICE Double to_double(Real x) { return x; }
DEVICE Real to_real(Double x) { return narrow(x); }
DEVICE Real to_real(Int x) { return static_cast<float>(x); }
DEVICE Int to_int(Real x) { return static_cast<Int>(x); }
DEVICE Int shift_right(Int x, Int bits) { return static_cast<Int>(static_cast<std::uint32_t>(x) >> bits); }
DEVICE Int multiply(Int a, Int b) {
  return static_cast<Int>(static_cast<std::uint32_t>(a) * static_cast<std::uint32_t>(b));
}

DEVICE Int to_bits(Real x) {
  Int bits = 0;
  memcpy(&bits, &x, sizeof bits);
  return bits;
}

DEVICE Real from_bits(Int bits) {
  Real x = 0;
  memcpy(&x, &bits, sizeof x);
  return x;
}

DEVICE Int sum_absolute_differences(Int a, Int b) {
#ifdef __CUDACC__
  return static_cast<Int>(__vsadu4(a, b));
#else
  Int sum = 0;
  for (int shift = 0; shift < 32; shift += 8) sum += __builtin_abs((a >> shift & 255) - (b >> shift & 255));
  return sum;
#endif
}

template <int stride = 1>
DEVICE Real load(const float* source) {
  return *source;
}

template <int stride = 1, std::integral T>
DEVICE Int load(const T* source) {
  return static_cast<Int>(*source);
}

DEVICE Double load(const double* source) { return *source; }

template <int stride = 1>
DEVICE Float4Pack load_float4(const Float4* source) {
  return *source;
}

template <int stride = 1>
DEVICE Float4Pack gather_float4(const Float4* base, const std::int32_t* indices) {
  return base[stride * std::ptrdiff_t{*indices}];
}

template <int stride = 1>
DEVICE void store_float4(Float4* destination, const Float4Pack& values, int count = 1) {
  if (count > 0) *destination = values;
}

DEVICE IntPair split(std::uint64_t value) { return {static_cast<Int>(value), static_cast<Int>(value >> 32)}; }
DEVICE std::uint64_t join(IntPair pair) {
  return std::uint64_t{static_cast<std::uint32_t>(pair.high)} << 32 | static_cast<std::uint32_t>(pair.low);
}

DEVICE IntPair load_pair(const std::uint64_t* source) { return split(*source); }
DEVICE void store_pair(std::uint64_t* destination, IntPair pair) { *destination = join(pair); }

DEVICE void store(float* destination, Real value, Mask mask = true) {
  if (mask) *destination = value;
}

DEVICE void store(double* destination, Double value) { *destination = value; }

template <std::integral T>
DEVICE void store(T* destination, Int value, Mask mask = true) {
  if (mask) *destination = static_cast<T>(value);
}

DEVICE void store_interleaved(float* destination, Real even, Real odd) {
  destination[0] = even;
  destination[1] = odd;
}

DEVICE Real lookup(const float* table, Int index) { return table[index]; }
DEVICE Int lookup(const std::int32_t* table, Int index) { return table[index]; }

DEVICE Real gather(const float* base, Int index) { return base[index]; }

template <std::integral T>
DEVICE Int gather(const T* base, Int index) {
  return static_cast<Int>(base[index]);
}

template <class T>
DEVICE void prefetch(const T* /*base*/, Int /*index*/) {}

DEVICE IntPair gather_pair(const std::uint64_t* base, Int index) { return split(base[index]); }
DEVICE IntPair gather_pair(const std::uint32_t* base, Int index) {
  return {static_cast<Int>(base[index]), static_cast<Int>(base[index + 1])};
}

template <class T, class Value>
DEVICE void scatter(T* base, Int index, Value value, Mask mask) {
  if (mask) base[index] = static_cast<T>(value);
}

DEVICE void scatter_max(std::uint64_t* base, Int index, IntPair value, Mask mask) {
  if (mask) atomic_max(base + index, join(value));
}

}  // namespace rayknit::RAYKNIT_TARGET
