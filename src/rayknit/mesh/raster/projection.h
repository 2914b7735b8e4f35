#pragma once

#include "rayknit/geometry/camera.h"
#include "rayknit/geometry/pose.h"
#include "rayknit/mesh/raster/kernel_args.h"

namespace rayknit::meshing {

/// Returns the projection of positions that are relative to `origin`.
inline MeshProjection make_mesh_projection(const Pinhole& camera, const Pose& camera_from_world, Vec3d origin) {
  const Mat3d pixel_from_camera{{camera.fx, 0, 0}, {0, camera.fy, 0}, {camera.cx - 0.5, camera.cy - 0.5, 1}};
  return {cast<float>(pixel_from_camera * camera_from_world.rotation.matrix()),
          cast<float>(camera_from_world.centre() - origin), camera.width, camera.height};
}

}  // namespace rayknit::meshing
