#pragma once

#include <optional>

#include "rayknit/mesh/holes/border_strip.h"

namespace rayknit::meshing {

/// The adjacency of a strip's triangles. Half-edge 3 t + i leads from corner i of triangle t to the next corner.
class HalfEdges {
 public:
  /// A vertex with more neighbors is not removed, since the time of triangulating them is cubic.
  static constexpr int max_fan_size = 12;

  /// A triangulation of the neighbors of a boundary vertex, which replaces its fan.
  struct VertexRemoval {
    std::int32_t vertex = no_index;
    int neighbor_count = 0;
    /// Counter-clockwise, from the next boundary vertex to the previous one.
    std::array<std::int32_t, max_fan_size> neighbors{};
    /// The half-edge from `vertex` to each neighbor but the last.
    std::array<std::int32_t, max_fan_size> spokes{};
    /// For each chord (i, j) between neighbors, the third corner of its triangle.
    std::array<std::array<std::uint8_t, max_fan_size>, max_fan_size> apexes{};
  };

  /// Gives each fan of a boundary vertex a vertex of its own.
  HalfEdges(const Threads& threads, BorderStrip& strip);

  /// Removes the pieces that have no fixed vertex and fewer than `min_triangle_count` triangles, and their loops from
  /// the strip.
  void remove_small_pieces(std::size_t min_triangle_count);

  [[nodiscard]] bool is_on_boundary(std::int32_t vertex) const { return is_on_boundary_[vertex] != 0; }
  /// Returns false for a fixed vertex, and for one without triangles.
  [[nodiscard]] bool has_fan(std::int32_t vertex) const { return first_spokes_[vertex] != no_index; }
  [[nodiscard]] std::int32_t get_next_boundary_vertex(std::int32_t vertex) const {
    return get_origin(get_next(first_spokes_[vertex]));
  }

  /// Calls body(b, c) for each triangle (vertex, b, c), counter-clockwise. Requires has_fan().
  void for_each_fan_triangle(std::int32_t vertex, auto body) const {
    for_each_spoke(vertex, [&](int spoke) { body(get_origin(get_next(spoke)), get_origin(get_previous(spoke))); });
  }
  /// Returns twice the sum of the area vectors of the vertex's triangles.
  [[nodiscard]] Vec3f compute_area_vector(std::int32_t vertex) const;

  /// Returns the best triangulation without the boundary vertex `vertex`, or nothing if each has a flipped triangle.
  [[nodiscard]] std::optional<VertexRemoval> plan_removal(std::int32_t vertex) const;
  /// Returns false, and changes nothing, if a new edge exists already. The fan must be unchanged since the plan.
  /// Removals that share no vertex or neighbor may be planned and applied concurrently.
  bool apply_removal(const VertexRemoval& removal);

  /// Erases the removed triangles from the strip, which invalidates this object.
  void erase_removed_triangles(const Threads& threads);

 private:
  static int get_next(int half_edge) { return half_edge % 3 == 2 ? half_edge - 2 : half_edge + 1; }
  static int get_previous(int half_edge) { return half_edge % 3 == 0 ? half_edge + 2 : half_edge - 1; }
  [[nodiscard]] std::int32_t get_origin(int half_edge) const { return triangles_[half_edge / 3][half_edge % 3]; }

  void for_each_spoke(std::int32_t vertex, auto body) const {
    int spoke = first_spokes_[vertex];
    do {
      body(spoke);
      spoke = twins_[get_previous(spoke)];
    } while (spoke != no_index && spoke != first_spokes_[vertex]);
  }

  void link_twins(const Threads& threads);
  void split_fans(std::span<const int> boundary_half_edges);
  [[nodiscard]] bool has_edge(std::int32_t a, std::int32_t b) const;
  [[nodiscard]] bool has_existing_chord(const VertexRemoval& removal, int first, int last) const;

  BorderStrip& strip_;
  /// The first corner of a removed triangle is no_index.
  Array<Triangle>& triangles_;
  Array<std::int32_t> twins_;
  /// A half-edge that starts at each vertex; at a boundary vertex, the one on the boundary.
  Array<std::int32_t> first_spokes_;
  std::vector<std::uint8_t> is_on_boundary_;
};

}  // namespace rayknit::meshing
