#pragma once

#include <vector>

#include "rayknit/core/threads.h"
#include "rayknit/scene/mesh.h"

namespace rayknit::meshing {

/// Keeps the connected components that have at least `min_triangle_count` triangles, in a mesh that is given as
/// consecutive tiles.
class ComponentFilter {
 public:
  ComponentFilter(const Threads& threads, std::size_t min_triangle_count)
      : threads_(threads), min_triangle_count_(static_cast<int>(min_triangle_count)) {}

  /// First pass: call for each tile in order. It may be omitted if there is only one tile.
  void add_seams(const MeshTile& tile);
  /// Second pass: call for each tile in order. Returns the tile's part of the large components; its vertex indices
  /// continue into the next tile's result.
  MeshTile extract_large_components(const MeshTile& tile);

 private:
  int find_seam_root(std::size_t vertex);

  const Threads& threads_;
  int min_triangle_count_;
  /// Disjoint sets over the vertices that adjacent tiles share, and each root's triangle count, capped at
  /// `min_triangle_count_`.
  std::vector<int> seam_parents_, seam_triangle_counts_;
  std::size_t added_seam_vertex_count_ = 0, filtered_seam_vertex_count_ = 0;
};

}  // namespace rayknit::meshing
