#pragma once

// Dot products of descriptors, four values at a time in each lane. Values are below 128 and a whole dot product is
// below 2^16, so without a dot product instruction the two halves of a lane accumulate in 16 bits.

#include "rayknit/compute/kernel.h"
#include "rayknit/features/matching_kernel_args.h"

#if defined(__x86_64__) && RAYKNIT_LANES >= 8
#define RAYKNIT_MAY_HAVE_VNNI
#endif

namespace rayknit::RAYKNIT_TARGET {

/// Loads four values of a descriptor, which the CPU reads in place at any alignment.
DEVICE std::int32_t load_descriptor_word(const std::int32_t* word) {
#ifdef __CUDACC__
  return *word;
#else
  std::int32_t values = 0;
  std::memcpy(&values, word, sizeof values);
  return values;
#endif
}

/// Sums that start at `zero` and are updated by add_products(). to_neighbor() converts one to the format of
/// features::TwoNeighbors.
struct WordProducts {
  static constexpr int zero = -features::dot_product_bias;

  DEVICE static Int add_products(Int sums, Int a, Int b) {
#if defined(__CUDACC__)
    return __dp4a(a, b, sums);
#elif defined(RAYKNIT_MAY_HAVE_VNNI)
    // The target's compiler flags do not include VNNI, so dispatch_byte_products() guards these instructions.
#if RAYKNIT_LANES == 16
    asm("vpdpbusd %2, %1, %0" : "+v"(sums.v) : "v"(a.v), "v"(b.v));
#else
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums.v) : "x"(a.v), "x"(b.v));
#endif
    return sums;
#elif defined(__ARM_FEATURE_DOTPROD) && RAYKNIT_LANES > 1
    return Int(IntVector(vdotq_s32(int32x4_t(sums.v), int8x16_t(a.v), int8x16_t(b.v))));
#else
    UNROLL
    for (int shift = 0; shift < 32; shift += 8) sums += (a >> shift & 255) * (b >> shift & 255);
    return sums;
#endif
  }

  DEVICE static Int to_neighbor(Int sums, Int index) { return sums << 16 | index; }
};

#if RAYKNIT_LANES > 1 && !defined(__ARM_FEATURE_DOTPROD)

struct HalfProducts {
  static constexpr int zero = features::dot_product_bias;

  DEVICE static Int add_products(Int sums, Int a, Int b) {
#ifdef __x86_64__
    Int result(IntVector(
        RAYKNIT_X86(add_epi16)(WideVector(sums.v), RAYKNIT_X86(maddubs_epi16)(WideVector(a.v), WideVector(b.v)))));
    // This keeps the compiler from reassociating the sums, which would spill registers.
    asm("" : "+v"(result.v));
    return result;
#else
    const auto x = uint8x16_t(a.v), y = uint8x16_t(b.v);
    const uint16x8_t products = vpaddq_u16(vmull_u8(vget_low_u8(x), vget_low_u8(y)), vmull_high_u8(x, y));
    return Int(IntVector(vaddq_u16(uint16x8_t(sums.v), products)));
#endif
  }

  DEVICE static Int to_neighbor(Int sums, Int index) { return ((sums + (sums << 16)) & ~0xffff) | index; }
};

#endif

/// Calls body(products) with the fastest of WordProducts and HalfProducts on this processor.
DEVICE void dispatch_byte_products(auto body) {
#if RAYKNIT_LANES == 1 || defined(__ARM_FEATURE_DOTPROD)
  body(WordProducts{});
#else
#ifdef RAYKNIT_MAY_HAVE_VNNI
  if (lane_count == 16 ? __builtin_cpu_supports("avx512vnni") : __builtin_cpu_supports("avxvnni"))
    return body(WordProducts{});
#endif
  body(HalfProducts{});
#endif
}

}  // namespace rayknit::RAYKNIT_TARGET
