#include "rayknit/mesh/crop.h"

#include <algorithm>
#include <unordered_map>

namespace rayknit::meshing {
namespace {

MeshVertex interpolate_vertex(const MeshVertex& a, const MeshVertex& b, double fraction) {
  Rgba color = 0;
  for (int shift = 0; shift < 32; shift += 8)
    color |= static_cast<Rgba>(std::lround(std::lerp(a.colour >> shift & 255, b.colour >> shift & 255, fraction)))
             << shift;
  return {a.position + static_cast<float>(fraction) * (b.position - a.position), color};
}

/// Keeps the part of `mesh` where dot(normal, position) < offset. The vertices outside remain, unused.
void clip_to_half_space(Mesh& mesh, Vec3d normal, double offset) {
  std::vector<double> distances;
  for (const MeshVertex& vertex : mesh.vertices)
    distances.push_back(dot(normal, cast<double>(vertex.position)) - offset);
  std::unordered_map<std::uint64_t, std::int32_t> edge_vertices;
  const auto split_edge = [&](std::int32_t inner, std::int32_t outer) {
    const auto [entry, is_new] = edge_vertices.try_emplace(static_cast<std::uint64_t>(inner) << 32 | outer,
                                                           static_cast<std::int32_t>(mesh.vertices.size()));
    // The limits keep the new vertex distinct from those of the other edges of `inner` and `outer`.
    const double fraction = std::clamp(distances[inner] / (distances[inner] - distances[outer]), 0.01, 0.99);
    if (is_new) mesh.vertices.push_back(interpolate_vertex(mesh.vertices[inner], mesh.vertices[outer], fraction));
    return entry->second;
  };
  Array<Triangle> kept;
  kept.reserve(mesh.triangles.size());
  for (const Triangle& triangle : mesh.triangles) {
    std::array<std::int32_t, 4> polygon{};
    std::size_t size = 0;
    for (std::size_t i = 0; i < 3; ++i) {
      const std::int32_t a = triangle[i], b = triangle[(i + 1) % 3];
      const bool is_inside = distances[a] < 0;
      if (is_inside) polygon[size++] = a;
      if (is_inside != (distances[b] < 0)) polygon[size++] = is_inside ? split_edge(a, b) : split_edge(b, a);
    }
    for (std::size_t i = 2; i < size; ++i) kept.push_back({polygon[0], polygon[i - 1], polygon[i]});
  }
  mesh.triangles = std::move(kept);
}

void remove_unused_vertices(Mesh& mesh) {
  std::vector<std::int32_t> indices(mesh.vertices.size(), -1);
  Array<MeshVertex> used;
  for (Triangle& triangle : mesh.triangles) {
    for (std::int32_t& v : triangle) {
      if (indices[v] < 0) {
        indices[v] = static_cast<std::int32_t>(used.size());
        used.push_back(mesh.vertices[v]);
      }
      v = indices[v];
    }
  }
  mesh.vertices = std::move(used);
}

}  // namespace

OrientedBox OrientedBox::from_corners(Vec3d min_corner, Vec3d max_corner) {
  return {.center = 0.5 * (min_corner + max_corner), .half_extent = 0.5 * (max_corner - min_corner)};
}

bool OrientedBox::contains(Vec3d point) const {
  const Vec3d local = transposed(axes) * (point - center);
  return abs(local.x) <= half_extent.x && abs(local.y) <= half_extent.y && abs(local.z) <= half_extent.z;
}

Mesh clip_mesh(const Mesh& mesh, const OrientedBox& box) {
  Mesh result = mesh;
  for (const auto& [axis, half_extent] :
       {std::pair{box.axes.x, box.half_extent.x}, std::pair{box.axes.y, box.half_extent.y},
        std::pair{box.axes.z, box.half_extent.z}}) {
    for (const Vec3d normal : {axis, -axis})
      clip_to_half_space(result, normal, dot(normal, box.center - mesh.origin) + half_extent);
  }
  remove_unused_vertices(result);
  return result;
}

}  // namespace rayknit::meshing
