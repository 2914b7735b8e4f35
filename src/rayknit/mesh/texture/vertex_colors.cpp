#include "rayknit/mesh/texture/vertex_colors.h"

#include <utility>

namespace rayknit::texturing {
namespace {

/// Sums colors with weights.
struct ColorSum {
  Vec3f sum{0, 0, 0};
  float weight = 0;

  void add(Rgba color, float color_weight, Vec3f gain = {1, 1, 1}) {
    const auto get_level = [&](int channel) { return static_cast<float>(color >> 8 * channel & 255); };
    sum = sum + color_weight * Vec3f{gain.x * get_level(0), gain.y * get_level(1), gain.z * get_level(2)};
    weight += color_weight;
  }
  [[nodiscard]] Rgba compute_mean() const {
    const auto to_level = [&](float value) { return static_cast<unsigned>(min(value / weight + 0.5f, 255.f)); };
    return rgba(to_level(sum.x), to_level(sum.y), to_level(sum.z));
  }
};

/// Returns a flag for each vertex that got a color.
std::vector<char> store_seen_vertex_colors(const Threads& threads, const MeshAdjacency& adjacency,
                                           const TriangleViews& triangle_views, std::span<const ViewExposure> exposures,
                                           Mesh& mesh) {
  std::vector<char> has_color(mesh.vertices.size());
  threads.for_each_chunk(mesh.vertices.size(), 2048, [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) {
      ColorSum color;
      for (const int triangle_index : adjacency.get_triangles(i)) {
        const Candidate candidate = triangle_views.get_candidate(triangle_index, 0);
        color.add(candidate.color, sqrt(candidate.score), exposures[candidate.view_index].gain);
      }
      if (color.weight == 0) continue;
      mesh.vertices[i].colour = color.compute_mean();
      has_color[i] = 1;
    }
  });
  return has_color;
}

}  // namespace

void compute_fill_colors(const Threads& threads, const MeshAdjacency& adjacency, const TriangleViews& triangle_views,
                         std::span<const ViewExposure> exposures, Mesh& mesh) {
  // A breadth-first extrapolation leaves streaks, which this many Gauss-Seidel sweeps smooth.
  constexpr int sweep_count = 8;
  std::vector<char> has_color = store_seen_vertex_colors(threads, adjacency, triangle_views, exposures, mesh);
  const auto for_each_adjacent_vertex = [&](int vertex_index, auto body) {
    for (const int triangle_index : adjacency.get_triangles(vertex_index)) {
      for (const int adjacent_index : mesh.triangles[triangle_index]) body(adjacent_index);
    }
  };
  const auto average_adjacent_colors = [&](int vertex_index) {
    ColorSum color;
    for_each_adjacent_vertex(vertex_index, [&](int i) { color.add(mesh.vertices[i].colour, has_color[i]); });
    mesh.vertices[vertex_index].colour = color.compute_mean();
    has_color[vertex_index] = 1;
  };

  std::vector<int> queue;
  std::vector<char> is_queued = has_color;
  const auto enqueue_vertex = [&](int vertex_index) {
    if (std::exchange(is_queued[vertex_index], 1) == 0) queue.push_back(vertex_index);
  };
  for (const auto [a, b, c] : mesh.triangles) {
    if (has_color[a] + has_color[b] + has_color[c] == 0) continue;
    for (const int vertex_index : {a, b, c}) enqueue_vertex(vertex_index);
  }
  for (std::size_t i = 0; i < queue.size(); ++i) {
    average_adjacent_colors(queue[i]);
    for_each_adjacent_vertex(queue[i], enqueue_vertex);
  }
  for (int sweep = 0; sweep < sweep_count; ++sweep) {
    for (const int vertex_index : queue) average_adjacent_colors(vertex_index);
  }
}

}  // namespace rayknit::texturing
