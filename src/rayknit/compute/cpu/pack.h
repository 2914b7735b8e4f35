#pragma once

// SIMD packs and their arithmetic, implemented with the compiler's vector extensions.

#include <cstdint>
#include <utility>

#include "rayknit/compute/scalar.h"

#ifdef __x86_64__
#include <immintrin.h>
#else
#include <arm_neon.h>
#endif

// Expands to the x86 intrinsic `name` for the target's vector width.
#if RAYKNIT_LANES == 16
#define RAYKNIT_X86(name) _mm512_##name
#elif RAYKNIT_LANES == 8
#define RAYKNIT_X86(name) _mm256_##name
#else
#define RAYKNIT_X86(name) _mm_##name
#endif

namespace rayknit::RAYKNIT_TARGET {

// Without these declarations, the overloads below would hide the scalar ones.
using rayknit::abs;
using rayknit::max;
using rayknit::min;
using rayknit::select;
using rayknit::sqrt;

inline constexpr int lane_count = RAYKNIT_LANES;

using FloatVector = float __attribute__((vector_size(4 * lane_count)));
using IntVector = std::int32_t __attribute__((vector_size(4 * lane_count)));
using UnsignedVector = std::uint32_t __attribute__((vector_size(4 * lane_count)));
using ByteVector = std::uint8_t __attribute__((vector_size(4 * lane_count)));
using WideVector = long long __attribute__((vector_size(4 * lane_count)));

/// Selects `indices` from the concatenation of `a` and `b`.
template <int... indices, class Vector>
DEVICE Vector shuffle(Vector a, Vector b) {
  return __builtin_shufflevector(a, b, indices...);
}

/// One boolean for each lane. Combine masks with &&, || and !, which do not short-circuit.
struct Mask {
#if RAYKNIT_LANES == 16
  using Bits = __mmask16;
  DEVICE Mask(bool value = false) : bits(value ? 0xffff : 0) {}
#else
  using Bits = IntVector;
  DEVICE Mask(bool value = false) : bits(Bits{} - (value ? 1 : 0)) {}
#endif
  DEVICE explicit Mask(Bits lanes) : bits(lanes) {}

  DEVICE friend Mask operator&&(Mask a, Mask b) { return Mask(Bits(a.bits & b.bits)); }
  DEVICE friend Mask operator||(Mask a, Mask b) { return Mask(Bits(a.bits | b.bits)); }
  DEVICE friend Mask operator!(Mask a) { return Mask(Bits(~a.bits)); }

  Bits bits;
};

/// Returns an integer whose bit i is lane i.
DEVICE unsigned to_bitmask(Mask mask) {
#if RAYKNIT_LANES == 16
  return mask.bits;
#elif defined(__x86_64__)
  return RAYKNIT_X86(movemask_ps)(FloatVector(mask.bits));
#else
  return vaddvq_u32(uint32x4_t(mask.bits & IntVector{1, 2, 4, 8}));
#endif
}

DEVICE bool any(Mask mask) { return to_bitmask(mask) != 0; }

#if RAYKNIT_LANES == 16
#define RAYKNIT_COMPARE(Pack, op, intrinsic, predicate)                      \
  DEVICE friend Mask operator op(Pack a, Pack b) {                           \
    return Mask(intrinsic(Pack::Native(a.v), Pack::Native(b.v), predicate)); \
  }
#else
#define RAYKNIT_COMPARE(Pack, op, intrinsic, predicate) \
  DEVICE friend Mask operator op(Pack a, Pack b) { return Mask(a.v op b.v); }
#endif

#define RAYKNIT_ARITHMETIC(Pack, op)                                                                           \
  DEVICE friend Pack operator op(Pack a, Pack b) { return Pack(decltype(a.v)(Operand(a.v) op Operand(b.v))); } \
  DEVICE friend void operator op## = (Pack & a, Pack b) { a = a op b; }

struct Real {
  using Native = FloatVector;
  using Operand = FloatVector;

  Real() = default;
  DEVICE Real(float value) : v(value - FloatVector{}) {}
  DEVICE explicit Real(FloatVector lanes) : v(lanes) {}

  RAYKNIT_ARITHMETIC(Real, +)
  RAYKNIT_ARITHMETIC(Real, -)
  RAYKNIT_ARITHMETIC(Real, *)
  RAYKNIT_ARITHMETIC(Real, /)
  RAYKNIT_COMPARE(Real, <, _mm512_cmp_ps_mask, _CMP_LT_OQ)
  RAYKNIT_COMPARE(Real, <=, _mm512_cmp_ps_mask, _CMP_LE_OQ)
  RAYKNIT_COMPARE(Real, >, _mm512_cmp_ps_mask, _CMP_GT_OQ)
  RAYKNIT_COMPARE(Real, >=, _mm512_cmp_ps_mask, _CMP_GE_OQ)
  DEVICE friend Real operator-(Real a) { return Real(-a.v); }

  FloatVector v;
};

struct Int {
  using Native = WideVector;
  /// Inactive lanes contain arbitrary values, so arithmetic is unsigned and may wrap around.
  using Operand = UnsignedVector;

  Int() = default;
  template <std::integral T>
  DEVICE Int(T value) : v(IntVector{} + static_cast<std::int32_t>(value)) {}
  DEVICE explicit Int(IntVector lanes) : v(lanes) {}

  RAYKNIT_ARITHMETIC(Int, +)
  RAYKNIT_ARITHMETIC(Int, -)
  RAYKNIT_ARITHMETIC(Int, *)
  RAYKNIT_ARITHMETIC(Int, &)
  RAYKNIT_ARITHMETIC(Int, |)
  RAYKNIT_ARITHMETIC(Int, ^)
  RAYKNIT_COMPARE(Int, <, _mm512_cmp_epi32_mask, _MM_CMPINT_LT)
  RAYKNIT_COMPARE(Int, >, _mm512_cmp_epi32_mask, _MM_CMPINT_NLE)
  RAYKNIT_COMPARE(Int, ==, _mm512_cmp_epi32_mask, _MM_CMPINT_EQ)
  RAYKNIT_COMPARE(Int, !=, _mm512_cmp_epi32_mask, _MM_CMPINT_NE)
  DEVICE friend Int operator<<(Int a, int bits) { return Int(a.v << bits); }
  DEVICE friend Int operator>>(Int a, int bits) { return Int(a.v >> bits); }

  IntVector v;
};

#undef RAYKNIT_COMPARE
#undef RAYKNIT_ARITHMETIC

DEVICE Real to_real(Int x) { return Real(__builtin_convertvector(x.v, FloatVector)); }
/// Rounds towards zero.
DEVICE Int to_int(Real x) { return Int(__builtin_convertvector(x.v, IntVector)); }
DEVICE Int to_bits(Real x) { return Int(IntVector(x.v)); }
DEVICE Real from_bits(Int bits) { return Real(FloatVector(bits.v)); }
/// A logical shift; operator>> is an arithmetic shift.
DEVICE Int shift_right(Int x, int bits) { return Int(IntVector(UnsignedVector(x.v) >> bits)); }
/// Multiplies with wraparound on every target, whereas operator* must not overflow on single-lane targets.
DEVICE Int multiply(Int a, Int b) { return a * b; }

DEVICE Real select(Mask mask, Real if_true, Real if_false) {
#if RAYKNIT_LANES == 16
  return Real(_mm512_mask_blend_ps(mask.bits, if_false.v, if_true.v));
#elif defined(__x86_64__)
  return Real(RAYKNIT_X86(blendv_ps)(if_false.v, if_true.v, FloatVector(mask.bits)));
#else
  return Real(vbslq_f32(uint32x4_t(mask.bits), if_true.v, if_false.v));
#endif
}

DEVICE Int select(Mask mask, Int if_true, Int if_false) {
  return to_bits(select(mask, from_bits(if_true), from_bits(if_false)));
}

#ifdef __x86_64__
DEVICE Real min(Real a, Real b) { return Real(RAYKNIT_X86(min_ps)(a.v, b.v)); }
DEVICE Real max(Real a, Real b) { return Real(RAYKNIT_X86(max_ps)(a.v, b.v)); }
DEVICE Real sqrt(Real x) { return Real(RAYKNIT_X86(sqrt_ps)(x.v)); }
#else
DEVICE Real min(Real a, Real b) { return Real(vminnmq_f32(a.v, b.v)); }
DEVICE Real max(Real a, Real b) { return Real(vmaxnmq_f32(a.v, b.v)); }
DEVICE Real sqrt(Real x) { return Real(vsqrtq_f32(x.v)); }
#endif

DEVICE Int min(Int a, Int b) { return Int(a.v < b.v ? a.v : b.v); }
DEVICE Int max(Int a, Int b) { return Int(a.v > b.v ? a.v : b.v); }
DEVICE Real abs(Real x) { return from_bits(to_bits(x) & 0x7fffffff); }

/// See the scalar overload. It uses 2^t = 2^n * 2^f, where adding 1.5 * 2^23 leaves n = round(t) in the low bits.
DEVICE Real exp_negative(Real x) {
  const Real t = min(x, 20.f) * -1.44269504f;
  const Real shifted = t + 0x1.8p23f;
  const Real f = t - (shifted - 0x1.8p23f);
  const Real power = 0.99992807f + f * (0.69326099f + f * (0.24261112f + f * 0.05517167f));
  return from_bits(to_bits(power) + (to_bits(shifted) << 23));
}

/// Returns the sum of the absolute differences of each lane's four bytes.
DEVICE Int sum_absolute_differences(Int a, Int b) {
  const auto x = ByteVector(a.v);
  const auto y = ByteVector(b.v);
  const ByteVector difference = (x > y ? x : y) - (x < y ? x : y);
#ifdef __x86_64__
  const WideVector halves = RAYKNIT_X86(maddubs_epi16)(WideVector(difference), RAYKNIT_X86(set1_epi8)(1));
  return Int(IntVector(RAYKNIT_X86(madd_epi16)(halves, RAYKNIT_X86(set1_epi16)(1))));
#else
  return Int(IntVector(vpaddlq_u16(vpaddlq_u8(difference))));
#endif
}

using LaneSequence = std::make_integer_sequence<int, lane_count>;

template <int distance, int... i>
DEVICE float add_halves(FloatVector x, std::integer_sequence<int, i...> lanes) {
  if constexpr (distance == 0) {
    return x[0];
  } else {
    return add_halves<distance / 2>(x + shuffle<(i ^ distance)...>(x, x), lanes);
  }
}

DEVICE float sum_lanes(Real x) { return add_halves<lane_count / 2>(x.v, LaneSequence{}); }

DEVICE int get_first_lane(Int x) { return x.v[0]; }
DEVICE float get_first_lane(Real x) { return x.v[0]; }

/// Returns i in lane i.
DEVICE Int get_lane_indices() {
  IntVector indices{};
  UNROLL
  for (int i = 0; i < lane_count; ++i) indices[i] = i;
  return Int(indices);
}

}  // namespace rayknit::RAYKNIT_TARGET
