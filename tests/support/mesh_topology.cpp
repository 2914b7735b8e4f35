#include "support/mesh_topology.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <vector>

namespace rayknit {

std::size_t count_open_edges(const Mesh& mesh, bool has_single_fans) {
  const std::size_t vertex_count = mesh.vertices.size();
  std::vector<std::string_view> positions;
  for (const MeshVertex& vertex : mesh.vertices)
    positions.emplace_back(reinterpret_cast<const char*>(&vertex.position), sizeof vertex.position);
  std::ranges::sort(positions);
  EXPECT_EQ(std::ranges::adjacent_find(positions), positions.end()) << "two vertices have one position";

  std::vector<std::vector<std::int32_t>> successors(vertex_count);
  for (const Triangle& triangle : mesh.triangles) {
    for (std::size_t i = 0; i < 3; ++i) successors.at(triangle[i]).push_back(triangle[(i + 1) % 3]);
  }
  std::size_t open_count = 0, unused_count = 0, repeated_count = 0, multiple_fan_count = 0;
  for (std::size_t vertex = 0; vertex < vertex_count; ++vertex) {
    std::size_t own_open_count = 0;
    for (const std::int32_t next : successors[vertex]) {
      own_open_count += std::ranges::contains(successors[next], static_cast<std::int32_t>(vertex)) ? 0 : 1;
      repeated_count += std::ranges::count(successors[vertex], next) - 1;
    }
    open_count += own_open_count;
    unused_count += successors[vertex].empty() ? 1 : 0;
    multiple_fan_count += has_single_fans && own_open_count > 1 ? 1 : 0;
  }
  EXPECT_EQ(unused_count, 0);
  EXPECT_EQ(repeated_count, 0);
  EXPECT_EQ(multiple_fan_count, 0);
  return open_count;
}

bool have_same_bytes(const Mesh& a, const Mesh& b) {
  return a.triangles == b.triangles && a.vertices.size() == b.vertices.size() &&
         std::memcmp(a.vertices.data(), b.vertices.data(), a.vertices.size() * sizeof(MeshVertex)) == 0;
}

double compute_enclosed_volume(const Mesh& mesh) {
  double volume = 0;
  for (const auto& [a, b, c] : mesh.triangles) {
    volume += determinant(cast<double>(
                  Mat3f{mesh.vertices[a].position, mesh.vertices[b].position, mesh.vertices[c].position})) /
              6;
  }
  return volume;
}

}  // namespace rayknit
