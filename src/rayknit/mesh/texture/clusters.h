#pragma once

// Culls triangles in clusters, so that a view's cost depends on the part of the mesh in its frustum.

#include <vector>

#include "rayknit/compute/scratch.h"
#include "rayknit/mesh/raster/rasterizer.h"
#include "rayknit/mesh/texture/frustum.h"
#include "rayknit/mesh/texture/kernel_args.h"

namespace rayknit::texturing {

/// Sorts the triangles along a Morton curve, so that consecutive ones are close to each other.
void sort_triangles_spatially(const Threads& threads, Mesh& mesh);

/// A mesh on the device, in clusters of `cluster_size` triangles. The last is padded with degenerate triangles.
class ClusteredMesh {
 public:
  ClusteredMesh(const Context& context, const Mesh& mesh);

  /// Returns the ascending indices of the clusters that may intersect the view's frustum.
  [[nodiscard]] std::vector<std::int32_t> find_clusters(const TextureView& view) const;

  /// Uploads the result of find_clusters() to `scratch`.
  [[nodiscard]] ClusterList upload_clusters(const std::vector<std::int32_t>& cluster_indices, Scratch& scratch) const;

  /// Rasterizes the first `cluster_count` of `clusters`. The triangle indices in `target` count within that list.
  void rasterize(const ClusterList& clusters, int cluster_count, const Pinhole& camera, const Pose& camera_from_world,
                 meshing::RasterTarget target) const;

  /// Replaces the vertices by those of `mesh`, which differs from the constructor's only in its colors.
  void upload_vertices(const Mesh& mesh);

  [[nodiscard]] const Float4* get_vertices() const { return vertices_.data(); }
  [[nodiscard]] const std::int32_t* get_triangles() const { return triangles_.data(); }
  [[nodiscard]] std::size_t get_cluster_count() const { return sphere_levels_.front().size(); }
  [[nodiscard]] Vec3d get_origin() const { return origin_; }

 private:
  void append_clusters(const Frustum& frustum, std::size_t level, std::size_t parent_index,
                       std::vector<std::int32_t>& cluster_indices) const;

  const Context& context_;
  Vec3d origin_;
  /// The first level bounds the clusters. A sphere of each further level bounds consecutive ones of the level before.
  std::vector<std::vector<BoundingSphere>> sphere_levels_;
  Buffer<Float4> vertices_;
  Buffer<std::int32_t> triangles_;
};

}  // namespace rayknit::texturing
