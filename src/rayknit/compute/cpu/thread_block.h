#pragma once

// The CPU implementation of compute/thread_block.h.

namespace rayknit::RAYKNIT_TARGET {

/// The number of threads in a subwarp, which serves sums too short to justify the shuffles of a full warp.
inline constexpr int subwarp_size = 1;

DEVICE int get_block_thread_count() { return 1; }
DEVICE int get_block_warp_count() { return 1; }
DEVICE int get_rank_in_block() { return 0; }
DEVICE int get_warp_index() { return 0; }
/// A barrier that makes the block's stores visible to all its threads.
DEVICE void sync_block() {}
/// Acts as sync_block(), and returns whether `condition` is true in any thread.
DEVICE bool any_in_block(bool condition) { return condition; }

/// Partitions the items in [0, count) among the launch's blocks. A launch with several blocks may call this only once.
DEVICE void for_each_item(const ThreadBlock& thread_block, int count, auto body) {
  // Chunks of consecutive items avoid false sharing between threads.
  const int chunk_size = thread_block.count == 1 ? count : count / (16 * thread_block.count) + 1;
  for (int first = 0;
       (first = thread_block.count == 1 ? first : atomic_add(thread_block.next_item, chunk_size)) < count;
       first += chunk_size) {
    for (int item = first; item < min(first + chunk_size, count); ++item) body(item);
  }
}

/// Stores in destination[i] the sum of values[i] over the warp's lanes. `destination` needs one pack of padding, and
/// sync_warp() must precede reading it.
template <int count, int width = lane_count>
DEVICE void store_warp_sums(const Real (&values)[count], float* destination) {
  if constexpr (width == 1) {
    UNROLL
    for (int i = 0; i < count; ++i) store(destination + i * lane_count, values[i]);
  } else {
#if RAYKNIT_LANES > 1
    // Each round reduces two packs to one. The first two rounds add adjacent lanes, and the others add groups of four.
    Real combined[(count + 1) / 2];
    UNROLL
    for (int i = 0; i < count; i += 2) {
      const IntVector a = to_bits(values[i]).v, b = to_bits(values[min(i + 1, count - 1)]).v;
      const IntPair pair = 4 * width > lane_count ? unzip(a, b, LaneSequence{}) : deinterleave<4>(a, b, LaneSequence{});
      combined[i / 2] = from_bits(pair.low) + from_bits(pair.high);
    }
    store_warp_sums<(count + 1) / 2, width / 2>(combined, destination);
#endif
  }
}

/// Acts as store_warp_sums() for each subwarp. All threads of the warp must call it.
template <int count>
DEVICE void store_subwarp_sums(const Real (&values)[count], float* destination) {
  store_warp_sums(values, destination);
}

}  // namespace rayknit::RAYKNIT_TARGET

namespace rayknit {

template <Target target, class Kernel>
void run_thread_block(const Kernel& kernel, const ThreadBlockInfo& info) {
  run(kernel, RAYKNIT_TARGET::ThreadBlock{info});
}

}  // namespace rayknit

#define RAYKNIT_THREAD_BLOCK_KERNEL(...)                                                                \
  template void rayknit::run_thread_block<rayknit::Target::RAYKNIT_TARGET>(const rayknit::__VA_ARGS__&, \
                                                                           const rayknit::ThreadBlockInfo&)
