// The steps of matching around the search: cells, their lists, the ratio test and the cross-check.

#include "rayknit/compute/thread_block.h"
#include "rayknit/features/matching_kernel_args.h"

namespace rayknit::RAYKNIT_TARGET {
namespace {

using features::CellGrouping;
using features::max_cell_count;
using features::max_probe_count;
using features::PairSearch;
using features::TwoNeighbors;

/// Returns the squared distance ratio in units of 2^-16, or -1 if the neighbors fail the test.
DEVICE int apply_ratio_test(const features::RatioTest& test, TwoNeighbors neighbors) {
  const int dot_product = features::get_neighbor_dot_product(neighbors.nearest);
  // Rounding of the descriptors can make these differences negative.
  const unsigned nearest = max(test.squared_norm - dot_product, 1);
  const unsigned second = max(test.squared_norm - features::get_neighbor_dot_product(neighbors.second), 1);
  if (nearest << 16 >= test.max_squared_ratio * second || dot_product < test.min_dot_product) return -1;
  return static_cast<int>((nearest << 16) / second);
}

/// Returns the previous value of a counter in the block's scratch memory.
DEVICE int increment_in_block(int* counter) { return warp_size == 1 ? (*counter)++ : atomic_add(counter, 1); }

/// Calls body(cell, entry) for each entry of the grouping, each in one thread of the block.
DEVICE void for_each_entry(const CellGrouping& grouping, bool lists_only_candidates, auto body) {
  for (int i = get_rank_in_block(); i < grouping.count; i += get_block_thread_count()) {
    if (lists_only_candidates && grouping.is_candidate[i] == 0) continue;
    const int probes = grouping.probes[i];
    for (int rank = 0; rank < grouping.probe_count; ++rank) body(probes >> 8 * rank & 255, max_probe_count * i + rank);
  }
  sync_block();
}

/// Calls body(key) for each match of the pair, each in one thread of the block.
DEVICE void for_each_match(const PairSearch& search, const features::RatioTest& test, auto body) {
  for (int first = get_rank_in_block(); first < search.first.count; first += get_block_thread_count()) {
    const int forward_ratio = apply_ratio_test(test, search.forward_neighbors[first]);
    if (forward_ratio < 0) continue;
    const int second = features::get_neighbor_index(search.forward_neighbors[first].nearest);
    const TwoNeighbors* cell_neighbors = search.backward_neighbors + max_probe_count * second;
    TwoNeighbors neighbors = cell_neighbors[0];
    for (int rank = 1; rank < search.second.probe_count; ++rank)
      neighbors = features::merge_neighbors(neighbors, cell_neighbors[rank]);
    const int backward_ratio = apply_ratio_test(test, neighbors);
    if (backward_ratio < 0 || features::get_neighbor_index(neighbors.nearest) != first) continue;
    body(static_cast<features::MatchKey>(max(forward_ratio, backward_ratio)) << 32 |
         static_cast<unsigned>(first) << 16 | static_cast<unsigned>(second));
  }
  sync_block();
}

}  // namespace

DEVICE void run(const features::GroupByCell& kernel, const ThreadBlock& thread_block) {
  auto* counters = reinterpret_cast<int*>(thread_block.scratch);
  for_each_item(thread_block, kernel.grouping_count, [&](int item) ALWAYS_INLINE {
    const CellGrouping grouping = kernel.groupings[item];
    for (int i = get_rank_in_block(); i < max_cell_count; i += get_block_thread_count()) counters[i] = 0;
    sync_block();
    for_each_entry(grouping, kernel.lists_only_candidates,
                   [&](int cell, int /*entry*/) ALWAYS_INLINE { increment_in_block(counters + cell); });
    if (get_rank_in_block() == 0) {
      int start = 0;
      for (int cell = 0; cell < max_cell_count; ++cell) {
        const int count = counters[cell];
        grouping.starts[cell] = counters[cell] = start;
        start += count;
      }
      grouping.starts[max_cell_count] = start;
    }
    sync_block();
    for_each_entry(grouping, kernel.lists_only_candidates, [&](int cell, int entry) ALWAYS_INLINE {
      grouping.entries[increment_in_block(counters + cell)] = entry;
    });
  });
}

DEVICE void run(const features::MoveCenters& kernel, const WarpItem& at) {
  constexpr int value_count = 4 * features::descriptor_word_count, thread_value_count = value_count / warp_size;
  const CellGrouping& grouping = kernel.groupings[at.item / max_cell_count];
  const int cell = at.item % max_cell_count;
  if (cell >= grouping.cell_count) return;
  unsigned sums[thread_value_count] = {};
  const auto add_descriptor = [&](int index) ALWAYS_INLINE {
    const auto* values = reinterpret_cast<const std::uint8_t*>(grouping.descriptors) + value_count * index;
    for (int i = 0; i < thread_value_count; ++i) sums[i] += values[i * warp_size + get_rank_in_warp()];
  };
  if (kernel.is_initial) {
    add_descriptor(cell * grouping.count / grouping.cell_count);
  } else {
    const int end = grouping.starts[cell + 1];
    UNROLL_FOR_LOADS
    for (int i = grouping.starts[cell]; i < end; ++i) add_descriptor(features::get_entry_index(grouping.entries[i]));
  }
  // Integers and one correctly rounded square root give the same center on every device.
  unsigned long long squared_norm = 0;
  for (const unsigned long long sum : sums) squared_norm += sum * sum;
  const unsigned norm = static_cast<unsigned>(sqrt(static_cast<double>(sum_over_warp(squared_norm)))) + 1;
  auto* center = reinterpret_cast<std::uint8_t*>(grouping.centers) + value_count * cell;
  for (int i = 0; i < thread_value_count; ++i) {
    center[i * warp_size + get_rank_in_warp()] =
        static_cast<std::uint8_t>(min((sums[i] * kernel.norm + norm / 2) / norm, 127U));
  }
}

DEVICE void run(const features::MarkCandidates& kernel, const ThreadBlock& thread_block) {
  for_each_item(thread_block, kernel.pair_count, [&](int pair) ALWAYS_INLINE {
    const PairSearch search = kernel.searches[pair];
    for (int i = get_rank_in_block(); i < search.second.count; i += get_block_thread_count())
      search.second.is_candidate[i] = 0;
    sync_block();
    for (int i = get_rank_in_block(); i < search.first.count; i += get_block_thread_count()) {
      const TwoNeighbors neighbors = search.forward_neighbors[i];
      if (apply_ratio_test(kernel.test, neighbors) >= 0)
        search.second.is_candidate[features::get_neighbor_index(neighbors.nearest)] = 1;
    }
  });
}

DEVICE void run(const features::CrossCheckCandidates& kernel, const ThreadBlock& thread_block) {
  auto* counter = reinterpret_cast<int*>(thread_block.scratch);
  for_each_item(thread_block, kernel.pair_count, [&](int pair) ALWAYS_INLINE {
    const PairSearch search = kernel.searches[pair];
    if (get_rank_in_block() == 0) *counter = 0;
    sync_block();
    for_each_match(search, kernel.test, [&](features::MatchKey) ALWAYS_INLINE { increment_in_block(counter); });
    if (get_rank_in_block() == 0) {
      kernel.ranges[pair] = {atomic_add(kernel.match_count, *counter), *counter};
      *counter = kernel.ranges[pair].offset;
    }
    sync_block();
    for_each_match(search, kernel.test,
                   [&](features::MatchKey key) ALWAYS_INLINE { kernel.matches[increment_in_block(counter)] = key; });
  });
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_THREAD_BLOCK_KERNEL(features::GroupByCell);
RAYKNIT_KERNEL(features::MoveCenters);
RAYKNIT_THREAD_BLOCK_KERNEL(features::MarkCandidates);
RAYKNIT_THREAD_BLOCK_KERNEL(features::CrossCheckCandidates);
