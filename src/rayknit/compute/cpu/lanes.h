#pragma once

// Loads and stores of packs.

#include <cstring>
#include <utility>

#include "rayknit/compute/atomic.h"
#include "rayknit/compute/cpu/elementary.h"
#include "rayknit/compute/cpu/float4_pack.h"

namespace rayknit::RAYKNIT_TARGET {

/// The halves of a 64-bit value in each lane.
struct IntPair {
  Int low;
  Int high;
};

DEVICE IntVector load_vector(const void* source) {
  IntVector vector;
  std::memcpy(&vector, source, sizeof vector);
  return vector;
}

/// Returns the even and the odd groups of `group_size` lanes of the concatenation of `a` and `b`.
template <int group_size, int... i>
DEVICE IntPair deinterleave(IntVector a, IntVector b, std::integer_sequence<int, i...> /*lanes*/) {
  return {Int(shuffle<(i + i / group_size * group_size)...>(a, b)),
          Int(shuffle<(i + i / group_size * group_size + group_size)...>(a, b))};
}

/// Returns the index of the 64-bit element that unzip() moves to `lane`.
DEVICE constexpr int get_zipped_index(int lane) { return lane / 4 * 2 + lane % 2 + lane % 4 / 2 * (lane_count / 2); }

/// Deinterleaves within each group of four lanes, which on AVX2 is much cheaper than a shuffle across groups.
template <int... i>
DEVICE IntPair unzip(IntVector a, IntVector b, std::integer_sequence<int, i...> /*lanes*/) {
  const FloatVector x = from_bits(Int(a)).v, y = from_bits(Int(b)).v;
  return {to_bits(Real(shuffle<(2 * get_zipped_index(i))...>(x, y))),
          to_bits(Real(shuffle<(2 * get_zipped_index(i) + 1)...>(x, y)))};
}

template <int... i>
DEVICE void interleave(void* destination, IntVector even, IntVector odd, std::integer_sequence<int, i...> /*lanes*/) {
  const IntVector halves[2] = {shuffle<(i / 2 + i % 2 * lane_count)...>(even, odd),
                               shuffle<((i + lane_count) / 2 + i % 2 * lane_count)...>(even, odd)};
  std::memcpy(destination, halves, sizeof halves);
}

DEVICE IntPair load_pair(const void* source) {
  const IntVector a = load_vector(source), b = load_vector(static_cast<const char*>(source) + sizeof(IntVector));
#if RAYKNIT_LANES == 8
  const auto [low, high] = unzip(a, b, LaneSequence{});
  const auto restore_order = [](Int x) ALWAYS_INLINE {
    return Int(IntVector(_mm256_permute4x64_epi64(WideVector(x.v), 0xd8)));
  };
  return {restore_order(low), restore_order(high)};
#else
  return deinterleave<1>(a, b, LaneSequence{});
#endif
}

DEVICE void store_pair(std::uint64_t* destination, IntPair pair) {
  interleave(destination, pair.low.v, pair.high.v, LaneSequence{});
}

/// Loads source[stride * i] into lane i, for a stride of 1 or 2.
template <int stride = 1, std::integral T>
DEVICE Int load(const T* source) {
  if constexpr (sizeof(T) == 4) {
    return stride == 1 ? Int(load_vector(source)) : load_pair(source).low;
  } else if constexpr (stride == 2) {
    static_assert(sizeof(T) == 2);
    return Int(load_vector(source)) & 0xffff;
  } else {
    typedef T Narrow __attribute__((vector_size(sizeof(T) * lane_count)));  // NOLINT(modernize-use-using)
    Narrow narrow;
    std::memcpy(&narrow, source, sizeof narrow);
    return Int(__builtin_convertvector(narrow, IntVector));
  }
}

template <int stride = 1>
DEVICE Real load(const float* source) {
  return from_bits(load<stride>(reinterpret_cast<const std::int32_t*>(source)));
}

DEVICE Double load(const double* source) {
  return {DoubleVector(load_vector(source)), DoubleVector(load_vector(source + lane_count / 2))};
}

DEVICE void store(float* destination, Real value) { std::memcpy(destination, &value.v, sizeof value.v); }
DEVICE void store(std::int32_t* destination, Int value) { std::memcpy(destination, &value.v, sizeof value.v); }

DEVICE void store(double* destination, Double value) {
  std::memcpy(destination, &value.low, sizeof value.low);
  std::memcpy(destination + lane_count / 2, &value.high, sizeof value.high);
}

template <class T, class Pack>
DEVICE void store(T* destination, Pack value, Mask mask) {
#if RAYKNIT_LANES == 16
  if constexpr (std::integral<T> && sizeof(T) == 2 && std::same_as<Pack, Int>)
    return _mm512_mask_cvtepi32_storeu_epi16(destination, mask.bits, WideVector(value.v));
#endif
  if (!any(!mask)) {
    for (int i = 0; i < lane_count; ++i) destination[i] = static_cast<T>(value.v[i]);
    return;
  }
  for (int i = 0; i < lane_count; ++i) {
    if ((to_bitmask(mask) >> i & 1) != 0) destination[i] = static_cast<T>(value.v[i]);
  }
}

/// The lanes of a pack in memory. Loading a lane takes one operation, and extracting it from a register up to three.
struct StoredLanes {
  alignas(sizeof(IntVector)) std::int32_t values[lane_count];

  DEVICE explicit StoredLanes(Int pack) {
#if RAYKNIT_LANES == 16
    // Skylake is slow to forward the upper half of a 64-byte store to a load.
    _mm256_store_epi32(values, _mm512_castsi512_si256(WideVector(pack.v)));
    _mm256_store_epi32(values + 8, _mm512_extracti64x4_epi64(WideVector(pack.v), 1));
#else
    store(values, pack);
#endif
    asm("" : "+m"(values));
  }
};

/// Returns base[index] in each lane.
template <std::integral T>
DEVICE Int gather(const T* base, Int index) {
#if RAYKNIT_LANES == 16
  if constexpr (sizeof(T) == 4) return Int(IntVector(_mm512_i32gather_epi32(WideVector(index.v), base, 4)));
  if constexpr (std::same_as<T, std::uint16_t>)
    return Int(IntVector(_mm512_i32gather_epi32(WideVector(index.v), base, 2))) & 0xffff;
#endif
  IntVector values{};
  UNROLL
  for (int i = 0; i < lane_count; ++i) {
    T value;
    std::memcpy(&value, base + index.v[i], sizeof value);
    values[i] = static_cast<std::int32_t>(value);
  }
  return Int(values);
}

DEVICE Real gather(const float* base, Int index) {
  return from_bits(gather(reinterpret_cast<const std::int32_t*>(base), index));
}

#if RAYKNIT_LANES >= 8
/// Loads the 64 bits at each of base[indices[0]], base[indices[1]], base[indices[4]] and base[indices[5]]. A broadcast
/// from memory and a blend need no shuffle unit, unlike an insertion.
template <class T>
DEVICE __m256i load_four_pairs(const T* base, const std::int32_t* indices) {
  const auto broadcast = [&](int i) ALWAYS_INLINE {
    double value = 0;
    std::memcpy(&value, base + indices[i], sizeof value);
    return _mm256_set1_pd(value);
  };
  return _mm256_castpd_si256(_mm256_blend_pd(_mm256_blend_pd(broadcast(0), broadcast(1), 2),
                                             _mm256_blend_pd(broadcast(4), broadcast(5), 8), 12));
}
#endif

/// Returns in lane i the 64 bits that start at base[indices[i]], which are one element or two consecutive ones.
template <class T>
DEVICE IntPair load_pairs(const T* base, const std::int32_t* indices) {
  WideVector halves[2] = {};
  UNROLL
  for (int half = 0; half < 2; ++half) {
    const std::int32_t* first = indices + 2 * half;
#if RAYKNIT_LANES == 16
    halves[half] =
        _mm512_inserti64x4(_mm512_castsi256_si512(load_four_pairs(base, first)), load_four_pairs(base, first + 8), 1);
#elif RAYKNIT_LANES == 8
    halves[half] = load_four_pairs(base, first);
#else
    long long values[2];
    std::memcpy(&values[0], base + first[0], sizeof values[0]);
    std::memcpy(&values[1], base + first[1], sizeof values[1]);
    halves[half] = WideVector{values[0], values[1]};
#endif
  }
  return unzip(IntVector(halves[0]), IntVector(halves[1]), LaneSequence{});
}

/// Returns the 64 bits that start at base[index].
template <class T>
DEVICE IntPair gather_pair(const T* base, Int index) {
#if RAYKNIT_LANES == 16
  const WideVector low = _mm512_i32gather_epi64(_mm512_castsi512_si256(WideVector(index.v)), base, sizeof(T));
  const WideVector high = _mm512_i32gather_epi64(_mm512_extracti64x4_epi64(WideVector(index.v), 1), base, sizeof(T));
  return deinterleave<1>(IntVector(low), IntVector(high), LaneSequence{});
#else
  return load_pairs(base, StoredLanes(index).values);
#endif
}

/// Prefetches the cache lines around base[index], assuming that the lanes' indices are close. `index` may be invalid.
template <class T>
DEVICE void prefetch(const T* base, Int index) {
  const auto address = reinterpret_cast<std::uintptr_t>(base);
  const StoredLanes indices(index);
  UNROLL
  for (int i = 0; i < lane_count; i += 4) {
    __builtin_prefetch(reinterpret_cast<const void*>(address + indices.values[i] * sizeof(T)), 0, 2);
  }
}

/// Returns table[index] for a table of 16 entries, which fits in registers.
DEVICE Int lookup(const std::int32_t* table, Int index) {
#if RAYKNIT_LANES == 16
  return Int(IntVector(_mm512_permutexvar_epi32(WideVector(index.v), WideVector(load_vector(table)))));
#elif RAYKNIT_LANES == 8
  const WideVector low = _mm256_permutevar8x32_epi32(WideVector(load_vector(table)), WideVector(index.v));
  const WideVector high = _mm256_permutevar8x32_epi32(WideVector(load_vector(table + 8)), WideVector(index.v));
  return select(index < 8, Int(IntVector(low)), Int(IntVector(high)));
#else
  return gather(table, index);
#endif
}

DEVICE Real lookup(const float* table, Int index) {
  return from_bits(lookup(reinterpret_cast<const std::int32_t*>(table), index));
}

/// Stores `value` in base[index] for the lanes of `mask`.
template <class T, class Pack>
DEVICE void scatter(T* base, Int index, Pack value, Mask mask) {
#if RAYKNIT_LANES == 16
  if constexpr (sizeof(T) == 4 && std::same_as<Pack, std::conditional_t<std::integral<T>, Int, Real>>)
    return _mm512_mask_i32scatter_epi32(base, mask.bits, WideVector(index.v), WideVector(value.v), 4);
#endif
  for (int i = 0; i < lane_count; ++i) {
    if ((to_bitmask(mask) >> i & 1) != 0) base[index.v[i]] = static_cast<T>(value.v[i]);
  }
}

/// Atomically stores max(base[index], value) in base[index] for the lanes of `mask`.
DEVICE void scatter_max(std::uint64_t* base, Int index, IntPair value, Mask mask) {
  std::uint64_t values[lane_count];
  store_pair(values, value);
  for (int i = 0; i < lane_count; ++i) {
    if ((to_bitmask(mask) >> i & 1) != 0) atomic_max(base + index.v[i], values[i]);
  }
}

}  // namespace rayknit::RAYKNIT_TARGET
