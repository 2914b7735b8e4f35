#include "rayknit/surface/tsdf/ray_cast.h"

#include <fmt/format.h>

#include "rayknit/compute/launch.h"
#include "rayknit/geometry/camera.h"
#include "rayknit/surface/tsdf/volume.h"

namespace rayknit::surface {

void ray_cast(const Volume& volume, const Pinhole& camera, const Pose& world_from_camera, Float4* pixels) {
  if (const double radius = volume.options().contraction_radius; radius != 0) {
    throw InputError(fmt::format("the volume's contraction_radius is {}, and must be 0 for ray casting", radius));
  }
  const Context& context = volume.context();
  Scratch scratch(context.get_arena());
  const int column_count = (camera.width + DepthRanges::tile_size - 1) / DepthRanges::tile_size;
  const int row_count = (camera.height + DepthRanges::tile_size - 1) / DepthRanges::tile_size;
  const int tile_count = column_count * row_count;
  int* bounds = scratch.allocate_zeroed<int>(2 * tile_count);
  const DepthRanges ranges{.column_count = column_count,
                           .row_count = row_count,
                           .inverse_min_depths = bounds,
                           .max_depths = bounds + tile_count};
  const RigidTransform volume_from_camera = volume.compute_volume_from_camera(world_from_camera);
  launch_thread_blocks(context, compute_thread_block_count<ComputeDepthRanges>(4 * volume.block_count()), 0,
                       ComputeDepthRanges{.blocks = volume.get_blocks(),
                                          .block_count = volume.block_count(),
                                          .camera = to_intrinsics(camera),
                                          .camera_from_volume = volume_from_camera.inverse(),
                                          .ranges = ranges});
  launch_thread_blocks(context, tile_count, 0,
                       CastRays{.blocks = volume.get_blocks(),
                                .camera = to_intrinsics(camera),
                                .width = camera.width,
                                .height = camera.height,
                                .volume_from_camera = volume_from_camera,
                                .ranges = ranges,
                                .pixels = pixels});
}

}  // namespace rayknit::surface
