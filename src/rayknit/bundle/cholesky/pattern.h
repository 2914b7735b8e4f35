#pragma once

#include <limits>
#include <vector>

#include "rayknit/bundle/cholesky/ordering.h"
#include "rayknit/bundle/cholesky/tiles.h"

namespace rayknit::cholesky {

/// The nonzero tiles of a matrix and of its Cholesky factor. Zero tiles take neither memory nor time.
struct TilePattern {
  /// The matrix has `size` unknowns. The members of `coupled` are unknowns; one from each tile that a clique touches is
  /// sufficient. If the factorization needs more than `max_multiplication_count` multiplications, the pattern is left
  /// incomplete and multiplication_count is infinite.
  TilePattern(int size, const Cliques& coupled,
              double max_multiplication_count = std::numeric_limits<double>::infinity());

  /// Returns an index whose pointers are host addresses.
  [[nodiscard]] TileIndex get_index() const {
    return {.unknown_count = unknown_count,
            .row_count = static_cast<int>(row_starts.size()) - 1,
            .tile_count = static_cast<int>(columns.size()),
            .row_starts = row_starts.data(),
            .columns = columns.data()};
  }

  int unknown_count;
  /// The number of multiplications in one factorization.
  double multiplication_count = 0;
  // TileIndex and SolveTiles describe these arrays.
  std::vector<int> row_starts;
  std::vector<int> columns;
  std::vector<int> column_starts;
  std::vector<int> tiles_by_column;
  std::vector<int> tile_rows;
  std::vector<int> tasks;
};

}  // namespace rayknit::cholesky
