#pragma once

#include <optional>

#include "rayknit/scene/cloud.h"
#include "rayknit/scene/mesh.h"
#include "rayknit/stereo/depth_maps.h"

namespace rayknit {

struct PhotoMesh {
  Mesh mesh;
  /// The number of triangles in the small connected components that were removed.
  std::size_t removed_triangles = 0;
  /// The time of marching cubes.
  double extraction_seconds = 0;
};

/// Integrates the filtered depth maps into a TSDF, weighted by their confidence and viewing angle, and returns its mesh
/// without small connected components. The mesh is refined against the photos, and the holes that no view sees through
/// are filled. `cloud` is the result of fuse(maps), and determines the volume's origin and extent. If `voxel_size` is
/// unset, it is a few pixel widths, or larger if the mesh would otherwise have more than about three million triangles.
/// Throws InputError if the mesh is empty.
PhotoMesh mesh_of(const DepthMaps& maps, const Cloud& cloud, std::optional<double> voxel_size = {});

}  // namespace rayknit
