#pragma once

// Counter-based random numbers. Each is a function of its arguments alone, so no result depends on the call order.

#include <cstdint>

namespace rayknit {

/// Returns 64 uniformly distributed bits for `seed` and the counters `a`, `b` and `c` (the finalizer of SplitMix64).
inline std::uint64_t hash_counters(std::uint64_t seed, std::int64_t a, std::int64_t b = 0, std::int64_t c = 0) {
  const auto to_unsigned = [](std::int64_t value) { return static_cast<std::uint64_t>(value); };
  std::uint64_t x = (seed + 1) * 0x9e3779b97f4a7c15 + to_unsigned(a) * 0xd1b54a32d192ed03 +
                    to_unsigned(b) * 0xabc98388fb8fac03 + to_unsigned(c) * 0x8cb92ba72f3d8dd7;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x;
}

/// Returns a uniformly distributed number in [-1, 1].
inline double sample_white_noise(std::uint64_t seed, std::int64_t a, std::int64_t b = 0, std::int64_t c = 0) {
  return static_cast<double>(static_cast<std::int64_t>(hash_counters(seed, a, b, c))) * 0x1p-63;
}

}  // namespace rayknit
