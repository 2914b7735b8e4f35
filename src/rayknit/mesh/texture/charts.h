#pragma once

// Partitions a mesh into charts. Most are projections into a view, which need no unwrapping, cannot overlap where the
// view shows no occlusion, and have the photo's resolution at every distance.

#include <vector>

#include "rayknit/mesh/texture/adjacency.h"
#include "rayknit/mesh/texture/exposure.h"

namespace rayknit::texturing {

/// Maps positions to the plane of a chart, where a front face is clockwise if y points up.
struct ChartProjection {
  meshing::MeshProjection projection;
  /// no_view for a parallel projection, whose matrix has a zero last row.
  int view_index;
  /// The chart's length of a unit length that faces the projection, at depth 1 if the projection is a view's.
  float scale;

  [[nodiscard]] float compute_depth(Vec3f position) const {
    return view_index == no_view ? 1 : projection.apply(position).z;
  }
  [[nodiscard]] Vec2f project(Vec3f position) const {
    const Vec3f point = projection.apply(position);
    return scale_vector(view_index == no_view ? 1 : 1 / point.z, Vec2f{point.x, point.y});
  }
};

struct Chart {
  ChartProjection projection;
  std::vector<std::int32_t> triangle_indices;
};

/// Returns connected charts that contain each triangle once.
std::vector<Chart> compute_charts(const Threads& threads, const Mesh& mesh, const MeshAdjacency& adjacency,
                                  std::span<const TextureView> views, const TriangleViews& triangle_views,
                                  std::span<const ViewExposure> exposures);

/// Returns the area of a triangle in a chart, which is negative for a back face.
inline float compute_front_area(Vec2f a, Vec2f b, Vec2f c) {
  return 0.5f * ((b.y - a.y) * (c.x - a.x) - (b.x - a.x) * (c.y - a.y));
}

/// Returns the triangle's normal times its area.
inline Vec3f compute_area_vector(const Mesh& mesh, std::size_t triangle_index) {
  const auto [a, b, c] = mesh.triangles[triangle_index];
  const Vec3f origin = mesh.vertices[a].position;
  return 0.5f * cross(mesh.vertices[b].position - origin, mesh.vertices[c].position - origin);
}

}  // namespace rayknit::texturing
