#include <algorithm>
#include <ranges>

#include "rayknit/mesh/holes/border_strip.h"
#include "rayknit/mesh/holes/half_edges.h"
#include "rayknit/mesh/holes/loop_geometry.h"

namespace rayknit::meshing {
namespace {

/// Smoothing would shrink a shorter loop to a point.
constexpr std::size_t min_smoothed_loop_size = 12;
/// One loop may have most of the boundary, so the threads share its vertices in chunks of this size.
constexpr std::size_t loop_chunk_size = 1024;

std::vector<BorderLoop> trace_loops(const BorderStrip& strip, const HalfEdges& half_edges) {
  std::vector<BorderLoop> loops;
  std::vector<bool> is_visited(strip.mesh.vertices.size());
  for (std::int32_t start = 0; start < std::ssize(is_visited); ++start) {
    if (!half_edges.is_on_boundary(start) || is_visited[start]) continue;
    BorderLoop& loop = loops.emplace_back();
    for (std::int32_t vertex = start; !is_visited[vertex]; vertex = half_edges.get_next_boundary_vertex(vertex)) {
      is_visited[vertex] = true;
      loop.push_back({.index = vertex, .normal = {}, .anchor = {}});
    }
  }
  return loops;
}

/// Returns a vertex at up to two edges from the boundary vertex `vertex`, as far from the boundary as possible.
std::int32_t find_anchor_vertex(const BorderStrip& strip, const HalfEdges& half_edges, std::int32_t vertex) {
  std::int32_t anchor = vertex;
  half_edges.for_each_fan_triangle(vertex, [&](std::int32_t neighbor, std::int32_t /*previous*/) {
    if (half_edges.is_on_boundary(neighbor) || strip.is_fixed(anchor)) return;
    anchor = neighbor;
    half_edges.for_each_fan_triangle(neighbor, [&](std::int32_t inner, std::int32_t /*previous*/) {
      if (strip.is_fixed(inner)) anchor = inner;
    });
  });
  return anchor;
}

/// Applies a binomial filter to a cyclic sequence. Its standard deviation is two elements, which removes the staircase
/// of a voxel grid.
void smooth_cyclic_sequence(std::vector<Vec3f>& values) {
  constexpr int iteration_count = 8;
  for (int iteration = 0; iteration < iteration_count; ++iteration) {
    const Vec3f first = values.front();
    Vec3f previous = values.back();
    for (std::size_t i = 0; i < values.size(); ++i) {
      const Vec3f next = i + 1 < values.size() ? values[i + 1] : first;
      previous = std::exchange(values[i], values[i] + 0.25f * ((previous - values[i]) + (next - values[i])));
    }
  }
}

void set_normals_and_anchors(const Threads& threads, const BorderStrip& strip, const HalfEdges& half_edges,
                             BorderLoop& loop) {
  std::vector<Vec3f> normals(loop.size());
  threads.for_each_chunk(loop.size(), loop_chunk_size, [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) {
      loop[i].anchor = strip.get_position(find_anchor_vertex(strip, half_edges, loop[i].index));
      normals[i] = half_edges.compute_area_vector(loop[i].index);
    }
  });
  smooth_cyclic_sequence(normals);
  for (std::size_t i = 0; i < loop.size(); ++i) loop[i].normal = normalize_or_zero(normals[i]);
}

void smooth_loop(BorderStrip& strip, const BorderLoop& loop) {
  if (loop.size() < min_smoothed_loop_size) return;
  std::vector<Vec3f> positions;
  for (const BorderVertex& vertex : loop) positions.push_back(strip.get_position(vertex.index));
  smooth_cyclic_sequence(positions);
  for (std::size_t i = 0; i < loop.size(); ++i) strip.mesh.vertices[loop[i].index].position = positions[i];
}

/// Moves the vertices next to the boundary toward the centroids of their neighbors, within their tangent planes.
void relax_inner_vertices(const Threads& threads, BorderStrip& strip, const HalfEdges& half_edges,
                          Array<MeshVertex>& relaxed) {
  threads.for_each_chunk(relaxed.size(), 2048, [&](std::size_t begin, std::size_t end) {
    for (auto vertex = static_cast<std::int32_t>(begin); std::cmp_less(vertex, end); ++vertex) {
      relaxed[vertex] = strip.mesh.vertices[vertex];
      if (!half_edges.has_fan(vertex) || half_edges.is_on_boundary(vertex)) continue;
      const Vec3f position = strip.get_position(vertex);
      Vec3f sum{0, 0, 0};
      float count = 0;
      half_edges.for_each_fan_triangle(vertex, [&](std::int32_t neighbor, std::int32_t /*previous*/) {
        sum = sum + (strip.get_position(neighbor) - position);
        ++count;
      });
      const Vec3f normal = normalize_or_zero(half_edges.compute_area_vector(vertex));
      relaxed[vertex].position = position + 1 / count * (sum - dot(sum, normal) * normal);
    }
  });
  std::swap(strip.mesh.vertices, relaxed);
}

float compute_distance_to_segment(Vec3f point, Vec3f start, Vec3f end) {
  const Vec3f direction = end - start;
  const float fraction = clamp(dot(point - start, direction) / max(dot(direction, direction), 1e-12f), 0, 1);
  return norm(point - start - fraction * direction);
}

/// Removes boundary vertices for as long as the loops stay within a tolerance of the smoothed boundary.
class BorderDecimator {
 public:
  BorderDecimator(const Threads& threads, BorderStrip& strip, HalfEdges& half_edges)
      : threads_(threads),
        strip_(strip),
        half_edges_(half_edges),
        edge_errors_(strip.mesh.vertices.size()),
        candidates_(strip.mesh.vertices.size()) {}

  /// Tries every second vertex of each loop. The vertices are sorted by position, so most fans lie within one segment
  /// of their indices. The segments are processed in parallel, and the other fans afterwards.
  void run_round(int parity) {
    constexpr std::size_t min_segment_size = 2048, max_segment_count = 64;
    threads_.for_each(strip_.loops.size(), [&](std::size_t i) { mark_candidates(strip_.loops[i], parity); });
    const std::size_t segment_size = max(min_segment_size, candidates_.size() / max_segment_count + 1);
    std::vector<std::vector<std::int32_t>> deferred_vertices(max_segment_count);
    threads_.for_each_chunk(candidates_.size(), segment_size, [&](std::size_t begin, std::size_t end) {
      for (auto vertex = static_cast<std::int32_t>(begin); std::cmp_less(vertex, end); ++vertex) {
        if (!candidates_[vertex].is_marked) continue;
        if (is_fan_within(vertex, begin, end)) {
          try_to_remove(vertex);
        } else {
          deferred_vertices[begin / segment_size].push_back(vertex);
        }
      }
    });
    for (const std::int32_t vertex : std::views::join(deferred_vertices)) try_to_remove(vertex);
    threads_.for_each(strip_.loops.size(), [&](std::size_t i) {
      std::erase_if(strip_.loops[i], [&](const BorderVertex& vertex) { return !half_edges_.has_fan(vertex.index); });
    });
  }

 private:
  struct Candidate {
    bool is_marked;
    std::int32_t previous;
    float error;
  };

  void mark_candidates(const BorderLoop& loop, int parity) {
    constexpr float max_error = 1;
    constexpr std::size_t min_loop_size = 8;
    if (loop.size() < min_loop_size) return;
    threads_.for_each_chunk(loop.size() / 2, loop_chunk_size, [&](std::size_t begin, std::size_t end) {
      for (std::size_t i = 2 * begin + 1 + parity; i < 2 * end + 1; i += 2) {
        const std::int32_t previous = loop[i - 1].index, vertex = loop[i % loop.size()].index;
        const Vec3f first = strip_.get_position(previous),
                    last = strip_.get_position(loop[(i + 1) % loop.size()].index);
        const float error = max(edge_errors_[previous], edge_errors_[vertex]) +
                            compute_distance_to_segment(strip_.get_position(vertex), first, last);
        candidates_[vertex] = {error < max_error && norm(last - first) < max_border_edge_length, previous, error};
      }
    });
  }

  [[nodiscard]] bool is_fan_within(std::int32_t vertex, std::size_t begin, std::size_t end) const {
    bool is_within = true;
    half_edges_.for_each_fan_triangle(vertex, [&](std::int32_t b, std::int32_t c) {
      is_within = is_within && std::cmp_greater_equal(min(b, c), begin) && std::cmp_less(max(b, c), end);
    });
    return is_within;
  }

  void try_to_remove(std::int32_t vertex) {
    const Candidate candidate = std::exchange(candidates_[vertex], {});
    const std::optional<HalfEdges::VertexRemoval> removal = half_edges_.plan_removal(vertex);
    if (removal && half_edges_.apply_removal(*removal)) edge_errors_[candidate.previous] = candidate.error;
  }

  const Threads& threads_;
  BorderStrip& strip_;
  HalfEdges& half_edges_;
  /// For the boundary edge that starts at each vertex, a bound on its distance from the vertices that it replaces.
  Array<float> edge_errors_;
  /// Indexed by vertex.
  Array<Candidate> candidates_;
};

}  // namespace

void smooth_borders(const Threads& threads, BorderStrip& strip, std::size_t min_triangle_count) {
  // Five rounds suffice for the longest edge, and the others retry the removals that would have flipped a triangle.
  constexpr int decimation_round_count = 10;
  HalfEdges half_edges(threads, strip);
  strip.loops = trace_loops(strip, half_edges);
  half_edges.remove_small_pieces(min_triangle_count);
  threads.for_each(strip.loops.size(),
                   [&](std::size_t i) { set_normals_and_anchors(threads, strip, half_edges, strip.loops[i]); });
  threads.for_each(strip.loops.size(), [&](std::size_t i) { smooth_loop(strip, strip.loops[i]); });
  Array<MeshVertex> relaxed(strip.mesh.vertices.size());
  for (int i = 0; i < 2; ++i) relax_inner_vertices(threads, strip, half_edges, relaxed);
  BorderDecimator decimator(threads, strip, half_edges);
  for (int round = 0; round < decimation_round_count; ++round) decimator.run_round(round % 2);
  half_edges.erase_removed_triangles(threads);
}

}  // namespace rayknit::meshing
