#include "rayknit/mesh/holes/half_edges.h"

#include <algorithm>
#include <atomic>

#include "rayknit/mesh/compaction.h"

namespace rayknit::meshing {

HalfEdges::HalfEdges(const Threads& threads, BorderStrip& strip)
    : strip_(strip),
      triangles_(strip.mesh.triangles),
      twins_(3 * triangles_.size()),
      first_spokes_(strip.mesh.vertices.size()),
      is_on_boundary_(strip.mesh.vertices.size()) {
  link_twins(threads);
  std::vector<int> boundary_half_edges;
  compact_indices(
      threads, twins_.size(),
      [&](std::size_t i) { return twins_[i] == no_index && !strip.is_fixed(get_origin(static_cast<int>(i))); },
      [&](std::size_t count) { boundary_half_edges.resize(count); },
      [&](std::size_t i, std::size_t output_index) { boundary_half_edges[output_index] = static_cast<int>(i); });
  split_fans(boundary_half_edges);
}

void HalfEdges::link_twins(const Threads& threads) {
  constexpr std::size_t half_edge_chunk_size = 1 << 13;
  const auto for_each_below = [&](std::size_t count, auto body) {
    threads.for_each_chunk(count, half_edge_chunk_size, [&](std::size_t begin, std::size_t end) {
      for (std::size_t i = begin; i < end; ++i) body(static_cast<int>(i));
    });
  };
  // Each vertex has a linked list of its half-edges. No result depends on the order in a list.
  Array<std::int32_t> heads(first_spokes_.size()), links(twins_.size());
  for_each_below(heads.size(), [&](int vertex) { heads[vertex] = no_index; });
  for_each_below(twins_.size(), [&](int i) {
    links[i] = std::atomic_ref(heads[get_origin(i)]).exchange(i, std::memory_order_relaxed);
  });
  for_each_below(twins_.size(), [&](int i) {
    int twin = heads[get_origin(get_next(i))];
    while (twin != no_index && get_origin(get_next(twin)) != get_origin(i)) twin = links[twin];
    twins_[i] = twin;
  });
  for_each_below(heads.size(), [&](int vertex) {
    int spoke = no_index;
    for (int i = heads[vertex]; i != no_index; i = links[i]) spoke = max(spoke, i);
    first_spokes_[vertex] = strip_.is_fixed(vertex) ? no_index : spoke;
  });
}

// Each piece has a loop, since the mesh has no small component.
void HalfEdges::remove_small_pieces(std::size_t min_triangle_count) {
  enum State : std::uint8_t { unvisited, in_piece, kept };
  std::vector<State> states(triangles_.size(), unvisited);
  std::vector<int> piece;
  for (const BorderLoop& loop : strip_.loops) {
    const int start = first_spokes_[loop.front().index];
    if (start == no_index || states[start / 3] != unvisited) continue;
    piece = {start / 3};
    states[start / 3] = in_piece;
    bool is_large = false;
    for (std::size_t i = 0; i < piece.size() && !is_large; ++i) {
      for (int half_edge = 3 * piece[i]; half_edge < 3 * piece[i] + 3; ++half_edge) {
        const int twin = twins_[half_edge];
        is_large = is_large || piece.size() >= min_triangle_count || strip_.is_fixed(get_origin(half_edge)) ||
                   (twin != no_index && states[twin / 3] == kept);
        if (twin == no_index || states[twin / 3] != unvisited) continue;
        states[twin / 3] = in_piece;
        piece.push_back(twin / 3);
      }
    }
    for (const int triangle : piece) {
      states[triangle] = kept;
      if (is_large) continue;
      for (const std::int32_t vertex : triangles_[triangle]) first_spokes_[vertex] = no_index;
      triangles_[triangle][0] = no_index;
    }
  }
  std::erase_if(strip_.loops, [&](const BorderLoop& loop) { return !has_fan(loop.front().index); });
}

void HalfEdges::split_fans(std::span<const int> boundary_half_edges) {
  for (const int half_edge : boundary_half_edges) {
    const std::int32_t vertex = get_origin(half_edge);
    if (!is_on_boundary(vertex)) {
      is_on_boundary_[vertex] = 1;
      first_spokes_[vertex] = half_edge;
      continue;
    }
    // The copy moves into one of its triangles, so that readers that weld by position keep the two apart.
    MeshVertex moved = strip_.mesh.vertices[vertex];
    moved.position = 0.75f * moved.position + 0.125f * (strip_.get_position(get_origin(get_next(half_edge))) +
                                                        strip_.get_position(get_origin(get_previous(half_edge))));
    const std::int32_t copy = strip_.add_vertex(moved);
    is_on_boundary_.push_back(1);
    first_spokes_.push_back(half_edge);
    for_each_spoke(copy, [&](int spoke) { triangles_[spoke / 3][spoke % 3] = copy; });
  }
}

Vec3f HalfEdges::compute_area_vector(std::int32_t vertex) const {
  const Vec3f center = strip_.get_position(vertex);
  Vec3f sum{0, 0, 0};
  for_each_fan_triangle(vertex, [&](std::int32_t b, std::int32_t c) {
    sum = sum + cross(strip_.get_position(b) - center, strip_.get_position(c) - center);
  });
  return sum;
}

bool HalfEdges::has_edge(std::int32_t a, std::int32_t b) const {
  bool is_found = false;
  for_each_fan_triangle(a, [&](std::int32_t next, std::int32_t previous) { is_found |= next == b || previous == b; });
  return is_found;
}

// Dynamic programming over the chords maximizes the smallest quality, which is a triangle's signed area over the sum of
// its squared edge lengths.
std::optional<HalfEdges::VertexRemoval> HalfEdges::plan_removal(std::int32_t vertex) const {
  // This is the quality of a triangle whose height is 1% of its length.
  constexpr float min_quality = 0.005f;
  VertexRemoval removal{.vertex = vertex};
  int count = 0;
  for_each_spoke(vertex, [&](int spoke) {
    if (++count >= max_fan_size) return;
    removal.spokes[count - 1] = spoke;
    removal.neighbors[count - 1] = get_origin(get_next(spoke));
    removal.neighbors[count] = get_origin(get_previous(spoke));
  });
  if (count >= max_fan_size) return std::nullopt;
  removal.neighbor_count = ++count;
  // Replacing a single triangle leaves its third edge on the boundary, so that edge needs another triangle.
  if (count == 2) return twins_[get_next(removal.spokes[0])] == no_index ? std::nullopt : std::optional(removal);

  const Vec3f area_vector = compute_area_vector(vertex);
  const Vec3f normal = 1 / max(norm(area_vector), 1e-12f) * area_vector;
  std::array<Vec3f, max_fan_size> points{};
  for (int i = 0; i < count; ++i) points[i] = strip_.get_position(removal.neighbors[i]);
  std::array<std::array<float, max_fan_size>, max_fan_size> qualities{};
  for (int i = count - 2; i >= 0; --i) {
    qualities[i][i + 1] = 1;
    for (int j = i + 2; j < count; ++j) {
      for (int k = i + 1; k < j; ++k) {
        const Vec3f u = points[k] - points[i], v = points[j] - points[i];
        const float quality = min(dot(cross(u, v), normal) / (dot(u, u) + dot(v, v) + dot(u - v, u - v) + 1e-12f),
                                  min(qualities[i][k], qualities[k][j]));
        if (quality <= qualities[i][j]) continue;
        qualities[i][j] = quality;
        removal.apexes[i][j] = static_cast<std::uint8_t>(k);
      }
    }
  }
  return qualities[0][count - 1] > min_quality ? std::optional(removal) : std::nullopt;
}

bool HalfEdges::has_existing_chord(const VertexRemoval& removal, int first, int last) const {
  if (last == first + 1) return false;
  const int apex = removal.apexes[first][last];
  return has_edge(removal.neighbors[first], removal.neighbors[last]) || has_existing_chord(removal, first, apex) ||
         has_existing_chord(removal, apex, last);
}

bool HalfEdges::apply_removal(const VertexRemoval& removal) {
  const auto& neighbors = removal.neighbors;
  const int last = removal.neighbor_count - 1;
  std::array<std::int32_t, max_fan_size> outer_twins{};
  for (int i = 0; i < last; ++i) outer_twins[i] = twins_[get_next(removal.spokes[i])];
  if (has_existing_chord(removal, 0, last)) return false;

  // Makes `half_edge`, from neighbor i to neighbor j, the twin of the triangulation between them, and writes that into
  // the fan's slots.
  int slot_count = 0;
  const auto attach = [&](this const auto& self, int half_edge, int i, int j) -> void {
    int twin = outer_twins[i];
    if (j > i + 1) {
      const int triangle = removal.spokes[slot_count++] / 3, apex = removal.apexes[i][j];
      triangles_[triangle] = {neighbors[i], neighbors[apex], neighbors[j]};
      twin = 3 * triangle + 2;
      self(3 * triangle, i, apex);
      self(3 * triangle + 1, apex, j);
    } else if (half_edge != no_index && (twin == no_index || !is_on_boundary(neighbors[i]))) {
      first_spokes_[neighbors[i]] = half_edge;
    }
    if (twin != no_index) twins_[twin] = half_edge;
    if (half_edge != no_index) {
      twins_[half_edge] = twin;
    } else {
      first_spokes_[neighbors[j]] = twin;
    }
  };
  attach(no_index, 0, last);
  triangles_[removal.spokes[last - 1] / 3][0] = no_index;
  first_spokes_[removal.vertex] = no_index;
  return true;
}

void HalfEdges::erase_removed_triangles(const Threads& threads) {
  Array<Triangle> remaining;
  compact_indices(
      threads, triangles_.size(), [&](std::size_t i) { return triangles_[i][0] != no_index; },
      [&](std::size_t count) {
        // Filling the holes adds about as many triangles as were removed.
        remaining.reserve(2 * triangles_.size() - count);
        remaining.resize(count);
      },
      [&](std::size_t i, std::size_t output_index) { remaining[output_index] = triangles_[i]; });
  triangles_ = std::move(remaining);
}

}  // namespace rayknit::meshing
