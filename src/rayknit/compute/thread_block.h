#pragma once

// Definitions for the body of a thread block kernel, which declares `warp_count` and has run(kernel, ThreadBlock).
//
// A thread block has `warp_count` warps on a GPU, and is one thread on the CPU. It has private scratch memory, which on
// a GPU is shared memory if it fits. A loop is partitioned among its warps as
// `for (i = get_warp_index(); i < n; i += get_block_warp_count())`, and among its threads as
// `for (i = get_rank_in_block(); i < n; i += get_block_thread_count())`.

#include "rayknit/compute/atomic.h"
#include "rayknit/compute/kernel.h"

namespace rayknit::RAYKNIT_TARGET {
struct ThreadBlock : ThreadBlockInfo {};
}  // namespace rayknit::RAYKNIT_TARGET

#ifdef __CUDACC__
#include "rayknit/compute/cuda/thread_block.cuh"
#else
#include "rayknit/compute/cpu/thread_block.h"
#endif

namespace rayknit::RAYKNIT_TARGET {

/// Calls body(i) for every i in [0, count), each in one thread of one of the launch's blocks.
DEVICE void for_each_index(const ThreadBlock& thread_block, int count, auto body) {
  const int chunk_size = warp_size == 1 ? 1024 : get_block_thread_count();
  for_each_item(thread_block, (count + chunk_size - 1) / chunk_size, [&](int item) ALWAYS_INLINE {
    for (int i = item * chunk_size + get_rank_in_block(); i < min(count, (item + 1) * chunk_size);
         i += get_block_thread_count())
      body(i);
  });
}

/// Computes the exclusive prefix sums of `count` values in place. `thread_sums` is scratch memory with one int for each
/// thread.
DEVICE void compute_block_prefix_sums(int* values, int count, int* thread_sums) {
  const int values_per_thread = (count + get_block_thread_count() - 1) / get_block_thread_count();
  const int begin = min(get_rank_in_block() * values_per_thread, count);
  const int end = min(begin + values_per_thread, count);
  int sum = 0;
  for (int i = begin; i < end; ++i) sum += values[i];
  thread_sums[get_rank_in_block()] = sum;
  sync_block();
  const int warp_start = get_rank_in_block() - get_rank_in_warp();
  int previous_warps_sum = 0;
  for (int i = get_rank_in_warp(); i < warp_start; i += warp_size) previous_warps_sum += thread_sums[i];
  sum = sum_over_warp(previous_warps_sum);
  for (int i = warp_start; i < get_rank_in_block(); ++i) sum += thread_sums[i];
  for (int i = begin; i < end; ++i) {
    const int value = values[i];
    values[i] = sum;
    sum += value;
  }
  sync_block();
}

/// Returns the `value` of the block's first thread to all its threads. `address` must be in scratch memory.
DEVICE int broadcast_in_block(int* address, int value) {
  sync_block();
  if (get_rank_in_block() == 0) *address = value;
  sync_block();
  return *address;
}

}  // namespace rayknit::RAYKNIT_TARGET
