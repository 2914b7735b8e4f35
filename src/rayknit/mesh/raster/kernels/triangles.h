#pragma once

// Reads the triangles of a DeviceMeshView in kernels.

#include "rayknit/compute/kernel.h"
#include "rayknit/geometry/vector.h"

namespace rayknit::RAYKNIT_TARGET {

/// Returns base[index] in each lane. All indices must be valid.
DEVICE Float4Pack gather_float4(const Float4* base, Int index) {
  alignas(64) std::int32_t indices[lane_count];
  store(indices, index);
  return gather_float4(base, indices);
}

/// Returns the position of the corner `corner_index` of a triangle in each lane. All triangle indices must be valid.
DEVICE Vec3<Real> gather_corner(const Float4* vertices, const std::int32_t* triangles, Int triangle_index,
                                int corner_index) {
  const Float4Pack vertex = gather_float4(vertices, gather(triangles, triangle_index * 3 + corner_index));
  return {vertex.x, vertex.y, vertex.z};
}

}  // namespace rayknit::RAYKNIT_TARGET
