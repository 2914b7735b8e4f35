#pragma once

#include <optional>

#include "rayknit/stereo/depth_maps.h"
#include "rayknit/surface/meshing/closed_mesh.h"
#include "rayknit/surface/meshing/cloud_sample.h"

namespace rayknit::surface {

/// Computes the mesh of mesh_of(). All ranks of `maps` must call it, and only the root rank gets the result.
///
/// A volume that exceeds `memory_bytes` is divided into slabs, which are distributed among the ranks. Their tiles are
/// kept in the maps' blob store. The mesh does not depend on the slabs. Throws InputError if it is empty.
std::optional<ClosedMesh> compute_photo_mesh(const DepthMaps& maps, const CloudSample& sample,
                                             const MeshingOptions& options, std::size_t memory_bytes);

}  // namespace rayknit::surface
