#pragma once

// Loads and stores of Float4 packs. One load for each lane and a transposition are faster than four gathers.

#include <cstring>

#include "rayknit/compute/cpu/pack.h"
#include "rayknit/compute/float4.h"

namespace rayknit::RAYKNIT_TARGET {

/// One Float4 in each lane.
struct Float4Pack {
  Real x, y, z, w;
};

/// Transposes the 4 x 4 matrix in each group of four lanes.
template <int... i>
DEVICE Float4Pack transpose_4x4(const Float4Pack& in, std::integer_sequence<int, i...> /*lanes*/) {
  const FloatVector xy_low = shuffle<(i / 4 * 4 + i % 4 / 2 + i % 2 * lane_count)...>(in.x.v, in.y.v);
  const FloatVector xy_high = shuffle<(i / 4 * 4 + i % 4 / 2 + i % 2 * lane_count + 2)...>(in.x.v, in.y.v);
  const FloatVector zw_low = shuffle<(i / 4 * 4 + i % 4 / 2 + i % 2 * lane_count)...>(in.z.v, in.w.v);
  const FloatVector zw_high = shuffle<(i / 4 * 4 + i % 4 / 2 + i % 2 * lane_count + 2)...>(in.z.v, in.w.v);
  return {Real(shuffle<(i / 4 * 4 + i % 2 + i % 4 / 2 * lane_count)...>(xy_low, zw_low)),
          Real(shuffle<(i / 4 * 4 + i % 2 + i % 4 / 2 * lane_count + 2)...>(xy_low, zw_low)),
          Real(shuffle<(i / 4 * 4 + i % 2 + i % 4 / 2 * lane_count)...>(xy_high, zw_high)),
          Real(shuffle<(i / 4 * 4 + i % 2 + i % 4 / 2 * lane_count + 2)...>(xy_high, zw_high))};
}

/// Loads *get_address(i) into lane i.
DEVICE Float4Pack collect_float4(auto get_address) {
  Real rows[4];
  UNROLL
  for (int row = 0; row < 4; ++row) {
#if RAYKNIT_LANES == 4
    std::memcpy(&rows[row].v, get_address(row), sizeof(Float4));
#else
    const auto load_group = [&](int group) {
      return _mm_loadu_ps(reinterpret_cast<const float*>(get_address(4 * group + row)));
    };
#if RAYKNIT_LANES == 8
    rows[row].v = _mm256_set_m128(load_group(1), load_group(0));
#else
    const __m512 half = _mm512_mask_broadcast_f32x4(_mm512_broadcast_f32x4(load_group(0)), 0x00f0, load_group(1));
    rows[row].v =
        _mm512_mask_broadcast_f32x4(_mm512_mask_broadcast_f32x4(half, 0x0f00, load_group(2)), 0xf000, load_group(3));
#endif
#endif
  }
  return transpose_4x4({rows[0], rows[1], rows[2], rows[3]}, LaneSequence{});
}

/// Loads source[stride * i] into lane i.
template <int stride = 1>
DEVICE Float4Pack load_float4(const Float4* source) {
  return collect_float4([&](int lane) { return source + stride * lane; });
}

/// Loads base[stride * indices[i]] into lane i.
template <int stride = 1>
DEVICE Float4Pack gather_float4(const Float4* base, const std::int32_t* indices) {
  return collect_float4([&](int lane) { return base + stride * std::ptrdiff_t{indices[lane]}; });
}

template <int stride>
DEVICE void store_all_float4(Float4* destination, const Float4Pack& values) {
  const Float4Pack rows = transpose_4x4(values, LaneSequence{});
  const auto store_row = [&](int row, FloatVector v) {
    UNROLL
    for (int lane = 0; lane < lane_count; lane += 4) {
      std::memcpy(destination + stride * (lane + row), reinterpret_cast<const float*>(&v) + lane, sizeof(Float4));
    }
  };
  store_row(0, rows.x.v);
  store_row(1, rows.y.v);
  store_row(2, rows.z.v);
  store_row(3, rows.w.v);
}

/// Stores lane i in destination[stride * i], for i below min(count, lane_count).
template <int stride = 1>
DEVICE void store_float4(Float4* destination, const Float4Pack& values, int count = lane_count) {
  if (count >= lane_count) return store_all_float4<stride>(destination, values);
  Float4 elements[lane_count];
  store_all_float4<1>(elements, values);
  for (int lane = 0; lane < count; ++lane) destination[stride * lane] = elements[lane];
}

}  // namespace rayknit::RAYKNIT_TARGET
