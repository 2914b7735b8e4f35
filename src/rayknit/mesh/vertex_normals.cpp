#include "rayknit/mesh/vertex_normals.h"

namespace rayknit::meshing {

std::vector<Vec3f> compute_vertex_normals(const Mesh& mesh) {
  std::vector<Vec3f> normals(mesh.vertices.size(), {0, 0, 0});
  for (const Triangle& triangle : mesh.triangles) {
    const auto get_edge = [&](int i) {
      return static_cast<float>(1 / mesh.resolution) *
             (mesh.vertices[triangle[i]].position - mesh.vertices[triangle[0]].position);
    };
    const Vec3f area_vector = cross(get_edge(1), get_edge(2));
    for (const int vertex : triangle) normals[vertex] = normals[vertex] + area_vector;
  }
  for (Vec3f& normal : normals) normal = 1 / max(norm(normal), 1e-20f) * normal;
  return normals;
}

}  // namespace rayknit::meshing
