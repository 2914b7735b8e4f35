#pragma once

// Packs of doubles, with as many lanes as the packs of floats.

#include "rayknit/compute/cpu/pack.h"

namespace rayknit::RAYKNIT_TARGET {

using DoubleVector = double __attribute__((vector_size(4 * lane_count)));

#define RAYKNIT_ARITHMETIC(op)                                                                        \
  DEVICE friend Double operator op(Double a, Double b) { return {a.low op b.low, a.high op b.high}; } \
  DEVICE friend void operator op## = (Double & a, Double b) { a = a op b; }

struct Double {
  Double() = default;
  DEVICE Double(double value) : low(value - DoubleVector{}), high(low) {}
  DEVICE Double(DoubleVector first, DoubleVector second) : low(first), high(second) {}
  RAYKNIT_ARITHMETIC(+)
  RAYKNIT_ARITHMETIC(-)
  RAYKNIT_ARITHMETIC(*)
  RAYKNIT_ARITHMETIC(/)
  DEVICE friend Double operator-(Double a) { return {-a.low, -a.high}; }

  DoubleVector low, high;
};

#undef RAYKNIT_ARITHMETIC

DEVICE Double to_double(Real x) {
#if RAYKNIT_LANES == 16
  return {_mm512_cvtps_pd(_mm512_castps512_ps256(x.v)), _mm512_cvtps_pd(_mm512_extractf32x8_ps(x.v, 1))};
#elif RAYKNIT_LANES == 8
  return {_mm256_cvtps_pd(_mm256_castps256_ps128(x.v)), _mm256_cvtps_pd(_mm256_extractf128_ps(x.v, 1))};
#elif defined(__x86_64__)
  return {_mm_cvtps_pd(x.v), _mm_cvtps_pd(_mm_movehl_ps(x.v, x.v))};
#else
  return {vcvt_f64_f32(vget_low_f32(x.v)), vcvt_high_f64_f32(x.v)};
#endif
}

DEVICE Real to_real(Double x) {
#if RAYKNIT_LANES == 16
  return Real(_mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(x.low)), _mm512_cvtpd_ps(x.high), 1));
#elif RAYKNIT_LANES == 8
  return Real(_mm256_set_m128(_mm256_cvtpd_ps(x.high), _mm256_cvtpd_ps(x.low)));
#elif defined(__x86_64__)
  return Real(_mm_movelh_ps(_mm_cvtpd_ps(x.low), _mm_cvtpd_ps(x.high)));
#else
  return Real(vcvt_high_f32_f64(vcvt_f32_f64(x.low), x.high));
#endif
}

// Values that differ by less than the smallest float compare equal.
DEVICE Mask operator<(Double a, Double b) { return to_real(a - b) < 0.f; }
DEVICE Mask operator>(Double a, Double b) { return to_real(a - b) > 0.f; }
DEVICE Mask operator>=(Double a, Double b) { return to_real(a - b) >= 0.f; }

DEVICE Double select(Mask mask, Double if_true, Double if_false) {
  const Double set = to_double(select(mask, Real(1.f), Real(0.f)));
  return {set.low > 0 ? if_true.low : if_false.low, set.high > 0 ? if_true.high : if_false.high};
}

DEVICE Double min(Double a, Double b) { return {a.low < b.low ? a.low : b.low, a.high < b.high ? a.high : b.high}; }
DEVICE Double max(Double a, Double b) { return {a.low > b.low ? a.low : b.low, a.high > b.high ? a.high : b.high}; }
DEVICE Double abs(Double x) { return max(-x, x); }

DEVICE Double sqrt(Double x) {
#ifdef __x86_64__
  return {RAYKNIT_X86(sqrt_pd)(x.low), RAYKNIT_X86(sqrt_pd)(x.high)};
#else
  return {vsqrtq_f64(x.low), vsqrtq_f64(x.high)};
#endif
}

DEVICE double sum_lanes(Double x) {
  const DoubleVector pair_sums = x.low + x.high;
  double sum = 0;
  for (int i = 0; i < lane_count / 2; ++i) sum += pair_sums[i];
  return sum;
}

}  // namespace rayknit::RAYKNIT_TARGET
