#pragma once

// The arguments of the descriptor matching kernels.
//
// The first image of a pair is partitioned into cells by k-means. Each descriptor of the second image probes the cells
// of its nearest centers, and is compared only with their members. Both directions of the search use the same
// comparisons. With one cell, the search is exhaustive.

#include <cstdint>

#include "rayknit/compute/scalar.h"

namespace rayknit::features {

/// Kernels read a descriptor as this many words of four values.
inline constexpr int descriptor_word_count = 32;
/// The largest number of descriptors of an image, since a neighbor's index has 16 bits.
inline constexpr int max_searched_count = 1 << 16;

/// Four of 32 cells take a seventh of the comparisons, and contain 98% of the matches of an exhaustive search.
inline constexpr int max_cell_count = 32;
inline constexpr int max_probe_count = 4;

/// A neighbor is one signed integer, (dot product - dot_product_bias) * 2^16 + index, so the nearest is the maximum.
inline constexpr int dot_product_bias = 1 << 15;
/// The value of a neighbor that does not exist. Its dot product is zero.
inline constexpr std::int32_t no_neighbor = INT32_MIN;

HOST_DEVICE int get_neighbor_index(std::int32_t neighbor) { return neighbor & 0xffff; }
HOST_DEVICE int get_neighbor_dot_product(std::int32_t neighbor) { return (neighbor >> 16) + dot_product_bias; }

struct alignas(8) TwoNeighbors {
  std::int32_t nearest, second;
};

HOST_DEVICE TwoNeighbors merge_neighbors(TwoNeighbors a, TwoNeighbors b) {
  return {max(a.nearest, b.nearest), max(max(a.second, b.second), min(a.nearest, b.nearest))};
}

/// The descriptors of one image, grouped by the cells of the same or another image.
struct CellGrouping {
  /// Aligned to 16 bytes on a GPU.
  const std::int32_t* descriptors;
  int count;
  /// The cells' centers, in the format of descriptors.
  std::int32_t* centers;
  int cell_count;
  /// The number of cells that each descriptor is listed in.
  int probe_count;
  /// For each descriptor, its `max_probe_count` nearest cells, from the lowest byte on.
  std::int32_t* probes;
  /// Cell i has the entries from starts[i] to starts[i + 1] - 1, in unspecified order. An entry is
  /// max_probe_count * descriptor index + the cell's rank among the descriptor's probes.
  std::int32_t* starts;
  std::int32_t* entries;
  /// For each descriptor of a second image, whether a descriptor of the first has selected it.
  std::uint8_t* is_candidate;
};

HOST_DEVICE int get_entry_index(std::int32_t entry) { return static_cast<unsigned>(entry) / max_probe_count; }

/// Computes the probes of each grouping. A grid row is a chunk of descriptors, and a layer is a grouping.
struct ProbeCells {
  static constexpr const char* name = "probe cells";
  static constexpr int chunk_size = 512;
  static constexpr int descriptors_per_lane = 4;
  const CellGrouping* groupings;
};

/// Computes the starts and the entries of each grouping from its probes.
struct GroupByCell {
  static constexpr const char* name = "group by cell";
  static constexpr int warp_count = 8;
  const CellGrouping* groupings;
  int grouping_count;
  bool lists_only_candidates;
};

/// Moves the center of each cell to the normalized mean of its members or, if `is_initial`, to an evenly spaced
/// descriptor. An item is max_cell_count * grouping + cell.
struct MoveCenters {
  static constexpr const char* name = "move cell centers";
  static constexpr int grain_size = 8;
  const CellGrouping* groupings;
  int norm;
  bool is_initial;
};

struct PairSearch {
  CellGrouping first, second;
  /// One element for each descriptor of the first image.
  TwoNeighbors* forward_neighbors;
  /// One element for each possible entry of the second image.
  TwoNeighbors* backward_neighbors;
};

/// The search in one cell and one direction.
struct CellSearch {
  const std::int32_t* query_descriptors;
  const std::int32_t* query_entries;
  int query_count;
  const std::int32_t* descriptors;
  const std::int32_t* entries;
  int count;
  TwoNeighbors* neighbors;
  /// The result of a query is neighbors[entry >> entry_shift].
  int entry_shift;
};

/// Finds the two nearest neighbors of each entry of the first image among the second image's entries in the same cell,
/// or the converse if `is_backward`. Which of two equally near neighbors is first is unspecified, since they fail the
/// ratio test. An item is max_cell_count * pair + cell.
struct FindNeighbors {
  static constexpr const char* name = "find neighbors";
  static constexpr int grain_size = 4;
  const PairSearch* searches;
  bool is_backward;

  [[nodiscard]] HOST_DEVICE CellSearch get_cell_search(int item) const {
    static_assert(max_probe_count == 1 << 2);
    const PairSearch& search = searches[item / max_cell_count];
    const int cell = item % max_cell_count;
    const CellGrouping& queries = is_backward ? search.second : search.first;
    const CellGrouping& searched = is_backward ? search.first : search.second;
    return {queries.descriptors,
            queries.entries + queries.starts[cell],
            queries.starts[cell + 1] - queries.starts[cell],
            searched.descriptors,
            searched.entries + searched.starts[cell],
            searched.starts[cell + 1] - searched.starts[cell],
            is_backward ? search.backward_neighbors : search.forward_neighbors,
            is_backward ? 0 : 2};
  }
};

/// Runs `kernel` on tensor cores and returns true, or returns false if the current GPU has none for integers.
bool enqueue_on_tensor_cores(const FindNeighbors& kernel, int item_count, void* stream);

/// The ratio test, on half the squared distance: squared_norm - dot product.
struct RatioTest {
  int squared_norm;
  int min_dot_product;
  /// In units of 2^-16.
  int max_squared_ratio;
};

/// Sets `is_candidate` for each forward neighbor that passes the ratio test.
struct MarkCandidates {
  static constexpr const char* name = "mark match candidates";
  static constexpr int warp_count = 8;
  const PairSearch* searches;
  int pair_count;
  RatioTest test;
};

/// A match as squared ratio * 2^32 + first index * 2^16 + second index. The ratio is the larger of the two directions.
using MatchKey = std::uint64_t;

struct MatchRange {
  int offset, count;
};

/// Appends the forward matches that the backward search confirms to `matches`: contiguously for each pair, and
/// otherwise in unspecified order.
struct CrossCheckCandidates {
  static constexpr const char* name = "cross-check match candidates";
  static constexpr int warp_count = 8;
  const PairSearch* searches;
  int pair_count;
  RatioTest test;
  MatchKey* matches;
  int* match_count;
  MatchRange* ranges;
};

}  // namespace rayknit::features
