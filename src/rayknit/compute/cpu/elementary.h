#pragma once

// Elementary functions of packs, by argument reduction and Taylor series, to within a few roundings.

#include <numbers>

#include "rayknit/compute/cpu/double_pack.h"

namespace rayknit::RAYKNIT_TARGET {

template <class Pack>
concept FloatingPack = std::same_as<Pack, Real> || std::same_as<Pack, Double>;

template <FloatingPack To, FloatingPack From>
DEVICE To convert_pack(From x) {
  if constexpr (std::same_as<To, From>) {
    return x;
  } else if constexpr (std::same_as<To, Real>) {
    return to_real(x);
  } else {
    return to_double(x);
  }
}

/// The number of terms that a series needs if each is 25 times smaller than the previous one.
template <class Pack>
inline constexpr int series_term_count = std::same_as<Pack, Real> ? 6 : 12;

/// Returns 1 + s / 3 + s^2 / 5 + ...
template <FloatingPack Pack>
DEVICE Pack evaluate_odd_series(Pack s) {
  Pack sum(0);
  UNROLL
  for (int i = series_term_count<Pack> - 1; i >= 0; --i) sum = sum * s + Pack(1. / (2 * i + 1));
  return sum;
}

/// Three halvings of the angle bring its tangent below 0.2.
template <FloatingPack Pack>
DEVICE Pack atan2(Pack y, Pack x) {
  Pack adjacent = abs(x);
  UNROLL
  for (int i = 0; i < 3; ++i) adjacent += sqrt(adjacent * adjacent + y * y);
  const Pack tangent = y / max(adjacent, Pack(1e-37));
  const Pack angle = Pack(8) * tangent * evaluate_odd_series(-tangent * tangent);
  return select(x < Pack(0), select(y < Pack(0), Pack(-std::numbers::pi), Pack(std::numbers::pi)) - angle, angle);
}

template <FloatingPack Pack>
DEVICE Pack atan(Pack x) {
  return atan2(x, Pack(1));
}

/// Requires an angle in (-pi / 2, pi / 2).
template <FloatingPack Pack>
DEVICE Pack tan(Pack x) {
  Pack sine_over_x(1);
  Pack cosine(1);
  UNROLL
  for (int i = 2 * series_term_count<Pack>; i > 0; i -= 2) {
    sine_over_x = Pack(1) - x * x * Pack(1. / (i * (i + 1))) * sine_over_x;
    cosine = Pack(1) - x * x * Pack(1. / (i * (i - 1))) * cosine;
  }
  return x * sine_over_x / cosine;
}

/// Returns ln(1 + x) for x from 0 to 1e37. With 1 + x = 2^n m and m near 1, ln m = 2 atanh((m - 1) / (m + 1)).
template <FloatingPack Pack>
DEVICE Pack log1p(Pack x) {
  const Int exponent = (to_bits(convert_pack<Real>(x + Pack(1)) * std::numbers::sqrt2_v<float>) >> 23) - 127;
  const Pack power = convert_pack<Pack>(from_bits((exponent + 127) << 23));
  const Pack t = (x + (Pack(1) - power)) / (x + (Pack(1) + power));
  return Pack(std::numbers::ln2) * convert_pack<Pack>(to_real(exponent)) + Pack(2) * t * evaluate_odd_series(t * t);
}

}  // namespace rayknit::RAYKNIT_TARGET
