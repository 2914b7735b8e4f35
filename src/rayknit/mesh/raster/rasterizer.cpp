#include "rayknit/mesh/raster/rasterizer.h"

#include "rayknit/compute/launch.h"
#include "rayknit/mesh/raster/projection.h"

namespace rayknit::meshing {
namespace {

int compute_fragment_pitch(const Pinhole& camera) {
  return (camera.width + max_lane_count - 1) / max_lane_count * max_lane_count;
}

void draw_by_bands(const Context& context, const RasterPass& pass, Scratch& scratch) {
  constexpr int chunk_size = 4096;
  const int chunk_count = (pass.triangle_count + chunk_size - 1) / chunk_size;
  auto* row_ranges = scratch.allocate<std::int32_t>(static_cast<std::size_t>(chunk_count) * chunk_size);
  launch(context, {chunk_size, chunk_count}, ComputeTriangleRows{pass, chunk_size, row_ranges});
  // Each band scans all row ranges, so there are only enough bands to balance the threads and to fit the L2 cache.
  const int height = pass.projection.height;
  const int band_height = std::clamp(height / (4 * context.threads().count()), 8, 64);
  launch_warps(context, (height + band_height - 1) / band_height, DrawBands{pass, row_ranges, band_height});
}

void draw_by_triangles(const Context& context, const RasterPass& pass, Scratch& scratch) {
  constexpr int max_block_count = 8192;
  auto* large_triangles = scratch.allocate<std::int32_t>(pass.triangle_count + std::size_t{1});
  context.backend().clear(large_triangles, sizeof(std::int32_t));
  launch(context, {pass.triangle_count}, DrawSmallTriangles{pass, large_triangles});
  launch_thread_blocks(context, std::min(pass.triangle_count, max_block_count), 0,
                       DrawLargeTriangles{pass, large_triangles});
}

}  // namespace

DeviceMesh::DeviceMesh(const Context& context, const Mesh& mesh)
    : vertices(context, mesh.vertices.size()), triangles(context, 3 * mesh.triangles.size()), origin(mesh.origin) {
  static_assert(sizeof(MeshVertex) == sizeof(Float4));
  if (mesh.triangles.empty()) return;
  context.backend().upload(vertices.data(), mesh.vertices.data(), mesh.vertices.size() * sizeof(MeshVertex));
  context.backend().upload(triangles.data(), mesh.triangles.data(), mesh.triangles.size() * sizeof(Triangle));
}

std::size_t estimate_raster_bytes(std::size_t triangle_count, const Pinhole& camera) {
  return sizeof(std::uint64_t) * compute_fragment_pitch(camera) * camera.height +
         sizeof(std::int32_t) * (triangle_count + 8192);
}

void rasterize_mesh(const Context& context, const DeviceMeshView& mesh, const Pinhole& camera,
                    const Pose& camera_from_world, RasterTarget target, FaceCulling culling) {
  Scratch scratch(context.get_arena());
  const int pitch = compute_fragment_pitch(camera);
  const RasterPass pass{
      .vertices = mesh.vertices,
      .triangles = mesh.triangles,
      .triangle_count = mesh.triangle_count,
      .projection = make_mesh_projection(camera, camera_from_world, mesh.origin),
      .culls_back_faces = culling == FaceCulling::back,
      .fragments = scratch.allocate_zeroed<std::uint64_t>(static_cast<std::size_t>(pitch) * camera.height),
      .pitch = pitch};
  if (mesh.triangle_count > 0) (context.on_gpu() ? draw_by_triangles : draw_by_bands)(context, pass, scratch);
  launch(context, {camera.width, camera.height}, ResolveFragments{pass, target.depths, target.triangle_indices});
}

MeshRaster rasterize_mesh_to_host(const Context& context, const DeviceMeshView& mesh, const Pinhole& camera,
                                  const Pose& camera_from_world, FaceCulling culling) {
  MeshRaster raster{{camera.width, camera.height}, {camera.width, camera.height}};
  Scratch scratch(context.get_arena());
  const RasterTarget target{scratch.allocate<float>(camera.pixels()), scratch.allocate<std::int32_t>(camera.pixels())};
  rasterize_mesh(context, mesh, camera, camera_from_world, target, culling);
  context.backend().download(raster.depths.values.data(), target.depths, camera.pixels() * sizeof(float));
  context.backend().download(raster.triangle_indices.values.data(), target.triangle_indices,
                             camera.pixels() * sizeof(std::int32_t));
  return raster;
}

}  // namespace rayknit::meshing
