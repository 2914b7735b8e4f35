#pragma once

// The products of rows of F that make up the Schur complement.

#include "rayknit/bundle/anchored/kernels/chunk.h"

namespace rayknit::RAYKNIT_TARGET {

/// As many consecutive values of a row as one instruction loads.
struct PackGroup {
  static constexpr int count = warp_size > 1 ? 4 : 1;
  static constexpr int length = count * lane_count;

  DEVICE explicit PackGroup(const float* source) {
#ifdef __CUDACC__
    const Float4 loaded = *reinterpret_cast<const Float4*>(source);
    values[0] = loaded.x, values[1] = loaded.y, values[2] = loaded.z, values[3] = loaded.w;
#else
    values[0] = load(source);
#endif
  }

  Real values[count];
};

/// Sets output[column_count * i + j] to (row i of `left`) C^-1 (row j of `right`)^T, on each subwarp.
template <int column_count, class Chunk>
DEVICE void multiply_rows(const Chunk& chunk, const float* left, const float* right, float* output) {
  using anchored::node_size;
  // The number of rows per batch is limited by the registers.
  constexpr int batch_row_count = warp_size > 1 || column_count == 1 ? node_size : lane_count == 16 ? 3 : 2;
  sync_warp();
  for (int first_row = 0; first_row < node_size; first_row += batch_row_count) {
    Real sums[batch_row_count * column_count];
    UNROLL
    for (Real& sum : sums) sum = 0.f;
    for (int start = 0; start < chunk.get_padded_count(); start += subwarp_size * PackGroup::length) {
      const int p = start + get_rank_in_warp() % subwarp_size * PackGroup::length;
      const PackGroup inverse(chunk.get_row(Chunk::Rows::inverse_curvature) + p);
      Real scaled[batch_row_count][PackGroup::count];
      UNROLL
      for (int i = 0; i < batch_row_count; ++i) {
        const PackGroup left_values(left + (first_row + i) * Chunk::size + p);
        UNROLL
        for (int k = 0; k < PackGroup::count; ++k) scaled[i][k] = left_values.values[k] * inverse.values[k];
      }
      UNROLL
      for (int j = 0; j < column_count; ++j) {
        const PackGroup right_values(right + j * Chunk::size + p);
        UNROLL
        for (int n = 0; n < batch_row_count * PackGroup::count; ++n) {
          sums[n % batch_row_count * column_count + j] +=
              scaled[n % batch_row_count][n / batch_row_count] * right_values.values[n / batch_row_count];
        }
      }
    }
    store_subwarp_sums(sums, output + first_row * column_count);
  }
  sync_warp();
}

}  // namespace rayknit::RAYKNIT_TARGET
