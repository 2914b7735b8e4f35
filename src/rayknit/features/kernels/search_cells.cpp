// Nearest neighbor search with one query in each lane.

#include "rayknit/features/kernels/byte_products.h"

namespace rayknit::RAYKNIT_TARGET {
namespace {

using features::CellSearch;
using features::descriptor_word_count;
using features::get_entry_index;

/// The products of this many packs of queries with `tile_row_count` descriptors fit in the registers.
constexpr int max_tile_pack_count = lane_count == 16 ? 4 : lane_count > 1 ? 2 : 1;
constexpr int tile_row_count = 4;

/// Loads consecutive words of a descriptor, one into each lane.
DEVICE Int load_descriptor_pack(const std::int32_t* words) {
  return lane_count > 1 ? load(words) : Int(load_descriptor_word(words));
}

DEVICE void prefetch_descriptor([[maybe_unused]] const std::int32_t* words) {
#ifndef __CUDACC__
  // An unaligned descriptor occupies three cache lines.
  __builtin_prefetch(words);
  __builtin_prefetch(words + descriptor_word_count / 2);
  __builtin_prefetch(words + descriptor_word_count - 1);
#endif
}

/// Stores word i of get_query(lane) in that lane of words[i], for all lanes.
DEVICE void transpose_queries(auto get_query, Int* words) {
  UNROLL_ON_GPU
  for (int first = 0; first < descriptor_word_count; first += lane_count) {
    Int rows[lane_count];
    UNROLL
    for (int i = 0; i < lane_count; ++i) rows[i] = load_descriptor_pack(get_query(i) + first);
#if RAYKNIT_LANES > 1
    UNROLL
    for (int round = 0; round < __builtin_ctz(lane_count); ++round) {
      IntPair halves[lane_count / 2];
      UNROLL
      for (int i = 0; i < lane_count / 2; ++i)
        halves[i] = deinterleave<1>(rows[2 * i].v, rows[2 * i + 1].v, LaneSequence{});
      UNROLL
      for (int i = 0; i < lane_count; ++i)
        rows[i] = i < lane_count / 2 ? halves[i].low : halves[i - lane_count / 2].high;
    }
#endif
    UNROLL
    for (int i = 0; i < lane_count; ++i) words[first + i] = rows[i];
  }
}

/// Transposed queries, and the nearest neighbors of each, the nearest first.
template <int neighbor_count>
struct QueryTile {
  Int words[max_tile_pack_count][descriptor_word_count];
  Int neighbors[max_tile_pack_count][neighbor_count];
};

/// Stores the dot products of the tile's first `pack_count` packs with each of `rows` in `sums`.
template <class Products, int pack_count>
DEVICE void multiply_rows(const Int (*words)[descriptor_word_count], const std::int32_t* const (&rows)[tile_row_count],
                          Int (&sums)[tile_row_count][pack_count]) {
  UNROLL
  for (int i = 0; i < tile_row_count * pack_count; ++i) sums[i / pack_count][i % pack_count] = Products::zero;
#ifdef __CUDACC__
  UNROLL
#else
#pragma GCC unroll 2
#endif
  for (int word = 0; word < descriptor_word_count; ++word) {
    UNROLL
    for (int row = 0; row < tile_row_count; ++row) {
      const Int values = load_descriptor_word(rows[row] + word);
      UNROLL
      for (int i = 0; i < pack_count; ++i) sums[row][i] = Products::add_products(sums[row][i], words[i][word], values);
    }
  }
}

/// Finds the tile's neighbors among `count` descriptors: those of `entries` or, if that is null, the first ones.
template <class Products, int pack_count, int neighbor_count>
OUT_OF_LINE_ON_CPU void search_descriptors(QueryTile<neighbor_count>& tile, const std::int32_t* descriptors,
                                           const std::int32_t* entries, int count) {
  const auto get_index = [&](int i) ALWAYS_INLINE {
    return entries == nullptr ? min(i, count - 1) : get_entry_index(entries[min(i, count - 1)]);
  };
  UNROLL
  for (int i = 0; i < pack_count * neighbor_count; ++i)
    tile.neighbors[i / neighbor_count][i % neighbor_count] = features::no_neighbor;
  for (int first = 0; first < count; first += tile_row_count) {
    const std::int32_t* rows[tile_row_count];
    UNROLL
    for (int row = 0; row < tile_row_count; ++row) {
      rows[row] = descriptors + descriptor_word_count * get_index(first + row);
      prefetch_descriptor(descriptors + descriptor_word_count * get_index(first + row + 2 * tile_row_count));
    }
    Int sums[tile_row_count][pack_count];
    multiply_rows<Products>(tile.words, rows, sums);
    UNROLL
    for (int row = 0; row < tile_row_count; ++row) {
      if (first + row >= count) break;
      const Int index = static_cast<int>((rows[row] - descriptors) / descriptor_word_count);
      UNROLL
      for (int i = 0; i < pack_count; ++i) {
        Int neighbor = Products::to_neighbor(sums[row][i], index);
        UNROLL
        for (Int& kept : tile.neighbors[i]) {
          const Int farther = min(kept, neighbor);
          kept = max(kept, neighbor);
          neighbor = farther;
        }
      }
    }
  }
}

/// Searches for `pack_count` packs of queries from `first` on. Lanes past the last query repeat it.
template <int pack_count>
DEVICE void search_cell_tile(const CellSearch& search, int first) {
  QueryTile<2> tile;
  NO_UNROLL
  for (int i = 0; i < pack_count; ++i) {
    const auto get_query = [&](int lane) ALWAYS_INLINE {
      const int entry = search.query_entries[min(first + i * lane_count + lane, search.query_count - 1)];
      return search.query_descriptors + descriptor_word_count * get_entry_index(entry);
    };
    transpose_queries(get_query, tile.words[pack_count == 1 ? 0 : i]);
  }
  dispatch_byte_products([&](auto products) ALWAYS_INLINE {
    search_descriptors<decltype(products), pack_count>(tile, search.descriptors, search.entries, search.count);
  });
  alignas(64) std::int32_t nearest[pack_count * lane_count], second[pack_count * lane_count];
  UNROLL
  for (int i = 0; i < pack_count; ++i) {
    store(nearest + i * lane_count, tile.neighbors[i][0]);
    store(second + i * lane_count, tile.neighbors[i][1]);
  }
  NO_UNROLL
  for (int i = 0; i < min(pack_count * lane_count, search.query_count - first); ++i)
    search.neighbors[search.query_entries[first + i] >> search.entry_shift] = {nearest[i], second[i]};
}

/// Searches for the queries from `first` on, in tiles that shrink towards the end.
template <int pack_count>
DEVICE void search_cell(const CellSearch& search, int first) {
  for (; first + (pack_count - 1) * lane_count < search.query_count; first += pack_count * warp_lane_count)
    search_cell_tile<pack_count>(search, first);
  if constexpr (pack_count > 1) search_cell<pack_count / 2>(search, first);
}

}  // namespace

DEVICE void run(const features::ProbeCells& kernel, const Lanes& at) {
  using features::ProbeCells;
  const features::CellGrouping& grouping = kernel.groupings[at.layer];
  // On a GPU, the threads of a warp take adjacent descriptors.
  constexpr int step = lane_count == 1 ? ProbeCells::chunk_size / ProbeCells::descriptors_per_lane : lane_count;
  const int begin = at.y * ProbeCells::chunk_size + at.first * (lane_count == 1 ? 1 : ProbeCells::descriptors_per_lane);
  const int end = min(begin + ProbeCells::descriptors_per_lane * step, grouping.count);
  NO_UNROLL
  for (int first = begin; first < end; first += max_tile_pack_count * step) {
    QueryTile<features::max_probe_count> tile;
    NO_UNROLL
    for (int i = 0; i < max_tile_pack_count; ++i) {
      const auto get_query = [&](int lane) ALWAYS_INLINE {
        return grouping.descriptors + descriptor_word_count * min(first + i * lane_count + lane, grouping.count - 1);
      };
      transpose_queries(get_query, tile.words[max_tile_pack_count == 1 ? 0 : i]);
    }
    dispatch_byte_products([&](auto products) ALWAYS_INLINE {
      search_descriptors<decltype(products), max_tile_pack_count>(tile, grouping.centers, nullptr, grouping.cell_count);
    });
    UNROLL
    for (int i = 0; i < max_tile_pack_count; ++i) {
      Int probes = 0;
      UNROLL
      for (int j = 0; j < features::max_probe_count; ++j) probes = probes | (tile.neighbors[i][j] & 255) << 8 * j;
      const int index = first + i * lane_count;
      store(grouping.probes + index, probes, get_lane_indices() + index < grouping.count);
    }
  }
}

DEVICE void run(const features::FindNeighbors& kernel, const WarpItem& at) {
  search_cell<max_tile_pack_count>(kernel.get_cell_search(at.item), get_rank_in_warp());
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_KERNEL(features::ProbeCells);
RAYKNIT_KERNEL(features::FindNeighbors);
