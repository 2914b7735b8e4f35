#include "rayknit/mesh/texture/clusters.h"

#include <array>
#include <ranges>

#include "rayknit/compute/launch.h"
#include "rayknit/mesh/simplify/morton_order.h"

namespace rayknit::texturing {
namespace {

constexpr std::size_t sphere_branching_factor = 16;

/// Returns the next level of the hierarchy.
std::vector<BoundingSphere> merge_spheres(std::span<const BoundingSphere> spheres) {
  std::vector<BoundingSphere> parents;
  for (const auto children : spheres | std::views::chunk(sphere_branching_factor)) {
    BoundingSphere& parent = parents.emplace_back();
    for (const BoundingSphere& child : children)
      parent.center = parent.center + 1 / static_cast<float>(children.size()) * child.center;
    for (const BoundingSphere& child : children)
      parent.radius = max(norm(child.center - parent.center) + child.radius, parent.radius);
  }
  return parents;
}

}  // namespace

void sort_triangles_spatially(const Threads& threads, Mesh& mesh) {
  const Array<std::int32_t> order = meshing::compute_morton_order(
      threads, mesh.triangles.size(), [&](std::size_t i) { return mesh.vertices[mesh.triangles[i][0]].position; });
  Array<Triangle> sorted(order.size());
  threads.for_each_chunk(order.size(), 8192, [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) sorted[i] = mesh.triangles[order[i]];
  });
  mesh.triangles = std::move(sorted);
}

ClusteredMesh::ClusteredMesh(const Context& context, const Mesh& mesh)
    : context_(context),
      origin_(mesh.origin),
      sphere_levels_{std::vector<BoundingSphere>((mesh.triangles.size() + cluster_size - 1) / cluster_size)},
      vertices_(context, mesh.vertices.size()),
      triangles_(context, 3 * get_cluster_count() * cluster_size) {
  upload_vertices(mesh);
  context.backend().upload(triangles_.data(), mesh.triangles.data(), mesh.triangles.size() * sizeof(Triangle));
  context.threads().for_each_chunk(mesh.triangles.size(), cluster_size, [&](std::size_t begin, std::size_t end) {
    std::array<MeshVertex, 3 * cluster_size> corners{};
    for (std::size_t i = 0; i < 3 * (end - begin); ++i)
      corners.at(i) = mesh.vertices[mesh.triangles[begin + i / 3][i % 3]];
    sphere_levels_[0][begin / cluster_size] = compute_bounding_sphere(std::span(corners).first(3 * (end - begin)));
  });
  while (sphere_levels_.back().size() > sphere_branching_factor)
    sphere_levels_.push_back(merge_spheres(sphere_levels_.back()));
}

std::vector<std::int32_t> ClusteredMesh::find_clusters(const TextureView& view) const {
  std::vector<std::int32_t> cluster_indices;
  append_clusters(Frustum(view, origin_), sphere_levels_.size() - 1, 0, cluster_indices);
  return cluster_indices;
}

void ClusteredMesh::append_clusters(const Frustum& frustum, std::size_t level, std::size_t parent_index,
                                    std::vector<std::int32_t>& cluster_indices) const {
  const std::vector<BoundingSphere>& spheres = sphere_levels_[level];
  const std::size_t first = parent_index * sphere_branching_factor;
  for (std::size_t i = first; i < min(first + sphere_branching_factor, spheres.size()); ++i) {
    if (!frustum.is_within(spheres[i].center, spheres[i].radius)) continue;
    if (level == 0) {
      cluster_indices.push_back(static_cast<std::int32_t>(i));
    } else {
      append_clusters(frustum, level - 1, i, cluster_indices);
    }
  }
}

ClusterList ClusteredMesh::upload_clusters(const std::vector<std::int32_t>& cluster_indices, Scratch& scratch) const {
  return {vertices_.data(), triangles_.data(), scratch.upload(cluster_indices)};
}

void ClusteredMesh::rasterize(const ClusterList& clusters, int cluster_count, const Pinhole& camera,
                              const Pose& camera_from_world, meshing::RasterTarget target) const {
  Scratch scratch(context_.get_arena());
  auto* triangles = scratch.allocate<std::int32_t>(std::size_t{3} * cluster_size * cluster_count);
  launch(context_, {3 * cluster_size, cluster_count}, GatherClusters{clusters, triangles});
  meshing::rasterize_mesh(context_, {vertices_.data(), triangles, cluster_size * cluster_count, origin_}, camera,
                          camera_from_world, target);
}

void ClusteredMesh::upload_vertices(const Mesh& mesh) {
  context_.backend().upload(vertices_.data(), mesh.vertices.data(), mesh.vertices.size() * sizeof(MeshVertex));
}

}  // namespace rayknit::texturing
