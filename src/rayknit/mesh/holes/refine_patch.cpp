#include <algorithm>
#include <unordered_map>

#include "rayknit/mesh/holes/loop_geometry.h"

namespace rayknit::meshing {
namespace {

/// The distance of a new vertex from the patch's boundary vertices, at least.
constexpr float min_vertex_spacing = 4;
/// The spacing grows by this factor with each subdivision, so a large patch has few triangles.
constexpr float spacing_growth = 1.25f;

Rgba average_colors(Rgba a, Rgba b, Rgba c) {
  Rgba mean = 0;
  for (int shift = 0; shift < 32; shift += 8)
    mean |= ((a >> shift & 255) + (b >> shift & 255) + (c >> shift & 255) + 1) / 3 << shift;
  return mean;
}

class PatchRefiner {
 public:
  PatchRefiner(const BorderStrip& strip, Patch& patch)
      : strip_(strip), patch_(patch), first_new_vertex_(static_cast<int>(strip.mesh.vertices.size())) {}

  void refine() {
    // Each round halves the edge lengths, or nearly so.
    constexpr int max_round_count = 16;
    std::vector<Triangle>& triangles = patch_.triangles;
    if (std::ranges::none_of(triangles, [&](const Triangle& triangle) { return is_large(triangle); })) return;
    triangle_indices_.reserve(8 * triangles.size());
    for (std::size_t i = 0; i < triangles.size(); ++i) set_triangle(i, triangles[i]);
    for (int round = 0; round < max_round_count; ++round) {
      const std::size_t count = triangles.size();
      for (std::size_t i = 0; i < count; ++i) {
        if (is_large(triangles[i])) split_triangle(i);
      }
      if (triangles.size() == count) break;
    }
    smooth_new_vertices();
  }

 private:
  [[nodiscard]] const MeshVertex& get_vertex(std::int32_t index) const {
    return index < first_new_vertex_ ? strip_.mesh.vertices[index] : patch_.vertices[index - first_new_vertex_];
  }
  [[nodiscard]] Vec3f get_position(std::int32_t index) const { return get_vertex(index).position; }
  [[nodiscard]] float get_spacing(std::int32_t index) const {
    return index < first_new_vertex_ ? min_vertex_spacing : spacings_[index - first_new_vertex_];
  }
  [[nodiscard]] Vec3f compute_centroid(const Triangle& t) const {
    return 1.f / 3 * (get_position(t[0]) + get_position(t[1]) + get_position(t[2]));
  }
  [[nodiscard]] float compute_spacing(const Triangle& t) const {
    return spacing_growth / 3 * (get_spacing(t[0]) + get_spacing(t[1]) + get_spacing(t[2]));
  }

  [[nodiscard]] bool is_large(const Triangle& t) const {
    const Vec3f centroid = compute_centroid(t), corner = get_position(t[0]);
    const float spacing = compute_spacing(t);
    return norm(cross(get_position(t[1]) - corner, get_position(t[2]) - corner)) > 2 * square(spacing) &&
           std::ranges::all_of(t, [&](std::int32_t vertex) { return norm(get_position(vertex) - centroid) > spacing; });
  }

  void set_triangle(std::size_t index, Triangle triangle) {
    if (index == patch_.triangles.size()) patch_.triangles.emplace_back();
    patch_.triangles[index] = triangle;
    for (std::size_t i = 0; i < 3; ++i) triangle_indices_[make_edge_key(triangle[i], triangle[(i + 1) % 3])] = index;
  }

  void split_triangle(std::size_t index) {
    const Triangle t = patch_.triangles[index];
    const auto center = static_cast<std::int32_t>(first_new_vertex_ + patch_.vertices.size());
    spacings_.push_back(compute_spacing(t));
    patch_.vertices.push_back({compute_centroid(t), average_colors(get_vertex(t[0]).colour, get_vertex(t[1]).colour,
                                                                   get_vertex(t[2]).colour)});
    for (std::size_t i = 0; i < 3; ++i)
      set_triangle(i == 0 ? index : patch_.triangles.size(), {t[i], t[(i + 1) % 3], center});
    for (std::size_t i = 0; i < 3; ++i) restore_delaunay(t[i], t[(i + 1) % 3], center);
  }

  /// Flips the edge (a, b) of the triangle (a, b, center) if its opposite angles sum to more than 180 degrees, and
  /// continues outward. Each flip gives the new vertex `center` another neighbor, so this terminates.
  void restore_delaunay(std::int32_t a, std::int32_t b, std::int32_t center) {
    const auto outer = triangle_indices_.find(make_edge_key(b, a));
    if (outer == triangle_indices_.end()) return;
    const std::size_t outer_index = outer->second, inner_index = triangle_indices_.at(make_edge_key(a, b));
    const Triangle& outer_triangle = patch_.triangles[outer_index];
    const std::int32_t apex = outer_triangle[0] ^ outer_triangle[1] ^ outer_triangle[2] ^ a ^ b;
    const auto compute_cosine = [&](std::int32_t vertex) {
      return dot(normalize_or_zero(get_position(a) - get_position(vertex)),
                 normalize_or_zero(get_position(b) - get_position(vertex)));
    };
    if (compute_cosine(center) + compute_cosine(apex) >= 0 || triangle_indices_.contains(make_edge_key(center, apex)))
      return;
    triangle_indices_.erase(make_edge_key(a, b));
    triangle_indices_.erase(make_edge_key(b, a));
    set_triangle(inner_index, {a, apex, center});
    set_triangle(outer_index, {apex, b, center});
    restore_delaunay(a, apex, center);
    restore_delaunay(apex, b, center);
  }

  /// Approaches the membrane that the boundary spans, by Jacobi iterations.
  void smooth_new_vertices() {
    constexpr int iteration_count = 20;
    std::vector<std::pair<std::int32_t, std::int32_t>> edges;
    std::vector<float> degrees(patch_.vertices.size());
    for (const Triangle& t : patch_.triangles) {
      for (std::size_t i = 0; i < 3; ++i) {
        if (t[i] < first_new_vertex_) continue;
        edges.emplace_back(t[i] - first_new_vertex_, t[(i + 1) % 3]);
        ++degrees[t[i] - first_new_vertex_];
      }
    }
    for (int iteration = 0; iteration < iteration_count; ++iteration) {
      std::vector<Vec3f> sums(degrees.size(), {0, 0, 0});
      for (const auto& [vertex, neighbor] : edges) sums[vertex] = sums[vertex] + get_position(neighbor);
      for (std::size_t i = 0; i < sums.size(); ++i) patch_.vertices[i].position = 1 / degrees[i] * sums[i];
    }
  }

  const BorderStrip& strip_;
  Patch& patch_;
  std::int32_t first_new_vertex_;
  std::vector<float> spacings_;
  /// The triangle of each directed edge.
  std::unordered_map<std::uint64_t, std::size_t> triangle_indices_;
};

}  // namespace

void refine_patch(const BorderStrip& strip, Patch& patch) { PatchRefiner(strip, patch).refine(); }

}  // namespace rayknit::meshing
