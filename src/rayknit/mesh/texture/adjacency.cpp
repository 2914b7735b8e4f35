#include "rayknit/mesh/texture/adjacency.h"

#include <algorithm>
#include <atomic>
#include <numeric>

namespace rayknit::texturing {

MeshAdjacency::MeshAdjacency(const Threads& threads, const Mesh& mesh)
    : vertex_starts(mesh.vertices.size() + 1),
      vertex_triangles(3 * mesh.triangles.size()),
      neighbors(mesh.triangles.size()) {
  const auto for_each_corner = [&](auto body) {
    threads.for_each_chunk(mesh.triangles.size(), 8192, [&](std::size_t begin, std::size_t end) {
      for (std::size_t i = begin; i < end; ++i) {
        for (const int vertex_index : mesh.triangles[i]) body(std::atomic_ref(vertex_starts[vertex_index]), i);
      }
    });
  };
  for_each_corner([](auto count, std::size_t /*triangle_index*/) { ++count; });
  std::inclusive_scan(vertex_starts.begin(), vertex_starts.end(), vertex_starts.begin());
  for_each_corner([&](auto end, std::size_t i) { vertex_triangles[--end] = static_cast<std::int32_t>(i); });
  // One thread leaves a vertex's triangles in descending order, and several must too.
  threads.for_each_chunk(mesh.vertices.size(), 4096, [&](std::size_t begin, std::size_t end) {
    for (std::size_t v = begin; v < end; ++v) {
      const std::ranges::subrange fan(vertex_triangles.begin() + vertex_starts[v],
                                      vertex_triangles.begin() + vertex_starts[v + 1]);
      if (!std::ranges::is_sorted(fan, std::greater())) std::ranges::sort(fan, std::greater());
    }
  });

  const auto find_triangle_with_edge = [&](int from, int to) {
    for (const int index : get_triangles(from)) {
      const auto [a, b, c] = mesh.triangles[index];
      if ((a == from ? b : b == from ? c : a) == to) return index;
    }
    return no_neighbor;
  };
  threads.for_each_chunk(neighbors.size(), 4096, [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) {
      const auto [a, b, c] = mesh.triangles[i];
      neighbors[i] = {find_triangle_with_edge(b, a), find_triangle_with_edge(c, b), find_triangle_with_edge(a, c)};
    }
  });
}

}  // namespace rayknit::texturing
