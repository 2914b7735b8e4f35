#pragma once

#include "rayknit/bundle/anchored/kernel_args.h"
#include "rayknit/compute/thread_block.h"

namespace rayknit::RAYKNIT_TARGET {

/// Adds a thread block's terms to ExactSums.
class ExactAdder {
 public:
  DEVICE ExactAdder(const anchored::ExactSums& sums, const ThreadBlock& thread_block)
      : sums_(sums),
        coarse_(sums.planes + (sums.copy_count > 1 ? 2 * sums.get_plane_size() * thread_block.index : 0)),
        fine_(coarse_ + sums.get_plane_size()) {}

  // One subwarp calls each of these functions.

  /// Adds factor * values[6 * row + column] to the block of two nodes.
  OUT_OF_LINE_ON_CPU void add_block(int row_node, int column_node, const float* values, float factor) const {
    using anchored::node_size;
    const bool is_lower = row_node >= column_node;
    const std::ptrdiff_t corner =
        sums_.index.get_entry_offset(node_size * max(row_node, column_node), node_size * min(row_node, column_node));
    run_locked(corner, [&]() ALWAYS_INLINE {
      UNROLL_ON_GPU
      for (int column = 0; column < node_size; ++column) {
        for_each_in_subwarp<node_size>([&](int row) ALWAYS_INLINE {
          add(corner + column * cholesky::tile_side + row,
              factor * values[is_lower ? node_size * row + column : node_size * column + row]);
        });
      }
    });
  }

  /// Adds factor * values[stride * i] to the node's part of the right-hand side.
  OUT_OF_LINE_ON_CPU void add_gradient(int node, const float* values, float factor, int stride = 1) const {
    add_range<anchored::node_size>(sums_.index.get_rhs_offset() + anchored::node_size * node, values, factor, stride);
  }

  /// Adds values[0] to the cost and values[1] to the observation count.
  DEVICE void add_totals(const float* values) const { add_range<2>(sums_.get_cost_offset(), values, 1, 1); }

  // One thread calls each of these functions.

  /// Adds `term` to one sum. It must be called within run_locked().
  DEVICE void add(std::ptrdiff_t offset, float term) const {
    const float coarse = ::rintf(term * 0x1p8f) * 0x1p-8f;
    const float fine = ::rintf((term - coarse) * 0x1p48f) * 0x1p-48f;
#ifdef __CUDACC__
    atomicAdd(coarse_ + offset, double{coarse});
    atomicAdd(fine_ + offset, double{fine});
#else
    coarse_[offset] += coarse;
    fine_[offset] += fine;
#endif
  }

  /// Calls body(), which may add to the block or the gradient of nodes that starts at the offset `first`.
  DEVICE void run_locked(std::ptrdiff_t first, auto body) const {
    using anchored::ExactSums;
    if (warp_size > 1 || sums_.locks == nullptr) return body();
    int* lock = sums_.locks + first / anchored::node_size % ExactSums::lock_count * ExactSums::lock_stride;
    for (int spin_count = 0; compare_and_swap(lock, 0, 1) != 0; spin_count = min(spin_count + 1, 1 << 20))
      back_off(spin_count);
    body();
    atomic_store(lock, 0);
  }

 private:
  template <int count>
  DEVICE static void for_each_in_subwarp(auto body) {
    if constexpr (subwarp_size >= count) {
      if (get_rank_in_warp() % subwarp_size < count) body(get_rank_in_warp() % subwarp_size);
    } else {
      for (int i = 0; i < count; ++i) body(i);
    }
  }

  template <int count>
  DEVICE void add_range(std::ptrdiff_t first, const float* values, float factor, int stride) const {
    run_locked(first, [&]() ALWAYS_INLINE {
      for_each_in_subwarp<count>([&](int i) ALWAYS_INLINE { add(first + i, factor * values[stride * i]); });
    });
  }

  const anchored::ExactSums& sums_;
  double* __restrict coarse_;
  double* __restrict fine_;
};

DEVICE double read_sum(const anchored::ExactSums& sums, std::ptrdiff_t offset) {
  double coarse = sums.planes[offset];
  double fine = sums.planes[offset + sums.get_plane_size()];
  for (int copy = 1; warp_size == 1 && copy < sums.copy_count; ++copy) {
    coarse += sums.planes[offset + 2 * copy * sums.get_plane_size()];
    fine += sums.planes[offset + (2 * copy + 1) * sums.get_plane_size()];
  }
  return coarse + fine;
}

DEVICE void clear_sum(const anchored::ExactSums& sums, std::ptrdiff_t offset) {
  for (int plane = 0; plane < (warp_size == 1 ? 2 * sums.copy_count : 2); ++plane) {
    sums.planes[offset + plane * sums.get_plane_size()] = 0;
  }
}

}  // namespace rayknit::RAYKNIT_TARGET
