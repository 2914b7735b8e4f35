#pragma once

#include <array>
#include <span>

#include "rayknit/core/threads.h"
#include "rayknit/scene/mesh.h"

namespace rayknit::texturing {

inline constexpr std::int32_t no_neighbor = -1;

/// Element i is a triangle that has the edge from corner i to the next one in the opposite direction, or no_neighbor.
using TriangleNeighbors = std::array<std::int32_t, 3>;

struct MeshAdjacency {
  /// The triangles of vertex v are vertex_triangles[vertex_starts[v]] to vertex_triangles[vertex_starts[v + 1] - 1].
  Array<std::int32_t> vertex_starts, vertex_triangles;
  Array<TriangleNeighbors> neighbors;

  MeshAdjacency(const Threads& threads, const Mesh& mesh);

  [[nodiscard]] std::span<const std::int32_t> get_triangles(std::size_t vertex_index) const {
    return {vertex_triangles.begin() + vertex_starts[vertex_index],
            vertex_triangles.begin() + vertex_starts[vertex_index + 1]};
  }
};

}  // namespace rayknit::texturing
