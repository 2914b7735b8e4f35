#pragma once

// Fast approximations for kernels whose results are weights or scores.

#include "rayknit/compute/kernel.h"

namespace rayknit::RAYKNIT_TARGET {

// Division and square root are slow only with 16 lanes: CUDA kernels already use approximate instructions. Unlike those
// of SSE and AVX2, AVX-512's approximations give the same bits on every processor.

/// Returns 1 / x, with a relative error of at most 2^-14.
DEVICE Real approximate_reciprocal(Real x) {
#if RAYKNIT_LANES == 16
  return Real(_mm512_rcp14_ps(x.v));
#else
  return 1.f / x;
#endif
}

/// Returns 1 / sqrt(x), with a relative error of at most 2^-14.
DEVICE Real approximate_inverse_sqrt(Real x) {
#if RAYKNIT_LANES == 16
  return Real(_mm512_rsqrt14_ps(x.v));
#elif defined(__CUDACC__)
  return rsqrtf(x);
#else
  return 1.f / sqrt(x);
#endif
}

/// Returns exp_negative(x), interpolated linearly between the powers of two (Schraudolph 1999). The result is exact at
/// zero, and at most 6.2% too large.
DEVICE Real approximate_exp_negative(Real x) {
  return from_bits(to_int(min(x, Real(20.f)) * (-1.44269504f * 0x1p23f) + 127 * 0x1p23f));
}

}  // namespace rayknit::RAYKNIT_TARGET
