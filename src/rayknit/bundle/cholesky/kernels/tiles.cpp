#include "rayknit/bundle/cholesky/tiles.h"

#include "rayknit/bundle/cholesky/kernels/dense.h"

namespace rayknit::RAYKNIT_TARGET {
namespace {

using cholesky::block_side;
using cholesky::SolveTiles;
using cholesky::tile_area;
using cholesky::tile_side;
using cholesky::Trapezoid;

constexpr int blocks_per_tile = tile_side / block_side;

struct TileScratch {
  double sum[tile_area];
  /// Storage for two tiles, or for the trapezoid of a diagonal tile.
  double staged[2 * tile_area];
  double vector[tile_side];
  double operand[tile_side];
  Pivot pivots[blocks_per_tile];
  int task;
};
static_assert(sizeof(TileScratch) <= SolveTiles::scratch_bytes);

template <int count>
DEVICE void copy_in_block(double* destination, const double* source) {
  constexpr int thread_count = warp_size == 1 ? 1 : SolveTiles::warp_count * warp_size;
  // A compile-time trip count lets a GPU issue all loads at once.
  for (int i = 0; i < (count + thread_count - 1) / thread_count; ++i) {
    if (count % thread_count == 0 || i * thread_count + get_rank_in_block() < count) {
      destination[i * thread_count + get_rank_in_block()] = source[i * thread_count + get_rank_in_block()];
    }
  }
}

/// On a GPU, copies `tile` to `scratch` and returns the copy. The CPU reads the tile in place, through its caches.
DEVICE const double* stage_tile(double* scratch, const double* tile) {
  if (warp_size == 1) return tile;
  copy_in_block<tile_area>(scratch, tile);
  return scratch;
}

DEVICE void wait_for_flags_in_block(const int* flag, const int* other_flag) {
  if (get_rank_in_block() == 0) wait_for_flag(flag);
  if (get_rank_in_block() == get_block_thread_count() - 1) wait_for_flag(other_flag);
  sync_block();
}

DEVICE void publish_flag_from_block(int* flag) {
  sync_block();
  if (get_rank_in_block() == 0) publish_flag(flag);
}

enum class TileUpdate { assign, subtract };

/// Computes c = a b^T or c -= a b^T. Each thread keeps 3 x 3 packs of the product in registers.
template <TileUpdate update>
DEVICE void multiply_tiles(double* c, const double* a, const double* b) {
  constexpr int third = tile_side / 3;
  constexpr int pack_count = third / lane_count;
  for (int item = get_rank_in_block(); item < pack_count * third; item += get_block_thread_count()) {
    const int row = item % pack_count * lane_count;
    const int column = item / pack_count * 3;
    Double sums[3][3] = {};
    for (int k = 0; k < tile_side; ++k) {
      UNROLL
      for (int i = 0; i < 3; ++i) {
        const Double left = load(a + k * tile_side + row + i * third);
        UNROLL
        for (int j = 0; j < 3; ++j) sums[i][j] += left * b[k * tile_side + column + j];
      }
    }
    UNROLL
    for (int i = 0; i < 9; ++i) {
      double* destination = c + (column + i / 3) * tile_side + row + i % 3 * third;
      store(destination, update == TileUpdate::subtract ? load(destination) - sums[i % 3][i / 3] : sums[i % 3][i / 3]);
    }
  }
}

/// Returns the dot product of a tile's column and x. On a GPU each column starts at a different row, which avoids bank
/// conflicts.
DEVICE double dot_column(const double* tile, int column, const double* x) {
  double sums[4] = {};
  const int skew = warp_size == 1 ? 0 : column;
  for (int first = 0; first < tile_side; first += 4) {
    UNROLL
    for (int i = 0; i < 4; ++i) {
      const int row = first + i + skew - (first + i + skew >= tile_side ? tile_side : 0);
      sums[i] += tile[column * tile_side + row] * x[row];
    }
  }
  return sums[0] + sums[1] + (sums[2] + sums[3]);
}

struct TileSolver {
  const SolveTiles& kernel;
  TileScratch& scratch;

  [[nodiscard]] DEVICE double* get_tile(int tile_index) const {
    return kernel.values + std::ptrdiff_t{tile_index} * tile_area;
  }
  [[nodiscard]] DEVICE double* get_rhs_segment(int row) const {
    return kernel.values + kernel.index.get_rhs_offset() + row * tile_side;
  }
  [[nodiscard]] DEVICE int get_diagonal_tile(int row) const { return kernel.index.row_starts[row + 1] - 1; }

  /// Computes A_ij minus the sum of L_ik L_jk^T and, for a diagonal tile, b_j minus the sum of L_jk y_k.
  DEVICE void gather_updates(int tile_index, int row, int column) const {
    const int* columns = kernel.index.columns;
    copy_in_block<tile_area>(scratch.sum, get_tile(tile_index));
    if (row == column) copy_in_block<tile_side>(scratch.vector, get_rhs_segment(row));
    int right = kernel.index.row_starts[column];
    for (int left = kernel.index.row_starts[row]; left < tile_index; ++left) {
      while (columns[right] < columns[left]) ++right;
      if (columns[right] != columns[left]) continue;
      wait_for_flags_in_block(kernel.done_flags + left, kernel.done_flags + right);
      const double* a = stage_tile(scratch.staged, get_tile(left));
      const double* b = row == column ? a : stage_tile(scratch.staged + tile_area, get_tile(right));
      if (row == column) copy_in_block<tile_side>(scratch.operand, get_rhs_segment(columns[left]));
      sync_block();
      multiply_tiles<TileUpdate::subtract>(scratch.sum, a, b);
      for (int i = get_rank_in_block(); row == column && i < tile_side; i += get_block_thread_count() * lane_count) {
        Double sum = load(scratch.vector + i);
        for (int k = 0; k < tile_side; ++k) sum -= load(a + k * tile_side + i) * scratch.operand[k];
        store(scratch.vector + i, sum);
      }
    }
    sync_block();
  }

  /// A diagonal tile stores the inverse of its factor, so that all later operations are products. Factorizing with b
  /// and the identity as additional rows yields y and that inverse.
  DEVICE void factorize_diagonal_tile(int tile_index, int row) const {
    constexpr int height = 2 * tile_side + lane_count;
    static_assert(Trapezoid::size(blocks_per_tile, height) <= 2 * tile_area);
    const Trapezoid a{scratch.staged, height};
    const int used_count = kernel.index.unknown_count - row * tile_side;
    for (int j = get_warp_index(); j < tile_side; j += get_block_warp_count()) {
      double* column = &a(0, j);
      for (int i = j - j % block_side + get_rank_in_warp(); i < height; i += warp_size) {
        column[i] = i < min(tile_side, used_count) ? scratch.sum[j * tile_side + i] : 0;
      }
      sync_warp();
      if (get_rank_in_warp() == 0) {
        if (j >= used_count) column[j] = 1;
        column[tile_side] = j < used_count ? scratch.vector[j] : 0;
        column[tile_side + 1 + j] = 1;
      }
    }
    sync_block();
    const bool is_definite = factorize_trapezoid(a, blocks_per_tile, tile_side + 1, block_side, scratch.pivots);
    if (get_rank_in_block() == 0 && !is_definite) atomic_store(&kernel.state->is_indefinite, 1);
    for (int i = get_rank_in_block(); i < tile_area; i += get_block_thread_count()) {
      get_tile(tile_index)[i] = a(tile_side + 1 + i / tile_side, i % tile_side);
    }
    for (int j = get_rank_in_block(); j < tile_side; j += get_block_thread_count())
      get_rhs_segment(row)[j] = a(tile_side, j);
  }

  DEVICE void factorize_tile(int tile_index) const {
    const int row = kernel.tile_rows[tile_index];
    const int column = kernel.index.columns[tile_index];
    const int pivot = get_diagonal_tile(column);
    gather_updates(tile_index, row, column);
    if (row == column) {
      factorize_diagonal_tile(tile_index, row);
    } else {
      wait_for_flags_in_block(kernel.done_flags + pivot, kernel.done_flags + pivot);
      const double* inverse = stage_tile(scratch.staged, get_tile(pivot));
      sync_block();
      multiply_tiles<TileUpdate::assign>(get_tile(tile_index), scratch.sum, inverse);
    }
    publish_flag_from_block(kernel.done_flags + tile_index);
  }

  /// Computes x_j = L_jj^-T (y_j minus the sum of L_ij^T x_i). This overwrites y_j, so it waits for every task that
  /// reads y_j.
  DEVICE void substitute_column(int column) const {
    int* solved_flags = kernel.done_flags + kernel.index.tile_count;
    wait_for_flags_in_block(kernel.done_flags + get_diagonal_tile(column),
                            kernel.done_flags + get_diagonal_tile(column));
    const double* inverse = stage_tile(scratch.staged + tile_area, get_tile(get_diagonal_tile(column)));
    copy_in_block<tile_side>(scratch.vector, get_rhs_segment(column));
    for (int i = kernel.column_starts[column + 1] - 1; i > kernel.column_starts[column]; --i) {
      const int tile_index = kernel.tiles_by_column[i];
      const int row = kernel.tile_rows[tile_index];
      wait_for_flags_in_block(kernel.done_flags + tile_index, kernel.done_flags + tile_index);
      const double* l = stage_tile(scratch.staged, get_tile(tile_index));
      wait_for_flags_in_block(solved_flags + row, solved_flags + row);
      copy_in_block<tile_side>(scratch.operand, get_rhs_segment(row));
      sync_block();
      for (int j = get_rank_in_block(); j < tile_side; j += get_block_thread_count())
        scratch.vector[j] -= dot_column(l, j, scratch.operand);
    }
    sync_block();
    for (int j = get_rank_in_block(); j < tile_side; j += get_block_thread_count()) {
      get_rhs_segment(column)[j] = dot_column(inverse, j, scratch.vector);
    }
    publish_flag_from_block(solved_flags + column);
  }
};

}  // namespace

DEVICE void run(const SolveTiles& kernel, const ThreadBlock& thread_block) {
  const TileSolver solver{kernel, *reinterpret_cast<TileScratch*>(thread_block.scratch)};
  for (;;) {
    const int task = broadcast_in_block(&solver.scratch.task,
                                        get_rank_in_block() == 0 ? atomic_add(&kernel.state->next_task, 1) : 0);
    if (task >= kernel.index.tile_count + kernel.index.row_count) return;
    if (task < kernel.index.tile_count) {
      solver.factorize_tile(kernel.tasks[task]);
    } else {
      solver.substitute_column(kernel.tasks[task]);
    }
  }
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_THREAD_BLOCK_KERNEL(cholesky::SolveTiles);
