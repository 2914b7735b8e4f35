#pragma once

#include "rayknit/compute/key_pair.h"
#include "rayknit/scene/mesh.h"
#include "rayknit/surface/meshing/cube_cases.h"
#include "rayknit/surface/tsdf/blocks.h"

namespace rayknit::surface {

/// A cube has a voxel centre at each corner, and belongs to the block of its lowest corner.
struct MarchCubes {
  static constexpr const char* name = "march cubes";
  static constexpr int warp_count = 2;
  static constexpr std::size_t scratch_bytes = 1024;
  /// Number of 32-bit words in a block's edge mask.
  static constexpr int edge_word_count = 3 * voxels_per_block / 32;
  /// A work item is one block, except in `prefix_sum`, which has one for the vertices and one for the triangles.
  enum class Phase { write_sort_keys, classify_cubes, count_vertices, prefix_sum, write_mesh };

  Blocks blocks;
  int block_count;
  /// In fixed point: see weight_unit.
  int min_weight;
  const CubeCase* cases;
  /// The blocks' sort keys and indices. They are sorted by position after the first phase.
  KeyPair* order;
  // The following four arrays are indexed by block.
  int* sorted_indices;
  /// Each cube's index into `cases`.
  std::uint8_t* cube_case_indices;
  /// Initially zero. One bit per edge, by axis and then by lower voxel, which is set if the edge has a vertex.
  unsigned* edge_masks;
  /// For each word of `edge_masks`, the number of the block's vertices that precede it.
  std::uint16_t* edge_offsets;
  /// `block_count` + 1 values in sorted order: counts before `prefix_sum`, and start indices after it.
  int* vertex_starts;
  int* triangle_starts;
  MeshVertex* vertices;
  std::int32_t* triangles;
  Phase phase;
  /// The layer along this slab's axis is the major sort key.
  Slab slab;
};

}  // namespace rayknit::surface
