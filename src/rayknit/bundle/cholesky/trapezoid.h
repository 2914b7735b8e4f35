#pragma once

#include "rayknit/compute/scalar.h"

namespace rayknit::cholesky {

/// The number of columns that a dense factorization eliminates at a time.
inline constexpr int block_side = 6;
/// The number of doubles reserved for the factor of one diagonal block.
inline constexpr int pivot_size = 22;

/// The lower triangle of a square matrix and some full rows below it, in column-major order. Each column starts at the
/// first row of its block.
struct Trapezoid {
  double* values;
  /// The row count, plus padding for a pack that extends past the last row.
  int height;

  HOST_DEVICE static constexpr int size(int block_count, int height) {
    return block_side * block_count * (height - block_side * (block_count - 1) / 2);
  }

  /// Returns the distance between consecutive columns of `block`.
  [[nodiscard]] HOST_DEVICE int get_stride(int block) const { return height - block_side * block; }
  /// Returns the address that row 0 of the first column of `block` would have.
  [[nodiscard]] HOST_DEVICE double* get_block_origin(int block) const {
    return values + size(block, height) - block_side * block;
  }
  HOST_DEVICE double& operator()(int row, int column) const {
    return get_block_origin(column / block_side)[column % block_side * get_stride(column / block_side) + row];
  }
};

}  // namespace rayknit::cholesky
