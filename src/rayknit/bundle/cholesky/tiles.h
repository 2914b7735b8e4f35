#pragma once

// A symmetric system stored as dense tiles, and the kernel that solves it.

#include <cstddef>

#include "rayknit/geometry/vector.h"

namespace rayknit::cholesky {

inline constexpr int tile_side = 48;
inline constexpr int tile_area = tile_side * tile_side;

/// Returns (1 + relative) diagonal + absolute, or 1 if that is zero, so that an unobserved and undamped unknown has a
/// zero step.
HOST_DEVICE double compute_damped_diagonal(double diagonal, double relative, double absolute) {
  const double value = diagonal + relative * diagonal + absolute;
  return value == 0 ? 1 : value;
}

/// The layout of A x = b in one array: the column-major tiles of the lower triangle, row by row, and then b.
struct TileIndex {
  int unknown_count = 0;
  /// The number of tile rows.
  int row_count = 0;
  int tile_count = 0;
  /// The tiles of row i start at row_starts[i], and `columns` has the column of each tile. Both are null if every tile
  /// is present.
  const int* row_starts = nullptr;
  const int* columns = nullptr;

  HOST_DEVICE static TileIndex make_dense(int unknown_count) {
    const int row_count = (unknown_count + tile_side - 1) / tile_side;
    return {unknown_count, row_count, get_packed_index(row_count, 0)};
  }

  /// Returns the index of a tile, which must be present.
  [[nodiscard]] HOST_DEVICE int find_tile(int row, int column) const {
    if (row_starts == nullptr) return get_packed_index(row, column);
    int low = row_starts[row];
    for (int high = row_starts[row + 1] - 1; low < high;) {
      const int middle = (low + high) / 2;
      if (columns[middle] < column) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }

  HOST_DEVICE static std::ptrdiff_t get_offset_in_tile(int tile, int row, int column) {
    return std::ptrdiff_t{tile} * tile_area + column % tile_side * tile_side + row % tile_side;
  }
  /// Returns the offset of an entry of A. Requires row >= column.
  [[nodiscard]] HOST_DEVICE std::ptrdiff_t get_entry_offset(int row, int column) const {
    return get_offset_in_tile(find_tile(row / tile_side, column / tile_side), row, column);
  }
  [[nodiscard]] HOST_DEVICE std::ptrdiff_t get_rhs_offset() const { return std::ptrdiff_t{tile_count} * tile_area; }
  [[nodiscard]] HOST_DEVICE std::ptrdiff_t size() const { return get_rhs_offset() + row_count * tile_side; }
};

/// Replaces b by x and A by its factor. Each tile of the factor is a task, and so is each tile of x. Thread blocks
/// claim tasks in topological order and wait for their dependencies, so one launch solves the system.
struct SolveTiles {
  static constexpr const char* name = "Cholesky factorization and solve";
  static constexpr int warp_count = 8;
  static constexpr std::size_t scratch_bytes = (3 * tile_area + 512) * sizeof(double);

  struct State {
    int next_task;
    int is_indefinite;
  };

  TileIndex index;
  /// The tiles of column j start at tiles_by_column[column_starts[j]], from the diagonal downward.
  const int* column_starts;
  const int* tiles_by_column;
  const int* tile_rows;
  /// The tile indices to factorize, followed by the column indices to substitute.
  const int* tasks;
  double* values;
  // Both must be zeroed before the launch. `done_flags` has a flag for each tile, followed by one for each column.
  State* state;
  int* done_flags;
};

}  // namespace rayknit::cholesky
