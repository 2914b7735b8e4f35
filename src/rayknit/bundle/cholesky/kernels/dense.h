#pragma once

// The Cholesky factorization of a matrix in the scratch memory of one thread block.

#include "rayknit/bundle/cholesky/trapezoid.h"
#include "rayknit/compute/thread_block.h"
#include "rayknit/geometry/vector.h"

namespace rayknit::RAYKNIT_TARGET {

/// The factor of a diagonal block in packed row-major order. The diagonal entries are stored as reciprocals.
struct Pivot {
  double l[cholesky::pivot_size];

  DEVICE double& operator()(int i, int j) { return l[get_packed_index(i, j)]; }

  /// Returns whether the block is positive definite.
  DEVICE bool factorize(const double* block, int stride) {
    Pivot& self = *this;
    bool is_definite = true;
    UNROLL
    for (int j = 0; j < cholesky::block_side; ++j) {
      UNROLL
      for (int i = j; i < cholesky::block_side; ++i) {
        double sum = block[j * stride + i];
        UNROLL
        for (int k = 0; k < j; ++k) sum -= self(i, k) * self(j, k);
        if (i == j) is_definite = is_definite && sum > 0;
        self(i, j) = i == j ? inverse_sqrt(sum) : sum * self(j, j);
      }
    }
    return is_definite;
  }

  /// Replaces x by L^-1 x.
  template <class T>
  DEVICE void solve_lower(T (&x)[cholesky::block_side]) {
    UNROLL
    for (int j = 0; j < cholesky::block_side; ++j) {
      UNROLL
      for (int k = 0; k < j; ++k) x[j] -= x[k] * (*this)(j, k);
      x[j] = x[j] * (*this)(j, j);
    }
  }

  /// Replaces x by L^-T x.
  DEVICE void solve_upper(double (&x)[cholesky::block_side]) {
    UNROLL
    for (int j = cholesky::block_side - 1; j >= 0; --j) {
      UNROLL
      for (int k = cholesky::block_side - 1; k > j; --k) x[j] -= (*this)(k, j) * x[k];
      x[j] *= (*this)(j, j);
    }
  }
};

/// Subtracts the outer product of the factorized column block `panel` from the later `block`, for one pack of rows.
DEVICE void subtract_panel(const cholesky::Trapezoid& a, int panel, int block, int row) {
  const double* source = a.get_block_origin(panel);
  double* destination = a.get_block_origin(block) + row;
  Double panel_values[cholesky::block_side];
  Double sums[cholesky::block_side];
  UNROLL
  for (int k = 0; k < cholesky::block_side; ++k) {
    panel_values[k] = load(source + k * a.get_stride(panel) + row);
    sums[k] = load(destination + k * a.get_stride(block));
  }
  UNROLL
  for (int k = 0; k < cholesky::block_side; ++k) {
    UNROLL
    for (int c = 0; c < cholesky::block_side; ++c)
      sums[c] -= panel_values[k] * source[k * a.get_stride(panel) + cholesky::block_side * block + c];
  }
  UNROLL
  for (int c = 0; c < cholesky::block_side; ++c) store(destination + c * a.get_stride(block), sums[c]);
}

/// With A = L L^T: replaces A by L, stores the diagonal blocks of L in `pivots`, and replaces each row e below A by e
/// L^-T. `row_count` is the initial total; each block activates `added_row_count` more rows, which are zero to its
/// left.
/// The result, which is valid in the block's first thread, is whether A is positive definite.
DEVICE bool factorize_trapezoid(const cholesky::Trapezoid& a, int block_count, int row_count, int added_row_count,
                                Pivot* pivots) {
  bool is_definite = true;
  for (int panel = 0; panel < block_count; ++panel) {
    row_count += added_row_count;
    double* columns = a.get_block_origin(panel);
    const int stride = a.get_stride(panel);
    const int first_row = cholesky::block_side * (panel + 1);
    // Each thread factorizes the diagonal block redundantly, which takes no longer and saves a barrier.
    if (first_row + get_rank_in_block() < row_count) {
      Pivot pivot{};
      is_definite = pivot.factorize(columns + cholesky::block_side * panel, stride) && is_definite;
      for (int row = first_row + get_rank_in_block(); row < row_count; row += get_block_thread_count() * lane_count) {
        Double x[cholesky::block_side];
        UNROLL
        for (int j = 0; j < cholesky::block_side; ++j) x[j] = load(columns + j * stride + row);
        pivot.solve_lower(x);
        UNROLL
        for (int j = 0; j < cholesky::block_side; ++j) store(columns + j * stride + row, x[j]);
      }
      if (get_rank_in_block() == 0) pivots[panel] = pivot;
    }
    sync_block();
    // The row packs of all later blocks are distributed over the warps.
    for (int block = panel + 1, row = first_row + get_warp_index() * warp_lane_count; block < block_count;) {
      if (row < row_count) {
        if (row + get_rank_in_warp() < row_count) subtract_panel(a, panel, block, row + get_rank_in_warp());
        row += get_block_warp_count() * warp_lane_count;
      } else {
        const int pack_count = (row_count - cholesky::block_side * block + warp_lane_count - 1) / warp_lane_count;
        if (row - cholesky::block_side * block >= (block_count - block) * pack_count * warp_lane_count) break;
        row += cholesky::block_side - pack_count * warp_lane_count;
        ++block;
      }
    }
    sync_block();
  }
  return is_definite;
}

/// Solves L^T x = y, where y is the first row below the matrix and is overwritten. One warp calls it after
/// factorize_trapezoid().
DEVICE void substitute_back(const cholesky::Trapezoid& a, int block_count, Pivot* pivots, double* solution) {
  const int y = cholesky::block_side * block_count;
  for (int block = block_count - 1; block >= 0; --block) {
    double x[cholesky::block_side];
    UNROLL
    for (int j = 0; j < cholesky::block_side; ++j) x[j] = a.get_block_origin(block)[j * a.get_stride(block) + y];
    pivots[block].solve_upper(x);
    UNROLL
    for (int j = 0; j < cholesky::block_side; ++j) {
      if (get_rank_in_warp() == 0) solution[cholesky::block_side * block + j] = x[j];
    }
    for (int column = get_rank_in_warp(); column < cholesky::block_side * block; column += warp_size) {
      double* l = &a(0, column);
      double sum = l[y];
      UNROLL
      for (int k = cholesky::block_side - 1; k >= 0; --k) sum -= l[cholesky::block_side * block + k] * x[k];
      l[y] = sum;
    }
    sync_warp();
  }
}

}  // namespace rayknit::RAYKNIT_TARGET
