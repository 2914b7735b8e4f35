#pragma once

#include "rayknit/scene/mesh.h"
#include "rayknit/surface/tsdf/volume.h"

namespace rayknit::surface {

/// The mesh of a slab. Its vertices are sorted by block layer, and `head_vertex_count` counts those of the first layer.
struct SlabTile : MeshTile {
  std::size_t last_layer_vertex_count = 0;
};

/// Returns the welded and oriented zero level set between voxels whose weight is at least `min_weight`. It may be
/// empty. The result depends on neither the thread count nor the order in which blocks were allocated.
Mesh extract_mesh(const Volume& volume, float min_weight);

/// Like extract_mesh(), for the volume's slab. The tiles of consecutive slabs concatenate to exactly the complete mesh.
SlabTile extract_mesh_tile(const Volume& volume, float min_weight);

}  // namespace rayknit::surface
