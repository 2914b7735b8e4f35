#pragma once

// Definitions for kernel bodies. A file listed in rayknit_kernels() is compiled once for each target:
//
//   namespace rayknit::RAYKNIT_TARGET {
//   DEVICE void run(const Double& kernel, const Lanes& at) {
//     store(kernel.out + at.first, 2.f * load(kernel.in + at.first), at.inside);
//   }
//   }
//   RAYKNIT_KERNEL(Double);
//
// Real, Int and Mask are float, int and bool in a CUDA thread, and packs of consecutive columns on the CPU. There, a
// row's last pack extends past the grid and load() reads up to `max_lane_count` values, so buffers need that much
// padding.
//
// A sparse kernel also has is_active(kernel, Lanes), which is called at every position and returns a mask. run() is
// called only where the mask is set. The active positions are compacted into full warps on a GPU, and on the CPU into
// packs with `is_compacted` set.
//
// A kernel with a `grain_size` has run(kernel, WarpItem) instead. One warp processes each item; on the CPU, a warp is
// one thread. A warp partitions a loop over scalars as `for (i = get_rank_in_warp(); i < n; i += warp_size)`, and a
// loop over packs with a step of `warp_lane_count`; sum_over_warp() adds the partial sums. thread_block.h has larger
// groups.
//
// Use no standard containers or algorithms in such a file: the linker would share them between instruction sets.

#include "rayknit/compute/sampler.h"
#include "rayknit/compute/scalar.h"
#include "rayknit/compute/target.h"

#if RAYKNIT_LANES == 1
#include "rayknit/compute/single_lane.h"
#else
#include "rayknit/compute/cpu/lanes.h"
#endif

namespace rayknit::RAYKNIT_TARGET {

/// The grid positions that one call of run() covers.
struct Lanes {
  /// The column of the first lane.
  int first;
  int y;
  int layer;
  /// The column of each lane.
  Int x;
  /// Whether the lane is within the grid's width.
  Mask inside;
  /// Whether the columns are arbitrary ones of the row, rather than consecutive.
  bool is_compacted = false;
};

struct WarpItem {
  int item;
};

template <int count>
struct Sums {
  Real value[count];
};

/// Returns one where `mask` is set, and zero elsewhere.
DEVICE Real mask_to_real(Mask mask) { return select(mask, Real(1.f), Real(0.f)); }

DEVICE Int round_to_int(Real x) { return to_int(x + 0.5f); }

DEVICE int count_bits(unsigned bits) {
#ifdef __CUDACC__
  return __popc(bits);
#else
  return __builtin_popcount(bits);
#endif
}

/// Hashes a counter (Wellons' lowbias32). Random numbers derive from it, so they are independent of the thread count.
DEVICE Int hash(Int x) {
  x = multiply(x ^ shift_right(x, 16), 0x7feb352d);
  x = multiply(x ^ shift_right(x, 15), static_cast<int>(0x846ca68b));
  return x ^ shift_right(x, 16);
}

/// Advances a random state and returns a number in [-1, 1].
DEVICE Real next_random_signed(Int& state) {
  state = hash(state ^ 0x2545f491);
  return to_real(state) * 0x1p-31f;
}

}  // namespace rayknit::RAYKNIT_TARGET

#ifdef __CUDACC__
#include "rayknit/compute/cuda/kernel.cuh"
#else
#include "rayknit/compute/cpu/kernel.h"
#endif
