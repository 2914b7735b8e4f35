#include "rayknit/pipeline/export/mesh_depth.h"

#include <algorithm>

#include "rayknit/pipeline/export/mesh_export.h"

namespace rayknit::pipeline {
namespace {

Mesh read_sorted_mesh(const Threads& threads, const Path& path) {
  Mesh mesh = read_local_mesh(threads, path);
  texturing::sort_triangles_spatially(threads, mesh);
  return mesh;
}

}  // namespace

MeshDepthRenderer::MeshDepthRenderer(const Context& context, const Path& mesh_path)
    : context_(context), mesh_(context, read_sorted_mesh(context.threads(), mesh_path)) {}

void MeshDepthRenderer::complete_depth(const Pinhole& camera, const Pose& camera_from_world,
                                       Image<float>& depth) const {
  // This is well above the noise of stereo.
  constexpr float max_relative_difference = 0.03f;
  const std::vector<std::int32_t> cluster_indices = mesh_.find_clusters({camera, camera, camera_from_world});
  if (cluster_indices.empty() || std::ranges::none_of(depth.values, [](float value) { return value > 0; })) return;
  Array<float> mesh_depths(camera.pixels());
  {
    const std::scoped_lock lock(device_mutex_);
    Scratch scratch(context_.get_arena());
    auto* const device_depths = scratch.allocate<float>(camera.pixels());
    mesh_.rasterize(mesh_.upload_clusters(cluster_indices, scratch), static_cast<int>(cluster_indices.size()), camera,
                    camera_from_world, {.depths = device_depths});
    context_.backend().download(mesh_depths.data(), device_depths, camera.pixels() * sizeof(float));
  }
  std::ranges::transform(depth.values, mesh_depths, depth.values.begin(), [](float measured, float rendered) {
    return measured > 0 && abs(rendered - measured) > max_relative_difference * measured ? measured : rendered;
  });
}

}  // namespace rayknit::pipeline
