#pragma once

// Rasterizes a triangle mesh into a pinhole view.

#include <cstdint>

#include "rayknit/compute/buffer.h"
#include "rayknit/compute/float4.h"
#include "rayknit/geometry/camera.h"
#include "rayknit/geometry/pose.h"
#include "rayknit/scene/mesh.h"

namespace rayknit::meshing {

/// The triangle index of a pixel that no triangle covers.
inline constexpr std::int32_t no_triangle = -1;

/// A non-owning view of a mesh in device memory.
struct DeviceMeshView {
  /// x, y and z are the position relative to `origin`. w is not read, so an array of MeshVertex has this layout.
  const Float4* vertices = nullptr;
  /// Three consecutive vertex indices for each triangle.
  const std::int32_t* triangles = nullptr;
  int triangle_count = 0;
  Vec3d origin{0, 0, 0};
};

/// A copy of a mesh in device memory. The w of a vertex has the bits of its color.
struct DeviceMesh {
  Buffer<Float4> vertices;
  Buffer<std::int32_t> triangles;
  Vec3d origin{0, 0, 0};

  DeviceMesh(const Context& context, const Mesh& mesh);

  [[nodiscard]] DeviceMeshView get_view() const {
    return {vertices.data(), triangles.data(), static_cast<int>(triangles.size() / 3), origin};
  }
};

/// Arrays of camera.pixels() elements in device memory, in row-major order. Either may be null.
struct RasterTarget {
  /// The z coordinate on the ray through the pixel's center, or zero.
  float* depths = nullptr;
  /// The index of the nearest triangle, or no_triangle. Among triangles at equal depth, the lowest index is stored.
  std::int32_t* triangle_indices = nullptr;
};

/// Whether triangles that appear clockwise are skipped.
enum class FaceCulling { none, back };

/// Returns an upper bound on the scratch memory that rasterize_mesh() takes from the context's arena.
std::size_t estimate_raster_bytes(std::size_t triangle_count, const Pinhole& camera);

/// Writes every pixel of `target`. Triangles may extend behind the camera, and adjacent ones leave no gaps. The result
/// is independent of the thread count. On a GPU, the call is asynchronous.
void rasterize_mesh(const Context& context, const DeviceMeshView& mesh, const Pinhole& camera,
                    const Pose& camera_from_world, RasterTarget target, FaceCulling culling = FaceCulling::none);

/// The result of rasterize_mesh() in host memory.
struct MeshRaster {
  Image<float> depths;
  Image<std::int32_t> triangle_indices;
};

MeshRaster rasterize_mesh_to_host(const Context& context, const DeviceMeshView& mesh, const Pinhole& camera,
                                  const Pose& camera_from_world, FaceCulling culling = FaceCulling::none);

}  // namespace rayknit::meshing
