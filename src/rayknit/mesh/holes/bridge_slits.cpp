#include <algorithm>
#include <cmath>

#include "rayknit/mesh/holes/loop_geometry.h"

namespace rayknit::meshing {
namespace {

/// Ear clipping closes the gap between two edges of a loop that have fewer edges between them.
constexpr int min_edge_separation = 6;

/// The boundary edge from a vertex to the next one of its loop.
struct BorderEdge {
  BorderVertex start;
  /// Indices into the list of all edges.
  int next, loop_start, loop_size;
  Vec3f midpoint, tangent;
  /// The direction in which the surface would continue.
  Vec3f outward;
};

struct Bridge {
  float width;
  int first_edge, second_edge;

  auto operator<=>(const Bridge&) const = default;
};

std::vector<BorderEdge> list_border_edges(const BorderStrip& strip) {
  std::vector<BorderEdge> edges;
  for (const BorderLoop& loop : strip.loops) {
    const auto loop_start = static_cast<int>(edges.size()), size = static_cast<int>(loop.size());
    for (int i = 0; i < size; ++i) {
      const BorderVertex& end = loop[(i + 1) % size];
      const Vec3f a = strip.get_position(loop[i].index), b = strip.get_position(end.index);
      edges.push_back({loop[i], loop_start + (i + 1) % size, loop_start, size, 0.5f * (a + b), normalize_or_zero(b - a),
                       normalize_or_zero(cross(b - a, loop[i].normal + end.normal))});
    }
  }
  return edges;
}

/// Returns whether two edges are opposite sides of a slit. The slit may be perpendicular to both surfaces, as at an
/// occlusion.
bool are_facing(const BorderEdge& a, const BorderEdge& b) {
  const Vec3f direction = normalize_or_zero(b.midpoint - a.midpoint);
  return dot(a.tangent, b.tangent) < -0.7f && abs(dot(a.tangent - b.tangent, direction)) < 1.4f &&
         dot(a.outward, direction) > -0.3f && dot(b.outward, direction) < 0.3f;
}

/// Finds edges by the grid cells of their midpoints.
class EdgeGrid {
 public:
  explicit EdgeGrid(std::span<const BorderEdge> edges) {
    for (int i = 0; i < std::ssize(edges); ++i) entries_.emplace_back(make_cell_key(edges[i].midpoint, 0, 0), i);
    std::ranges::sort(entries_);
  }

  /// Calls body(index) for at least the edges within max_border_edge_length of `point`.
  void for_each_nearby_edge(Vec3f point, auto body) const {
    for (int row = 0; row < 9; ++row) {
      const std::int64_t key = make_cell_key(point, row % 3 - 1, row / 3 - 1);
      for (auto entry = std::ranges::lower_bound(entries_, std::pair(key - 1, 0));
           entry != entries_.end() && entry->first <= key + 1; ++entry)
        body(entry->second);
    }
  }

 private:
  static std::int64_t make_cell_key(Vec3f point, int y_offset, int z_offset) {
    constexpr std::int64_t cell_count = 1 << 20;
    const auto get_cell = [](float x) { return static_cast<std::int64_t>(std::floor(x / max_border_edge_length)); };
    return ((get_cell(point.z) + z_offset) * cell_count + get_cell(point.y) + y_offset) * cell_count +
           get_cell(point.x);
  }

  std::vector<std::pair<std::int64_t, int>> entries_;
};

/// Returns the narrowest bridge of each edge, narrowest first.
std::vector<Bridge> propose_bridges(const Threads& threads, std::span<const BorderEdge> edges) {
  const EdgeGrid grid(edges);
  std::vector<Bridge> bridges(edges.size());
  threads.for_each_chunk(edges.size(), 256, [&](std::size_t begin, std::size_t end) {
    for (auto i = static_cast<int>(begin); std::cmp_less(i, end); ++i) {
      const BorderEdge& edge = edges[i];
      Bridge best{max_border_edge_length, i, no_index};
      grid.for_each_nearby_edge(edge.midpoint, [&](int j) {
        const float width = norm(edges[j].midpoint - edge.midpoint);
        if (width >= best.width) return;
        const int separation = min(std::abs(i - j), edge.loop_size - std::abs(i - j));
        if (edges[j].loop_start == edge.loop_start && separation < min_edge_separation) return;
        // A hole of few edges is filled on its own.
        if (min(edge.loop_size, edges[j].loop_size) >= 2 * min_edge_separation && are_facing(edge, edges[j]))
          best = {width, i, j};
      });
      bridges[i] = best;
    }
  });
  std::erase_if(bridges, [](const Bridge& bridge) { return bridge.second_edge == no_index; });
  std::ranges::sort(bridges);
  return bridges;
}

/// Returns the corners a, b, c, d of the bridge between the edges (a, b) and (c, d). They are indices of the edges that
/// start there.
std::array<int, 4> get_bridge_corners(std::span<const BorderEdge> edges, const Bridge& bridge) {
  return {bridge.first_edge, edges[bridge.first_edge].next, bridge.second_edge, edges[bridge.second_edge].next};
}

/// Keeps the bridges that duplicate no edge, and that are not near a narrower one along either loop.
void select_bridges(std::span<const BorderEdge> edges, const BorderChords& chords, std::vector<Bridge>& bridges) {
  std::vector<bool> is_used(edges.size());
  std::vector<Bridge> selected;
  for (const Bridge& bridge : bridges) {
    const auto [a, b, c, d] = get_bridge_corners(edges, bridge);
    const std::array reserved = {a, b, edges[b].next, c, d, edges[d].next};
    const auto has_edge = [&](int i, int j) { return chords.contains(edges[i].start.index, edges[j].start.index); };
    if (std::ranges::any_of(reserved, [&](int i) { return is_used[i]; }) || has_edge(a, d) || has_edge(b, c) ||
        has_edge(b, d))
      continue;
    for (const int i : reserved) is_used[i] = true;
    selected.push_back(bridge);
  }
  bridges = std::move(selected);
}

std::vector<BorderLoop> link_loops(std::span<const BorderEdge> edges) {
  std::vector<BorderLoop> loops;
  std::vector<bool> is_visited(edges.size());
  for (int start = 0; start < std::ssize(edges); ++start) {
    if (is_visited[start]) continue;
    BorderLoop& loop = loops.emplace_back();
    for (int i = start; !is_visited[i]; i = edges[i].next) {
      is_visited[i] = true;
      loop.push_back(edges[i].start);
    }
  }
  return loops;
}

}  // namespace

void bridge_slits(const Threads& threads, BorderStrip& strip, const ProbeClassifier& classify) {
  std::vector<BorderEdge> edges = list_border_edges(strip);
  std::vector<Bridge> bridges = propose_bridges(threads, edges);
  select_bridges(edges, BorderChords(threads, strip), bridges);
  if (bridges.empty()) return;

  std::vector<SurfaceProbe> probes;
  std::vector<std::size_t> probe_starts = {0};
  for (const Bridge& bridge : bridges) {
    const auto [a, b, c, d] = get_bridge_corners(edges, bridge);
    append_probes(strip, edges[b].start, edges[a].start, edges[d].start, probes);
    append_probes(strip, edges[d].start, edges[c].start, edges[b].start, probes);
    probe_starts.push_back(probes.size());
  }
  const std::vector<ProbeResult> results = classify(probes);
  for (std::size_t i = 0; i < bridges.size(); ++i) {
    const auto own_results = std::span(results).subspan(probe_starts[i], probe_starts[i + 1] - probe_starts[i]);
    if (std::ranges::contains(own_results, ProbeResult::free_space) ||
        std::ranges::contains(own_results, ProbeResult::blank))
      continue;
    const auto [a, b, c, d] = get_bridge_corners(edges, bridges[i]);
    strip.mesh.triangles.push_back({edges[b].start.index, edges[a].start.index, edges[d].start.index});
    strip.mesh.triangles.push_back({edges[d].start.index, edges[c].start.index, edges[b].start.index});
    edges[a].next = d;
    edges[c].next = b;
  }
  strip.loops = link_loops(edges);
}

}  // namespace rayknit::meshing
