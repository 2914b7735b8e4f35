#pragma once

// Arithmetic functions on scalars. SIMD packs have the same overloads (cpu/lanes.h), so a template that uses only these
// runs on float in a CUDA thread, on a pack on the CPU and on double in tests.

#include <cmath>
#include <concepts>
#include <cstdint>

// Inlining is forced, because the linker would otherwise merge copies built for different instruction sets.
#ifdef __CUDACC__
#define HOST_DEVICE __host__ __device__ __forceinline__
#define DEVICE __device__ __forceinline__
#define OUT_OF_LINE __device__ __noinline__ inline
#define OUT_OF_LINE_ON_CPU DEVICE
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
#define UNROLL_ON_GPU UNROLL
#define UNROLL_FOR_LOADS _Pragma("unroll 8")
#else
#define HOST_DEVICE [[gnu::always_inline]] inline
#define DEVICE [[gnu::always_inline]] inline
// These two are for long functions with several callers, in a target's own namespace.
#define OUT_OF_LINE [[gnu::noinline]] inline
#define OUT_OF_LINE_ON_CPU OUT_OF_LINE
#ifdef __SANITIZE_ADDRESS__
// Unrolled code with sanitizer instrumentation takes many minutes to compile.
#define UNROLL
#else
#define UNROLL _Pragma("GCC unroll 32")
#endif
#define NO_UNROLL _Pragma("GCC unroll 1")
// This is for loops whose packs may not fit the CPU's registers. The compiler still unrolls short ones.
#define UNROLL_ON_GPU
// A GPU overlaps loads only within the unrolled part of a loop.
#define UNROLL_FOR_LOADS
#endif

/// Forces inlining of a lambda. It goes after the parameter list.
#define ALWAYS_INLINE __attribute__((always_inline))

namespace rayknit {

template <class T>
concept Scalar = std::integral<T> || std::floating_point<T>;

template <Scalar T>
HOST_DEVICE T select(bool condition, T if_true, T if_false) {
  return condition ? if_true : if_false;
}

HOST_DEVICE bool any(bool condition) { return condition; }

/// min and max return `b` if `a` is NaN, so a constant second argument filters out NaN.
template <Scalar T>
HOST_DEVICE T min(T a, T b) {
#ifdef __CUDA_ARCH__
  return ::min(a, b);
#else
  return a < b ? a : b;
#endif
}

template <Scalar T>
HOST_DEVICE T max(T a, T b) {
#ifdef __CUDA_ARCH__
  return ::max(a, b);
#else
  return a > b ? a : b;
#endif
}

HOST_DEVICE float abs(float x) { return ::fabsf(x); }
HOST_DEVICE double abs(double x) { return ::fabs(x); }
HOST_DEVICE float sqrt(float x) { return ::sqrtf(x); }
HOST_DEVICE double sqrt(double x) { return ::sqrt(x); }

/// Requires a positive, normal `x`.
HOST_DEVICE double inverse_sqrt(double x) {
#ifdef __CUDA_ARCH__
  // A 22-bit approximation is refined by one third-order step. CUDA's rsqrt has branches, which block instruction
  // scheduling.
  double y = 0;
  asm("rsqrt.approx.ftz.f64 %0, %1;" : "=d"(y) : "d"(x));
  const double error = 1 - x * y * y;
  return y + y * error * (0.5 + 0.375 * error);
#else
  return 1 / sqrt(x);
#endif
}

HOST_DEVICE float narrow(double x) { return static_cast<float>(x); }

/// Returns e^-x for x >= 0, for use as a weight. The error is below 0.02%, and the result is at least e^-20, so that
/// products stay normal numbers.
HOST_DEVICE float exp_negative(float x) { return ::expf(-min(x, 20.f)); }
HOST_DEVICE double exp_negative(double x) { return ::exp(-min(x, 20.)); }

template <class Real, class Bound>
HOST_DEVICE Real clamp(Real x, Bound low, Bound high) {
  return min(max(x, Real(low)), Real(high));
}

template <class Real>
HOST_DEVICE Real square(Real x) {
  return x * x;
}

}  // namespace rayknit
