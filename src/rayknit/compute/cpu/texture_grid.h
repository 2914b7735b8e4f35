#pragma once

// The CPU implementation of compute/texture_grid.h, in fixed point. One lane holds both coordinates of a position, or
// two texels, so an instruction does the work of two in floating point.

#include "rayknit/compute/cpu/short_pairs.h"

namespace rayknit::RAYKNIT_TARGET {

/// The coordinate of the first texel's center.
inline constexpr float texel_center = 0;

/// The value that TextureGrid returns for a texel of 65535. Callers apply this scale once to their sums.
inline constexpr float grid_white = 65535.f / 2 * 255;

/// Interpolates in the 2 x 2 texels whose left and right column are `columns`. Bytes 0 and 2 of `fractions` are the
/// position's offsets from the upper left texel along x and y, from 0 to 255. The result is from 0 to grid_white.
DEVICE Real interpolate_cell(IntPair columns, Int fractions) {
  // A byte that is repeated four times is 257 times its value in each half.
  const Int fraction_x = shift_pairs_right(permute_bytes(fractions, 0), 1);
  const Int rows = add_pairs(columns.low, scale_pairs(subtract_pairs(columns.high, columns.low), fraction_x));
  const Int row_weights = permute_bytes(fractions, 0x80028002) ^ 255;
  return to_real(dot_pairs(rows, row_weights));
}

/// Loads the texels of `count` positions. Storing all indices before the first load lets the loads overlap.
template <int count>
class CellLoader {
 public:
  DEVICE explicit CellLoader(const Sampler& sampler) : columns_(sampler.columns) {}

  /// `index` is that of the upper left texel in Sampler::columns.
  DEVICE void set_index(int position, Int index) {
    store(indices_[position], index);
    // This keeps the compiler from extracting the lanes from a register, which is slower than loading them.
    asm("" : "+m"(indices_[position]));
  }

  [[nodiscard]] DEVICE IntPair load_cell(int position) const {
#if RAYKNIT_LANES == 1
    return gather_pair(columns_, indices_[position][0]);
#else
#if RAYKNIT_LANES == 16
    if (has_fast_gather_) return gather_pair(columns_, load(indices_[position]));
#endif
    return load_pairs(columns_, indices_[position]);
#endif
  }

 private:
  alignas(64) std::int32_t indices_[count][lane_count];
  const std::uint32_t* columns_;
#if RAYKNIT_LANES == 16
  /// Gather instructions are faster than a load for each lane from Sapphire Rapids on, which this feature identifies.
  /// AMD's processors and the microcode of Intel's earlier ones make them slower. The results are the same.
  bool has_fast_gather_ = __builtin_cpu_supports("avx512fp16");
#endif
};

/// A position as the index of its cell and the fractions that interpolate_cell() takes. It is zero in the inactive
/// lanes.
struct CellPosition {
  Int index, fractions;

  DEVICE CellPosition(const Sampler& sampler, Int layer, TexelVector position, Mask active) {
    const Int x = to_int(select(active, 256.f * position.x, Real(0.f)));
    const Int y = to_int(select(active, 256.f * position.y, Real(0.f)));
    index = select(active, layer, Int(0)) * sampler.layer_size + (y >> 8) * sampler.width + (x >> 8);
    fractions = (x & 255) | (y & 255) << 16;
  }
};

/// Interpolates bilinearly at `count` positions, giving values from 0 to 1. In the `active` lanes, the positions must
/// lie between the centers of the first and the last texel. The other lanes get unspecified values.
template <int count>
DEVICE void sample(const Sampler& sampler, Int layer, const Real (&x)[count], const Real (&y)[count], Mask active,
                   Real (&values)[count]) {
  CellLoader<count> loader(sampler);
  Int fractions[count];
  UNROLL
  for (int i = 0; i < count; ++i) {
    const CellPosition position(sampler, layer, {x[i], y[i]}, active);
    loader.set_index(i, position.index);
    fractions[i] = position.fractions;
  }
  UNROLL
  for (int i = 0; i < count; ++i) values[i] = interpolate_cell(loader.load_cell(i), fractions[i]) * (1 / grid_white);
}

/// Prefetches the texels near (x, y). The position may be invalid.
DEVICE void prefetch(const Sampler& sampler, Int layer, Real x, Real y) {
  prefetch(sampler.columns, layer * sampler.layer_size + to_int(y) * sampler.width + to_int(x));
}

/// Samples a texture at `count` nodes center + i step_x + j step_y, where get_offset(node_index) is (i, j). In the
/// `active` lanes, each node must be a valid position for sample(), and less than 64 texels from the center. The
/// texture's width must be below 32768.
template <int count, auto get_offset>
class TextureGrid {
 public:
  DEVICE TextureGrid(const Sampler& sampler, Int layer, TexelVector center, TexelVector step_x, TexelVector step_y,
                     Mask active)
      : loader_(sampler) {
    const CellPosition position(sampler, layer, center, active);
    const Int origin = position.index - max_distance * (sampler.width + 1);
    const Int packed_center = position.fractions + max_distance * 0x0100'0100;
    const Int packed_x = pack_step(step_x, active), packed_y = pack_step(step_y, active);
    const Int strides = sampler.width << 16 | 1;
    UNROLL
    for (int i = 0; i < count; ++i) {
      nodes_[i] = packed_center + packed_x * get_offset(i).x + packed_y * get_offset(i).y;
      loader_.set_index(i, origin + dot_pairs(shift_pairs_right(nodes_[i], 8), strides));
    }
  }

  /// Returns a value from 0 to grid_white.
  [[nodiscard]] DEVICE Real sample_node(int node_index) const {
    return interpolate_cell(loader_.load_cell(node_index), nodes_[node_index]);
  }

 private:
  static constexpr int max_distance = 64;

  /// Returns 256 x + 65536 (256 y), with both coordinates rounded. Adding 1.5 * 2^23 leaves an integer in the low bits.
  DEVICE static Int pack_step(TexelVector step, Mask active) {
    constexpr float shift = 0x1.8p23f;
    const auto to_fixed_point = [&](Real x)
                                    ALWAYS_INLINE { return to_bits(select(active, 256.f * x + shift, Real(shift))); };
    return (to_fixed_point(step.y) << 16) + (to_fixed_point(step.x) - to_bits(Real(shift)));
  }

  CellLoader<count> loader_;
  /// A node has x in the low half and y in the high half, in 1/256 texels. The origin is `max_distance` texels from the
  /// center on both axes, so no coordinate is negative.
  Int nodes_[count];
};

}  // namespace rayknit::RAYKNIT_TARGET
