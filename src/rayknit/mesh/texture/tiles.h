#pragma once

// Lists the triangles and the views of each tile of the atlases.

#include <vector>

#include "rayknit/mesh/texture/atlas_layout.h"

namespace rayknit::texturing {

/// The number of views that a tile blends at most.
inline constexpr int max_tile_view_count = 12;

/// Tiles that contain triangles or their padding, with the lists that their ranges refer to.
struct TileLists {
  Array<AtlasTile> tiles;
  Array<std::int32_t> triangle_indices, view_indices;
};

/// Returns the tiles of all `rows`, with their ranges adjusted.
TileLists concatenate_tile_rows(const Threads& threads, std::span<const TileLists> rows);

/// Returns the tiles of the rows of tiles [first_row, first_row + row_count) in the stack of atlases.
std::vector<TileLists> compute_tile_rows(const Threads& threads, const AtlasLayout& layout,
                                         const TriangleViews& triangle_views, int first_row, int row_count);

}  // namespace rayknit::texturing
