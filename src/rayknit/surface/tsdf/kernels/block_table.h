#pragma once

// Block lookup in the hash table, and voxel decoding.

#include "rayknit/compute/elements.h"
#include "rayknit/compute/thread_block.h"
#include "rayknit/surface/tsdf/blocks.h"

namespace rayknit::RAYKNIT_TARGET {

/// Returns the two halves of a block's key: 16 bits of each coordinate, and a bit that makes the key nonzero.
DEVICE IntPair make_block_key(Vec3<Int> position) {
  return {(position.x & 0xffff) | position.y << 16, (position.z & 0xffff) | 0x10000};
}

DEVICE Int hash_block_key(const surface::Blocks& blocks, IntPair key) {
  return hash(key.low ^ multiply(key.high, 0x2c1b3c6d)) & (blocks.entry_count - 1);
}

/// Returns the block's index, or zero if the block is not allocated or the lane is inactive.
DEVICE Int find_block(const surface::Blocks& blocks, Vec3<Int> position, Mask active) {
  const IntPair key = make_block_key(position);
  Int entry_index = hash_block_key(blocks, key);
  Int block = 0;
  while (any(active)) {
    alignas(64) std::int32_t indices[lane_count];
    store(indices, entry_index);
    const Float4Pack entry = gather_float4(reinterpret_cast<const Float4*>(blocks.entries), indices);
    const Mask is_match = to_bits(entry.x) == key.low && to_bits(entry.y) == key.high;
    block = select(active && is_match, to_bits(entry.z), block);
    active = active && !is_match && to_bits(entry.y) != 0;
    entry_index = select(active, (entry_index + 1) & (blocks.entry_count - 1), entry_index);
  }
  return block;
}

/// Returns the index into Blocks::neighbours for a voxel whose block-relative coordinates are in [0, 8].
template <class Index>
DEVICE Index get_neighbour_index(Index x, Index y, Index z) {
  return x >> 3 | (y >> 3) << 1 | (z >> 3) << 2;
}
template <class Index>
DEVICE Index get_index_in_block(Index x, Index y, Index z) {
  return (x & 7) | (y & 7) << 3 | (z & 7) << 6;
}

/// Returns the signed distance, in [-1, 1].
DEVICE Real decode_distance(Int word) { return to_real(word >> 16) * (1.f / 32767); }

/// Returns red, green and blue, in [0, 255].
DEVICE Vec3<Real> decode_colour(Int word) {
  return Real(0.5f) * Vec3<Real>{to_real(word & 511), to_real(word >> 9 & 511), to_real(word >> 18 & 511)};
}

}  // namespace rayknit::RAYKNIT_TARGET
