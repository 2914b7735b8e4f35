#pragma once

#include <array>
#include <cstdint>

#include "rayknit/geometry/vector.h"
#include "rayknit/scene/coordinate_system.h"
#include "rayknit/scene/image.h"

namespace rayknit {

struct MeshVertex {
  /// The position relative to Mesh::origin.
  Vec3f position;
  Rgba colour;
};

/// Vertex indices, in counter-clockwise order when viewed from the cameras' side of the surface.
using Triangle = std::array<std::int32_t, 3>;

struct Mesh {
  Vec3d origin{0, 0, 0};
  /// The side of the smallest voxels, which bounds the level of detail.
  double resolution = 0;
  Array<MeshVertex> vertices;
  Array<Triangle> triangles;
  CoordinateSystem coordinate_system = {};
};

/// A contiguous range of a larger mesh's vertices and triangles. Vertex indices are relative to the tile's first
/// vertex, and extend into the first `tail_vertex_count` vertices of the next tile. The triangles of the previous tile
/// use the first `head_vertex_count` vertices of this one.
struct MeshTile {
  Mesh mesh;
  std::size_t head_vertex_count = 0, tail_vertex_count = 0;
};

}  // namespace rayknit
