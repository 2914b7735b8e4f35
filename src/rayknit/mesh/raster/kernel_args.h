#pragma once

// The arguments of the kernels in mesh/raster/kernels/.

#include <cstdint>

#include "rayknit/compute/float4.h"
#include "rayknit/geometry/vector.h"

namespace rayknit::meshing {

/// Maps a position relative to a mesh's origin to (x z, y z, z), where (x, y) is its pixel, with centers at integers.
struct MeshProjection {
  Mat3f matrix;
  Vec3f camera_position;
  int width, height;

  template <class Real>
  [[nodiscard]] HOST_DEVICE Vec3<Real> apply(Vec3<Real> position) const {
    return cast<Real>(matrix) * (position - cast<Real>(camera_position));
  }
};

/// A mesh and the depth buffer that it is drawn into.
struct RasterPass {
  const Float4* vertices;
  const std::int32_t* triangles;
  int triangle_count;
  MeshProjection projection;
  bool culls_back_faces;
  /// The high half is the inverse depth and the low half the complement of the triangle index, so the maximum is the
  /// nearest fragment in any drawing order. Zero means no fragment.
  std::uint64_t* fragments;
  /// The distance between rows of `fragments`: a multiple of max_lane_count.
  int pitch;
};

// The CPU's schedule: a thread owns a band of rows, and writes whole packs without atomic operations.

/// Stores the first row of each triangle in the low 16 bits, and its last row plus one in the high 16 bits.
struct ComputeTriangleRows {
  static constexpr const char* name = "compute triangle rows";
  RasterPass pass;
  /// The number of triangles in a row of the grid.
  int chunk_size;
  std::int32_t* row_ranges;
};

struct DrawBands {
  static constexpr const char* name = "draw bands";
  static constexpr int grain_size = 1;
  RasterPass pass;
  const std::int32_t* row_ranges;
  int band_height;
};

// The GPU's schedule: a thread draws a small triangle and a thread block a large one, with atomic operations.

struct DrawSmallTriangles {
  static constexpr const char* name = "draw small triangles";
  RasterPass pass;
  /// The count of the triangles that are left to DrawLargeTriangles, followed by their indices.
  std::int32_t* large_triangles;
};

struct DrawLargeTriangles {
  static constexpr const char* name = "draw large triangles";
  static constexpr int warp_count = 2;
  RasterPass pass;
  const std::int32_t* large_triangles;
};

struct ResolveFragments {
  static constexpr const char* name = "resolve fragments";
  RasterPass pass;
  float* depths;
  std::int32_t* triangle_indices;
};

}  // namespace rayknit::meshing
