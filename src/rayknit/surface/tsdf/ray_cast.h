#pragma once

#include "rayknit/compute/float4.h"
#include "rayknit/surface/tsdf/blocks.h"

namespace rayknit {
class Volume;
struct Pinhole;
}  // namespace rayknit

namespace rayknit::surface {

/// Writes each pixel's surface normal in the camera frame and its depth to `pixels`, in device memory. A pixel whose
/// ray hits nothing gets zeros. Throws InputError if the volume is contracted.
void ray_cast(const Volume& volume, const Pinhole& camera, const Pose& world_from_camera, Float4* pixels);

/// For each image tile, the depth range that contains blocks. The minimum is stored as its inverse, so that both bounds
/// are maxima of the bit patterns of positive floats and can be initialized to zero.
struct DepthRanges {
  static constexpr int tile_size = 8;
  int column_count;
  int row_count;
  int* inverse_min_depths;
  int* max_depths;
};

struct ComputeDepthRanges {
  static constexpr const char* name = "compute depth ranges";
  static constexpr int warp_count = 4;
  Blocks blocks;
  int block_count;
  PinholeIntrinsics camera;
  RigidTransform camera_from_volume;
  DepthRanges ranges;
};

/// A work item is one image tile.
struct CastRays {
  static constexpr const char* name = "cast rays";
  static constexpr int warp_count = 2;
  Blocks blocks;
  PinholeIntrinsics camera;
  int width;
  int height;
  RigidTransform volume_from_camera;
  DepthRanges ranges;
  Float4* pixels;
};

}  // namespace rayknit::surface
