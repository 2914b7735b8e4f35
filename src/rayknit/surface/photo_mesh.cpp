#include "rayknit/surface/photo_mesh.h"

#include "rayknit/surface/meshing/tiled_meshing.h"

namespace rayknit {

PhotoMesh mesh_of(const DepthMaps& maps, const Cloud& cloud, std::optional<double> voxel_size) {
  surface::CloudSample sample(maps.views(), cloud.size());
  sample.add_parts(cloud.parts);
  const surface::ClosedMesh closed =
      surface::compute_photo_mesh(maps, sample, {.voxel_size = voxel_size}, maps.context().memory()).value();
  PhotoMesh result{.mesh = closed.assemble(),
                   .removed_triangles = closed.get_tiles().get_removed_triangle_count(),
                   .extraction_seconds = closed.get_tiles().extraction_seconds};
  result.mesh.coordinate_system = cloud.coordinate_system;
  return result;
}

}  // namespace rayknit
