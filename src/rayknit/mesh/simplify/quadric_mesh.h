#pragma once

#include <span>

#include "rayknit/mesh/simplify/kernel_args.h"

namespace rayknit::meshing {

/// A mesh whose vertices carry the quadrics of the triangles that they replace.
struct QuadricMesh {
  Array<QuadricVertex> vertices;
  Array<Triangle> triangles;
};

/// A non-owning view of a mesh to simplify. One of `plain_vertices` and `quadric_vertices` is empty.
struct CollapseInput {
  std::span<const MeshVertex> plain_vertices = {};
  std::span<const QuadricVertex> quadric_vertices = {};
  /// Unless this is empty, the quadrics are yet to be computed.
  std::span<const float> tolerances = {};
  std::span<const Triangle> triangles;

  static CollapseInput from(const QuadricMesh& mesh) {
    return {.quadric_vertices = mesh.vertices, .triangles = mesh.triangles};
  }

  [[nodiscard]] std::size_t get_vertex_count() const { return plain_vertices.size() + quadric_vertices.size(); }
  [[nodiscard]] Vec3f get_position(std::size_t i) const {
    return plain_vertices.empty() ? quadric_vertices[i].vertex.position : plain_vertices[i].position;
  }
  [[nodiscard]] QuadricVertex get_vertex(std::size_t i) const {
    return plain_vertices.empty() ? quadric_vertices[i]
                                  : QuadricVertex{plain_vertices[i], {}, static_cast<std::int32_t>(i)};
  }
};

}  // namespace rayknit::meshing
