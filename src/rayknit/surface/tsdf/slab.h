#pragma once

#include "rayknit/geometry/vector.h"

namespace rayknit::surface {

inline constexpr int voxels_per_side = 8;
inline constexpr int voxels_per_block = voxels_per_side * voxels_per_side * voxels_per_side;
/// Maximum absolute block coordinate along each axis.
inline constexpr int max_block_coordinate = 32'000;

struct BlockPosition {
  int x, y, z;
};

/// The half-open range [first, end) of block layers along `axis`.
struct Slab {
  int axis = 2;
  int first = -max_block_coordinate, end = max_block_coordinate;

  /// Returns this slab extended by the layers that determine its vertices and those of the next slab's first layer.
  [[nodiscard]] HOST_DEVICE Slab add_halo() const { return {axis, first - 1, end + 2}; }
  [[nodiscard]] HOST_DEVICE bool intersects(Slab other) const { return max(first, other.first) < min(end, other.end); }
  [[nodiscard]] HOST_DEVICE bool is_unbounded() const {
    return first == -max_block_coordinate && end == max_block_coordinate;
  }
  /// Returns the block's coordinate along axis (`axis` + `axis_offset`) modulo 3.
  [[nodiscard]] HOST_DEVICE int get_layer(BlockPosition position, int axis_offset = 0) const {
    return (axis + axis_offset) % 3 == 0 ? position.x : (axis + axis_offset) % 3 == 1 ? position.y : position.z;
  }
};

}  // namespace rayknit::surface
