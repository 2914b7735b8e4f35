#pragma once

#include "rayknit/surface/tsdf/blocks.h"

namespace rayknit::surface {

struct BlockCounts {
  int allocated_count;
  /// Number of blocks that are visible in the current frame.
  int visible_count;
};

/// Returns a weight for a depth sensor's pixel that decreases toward the image border, where lens distortion and depth
/// bias are largest.
template <class Real>
HOST_DEVICE Real compute_radial_weight(Vec2<Real> ray, float steepness) {
  return 1.f / square(1.f + steepness * dot(ray, ray));
}

/// A depth map in device memory, in metres. Zero marks a missing depth.
struct DepthImage {
  int width;
  int height;
  PinholeIntrinsics camera;
  const float* depths;
  /// Whether `depths` also holds the cosine between each pixel's ray and the surface normal, and `colours` the pixel's
  /// weight: see kernels/pixel_weights.h. The colours then have the depths' camera and pitch.
  bool has_pixel_weights;
  /// Without pixel weights, the weight is compute_radial_weight(), and decreases with the squared depth beyond this
  /// value.
  float full_weight_depth;
  /// Null if the frame has no colour.
  const std::int32_t* colours;
  int colour_width;
  int colour_height;
  int colour_pitch;
  PinholeIntrinsics colour_camera;
  /// The position of the colour camera in the depth camera's frame. Both have the same orientation.
  Vec3f colour_position{0, 0, 0};

  /// Returns the position in the colour image of the point on the depth camera's `ray`.
  template <class Real>
  [[nodiscard]] HOST_DEVICE Vec2<Real> project_to_colour(Vec2<Real> ray, Real inverse_depth) const {
    const Vec2<Real> shifted{ray.x - colour_position.x * inverse_depth, ray.y - colour_position.y * inverse_depth};
    if (colour_position.z == 0) return colour_camera.to_pixel(shifted);
    return colour_camera.project(Vec3<Real>{shifted.x, shifted.y, 1.f - colour_position.z * inverse_depth});
  }
};

/// Copies the depths, and zeroes those whose points are outside a box.
struct CropDepths {
  static constexpr const char* name = "crop depths";
  PinholeIntrinsics camera;
  /// The box is centered in its own frame, and aligned with its axes.
  RigidTransform box_from_camera;
  Vec3f half_extent;
  int width;
  const float* input;
  float* output;
};

/// Lists the blocks within the truncation band of every `stride`-th pixel, and inserts new ones into the hash table.
struct AllocateBlocks {
  static constexpr const char* name = "allocate blocks";
  static constexpr int warp_count = 4;
  /// Maximum number of samples along a pixel's ray.
  static constexpr int max_sample_count = 9;
  Blocks blocks;
  DepthImage image;
  RigidTransform volume_from_camera;
  int stride;
  /// One-based.
  int frame_index;
  BlockCounts* counts;
  /// Output: hash table indices of the visible blocks. New blocks have an index, but no voxel memory yet.
  int* visible_entries;
  /// Blocks outside this slab are skipped.
  Slab slab;
  /// If not null, no block is inserted. extent[0] receives the maximum of max_block_coordinate - layer, and extent[1]
  /// the maximum of max_block_coordinate + layer.
  int* extent;
};

/// Writes both counts and then a completion flag to `result_buffer`, and resets `visible_count` for the next frame.
struct ReportBlockCounts {
  static constexpr const char* name = "report block counts";
  static constexpr int warp_count = 1;
  BlockCounts* counts;
  int* result_buffer;
};

/// Sets the positions and neighbours of the visible blocks whose index is at least `first_new_block`.
struct LinkNeighbours {
  static constexpr const char* name = "link block neighbours";
  static constexpr int warp_count = 4;
  Blocks blocks;
  const int* visible_entries;
  int visible_count;
  int first_new_block;
};

/// Inserts all blocks into an empty hash table.
struct RehashBlocks {
  static constexpr const char* name = "rehash blocks";
  static constexpr int warp_count = 4;
  Blocks blocks;
  int block_count;
};

/// Updates the voxels of the visible blocks. A work item is one block.
struct IntegrateDepth {
  static constexpr const char* name = "integrate depth";
  static constexpr int warp_count = 4;
  Blocks blocks;
  DepthImage image;
  RigidTransform camera_from_volume;
  const int* visible_entries;
  int visible_count;
};

}  // namespace rayknit::surface
