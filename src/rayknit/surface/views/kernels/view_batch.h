#pragma once

#include "rayknit/compute/kernel.h"
#include "rayknit/surface/views/kernel_args.h"

namespace rayknit::RAYKNIT_TARGET {

/// The items and the views of a position in the grid of a ViewBatch.
struct BatchItems {
  /// The index of the first lane's item.
  std::ptrdiff_t first = 0;
  /// A range of ViewBatch::view_indices. It is empty in the grid's padding.
  int begin = 0, end = 0;

  DEVICE BatchItems(const surface::ViewBatch& batch, const Lanes& lanes) {
    using surface::item_chunk_size;
    const int entry = lanes.y * (surface::item_row_size / item_chunk_size) + lanes.first / item_chunk_size;
    if (entry >= batch.chunk_count) return;
    first = std::ptrdiff_t{batch.chunk_indices[entry]} * item_chunk_size + lanes.first % item_chunk_size;
    begin = batch.starts[entry];
    end = batch.starts[entry + 1];
  }
};

}  // namespace rayknit::RAYKNIT_TARGET
