// Sequential edge collapses in one chunk. The fans are the only connectivity, and are updated in place.

#include "rayknit/mesh/simplify/kernels/collapse.h"

namespace rayknit::RAYKNIT_TARGET {
namespace {

using meshing::SweepChunk;
using meshing::SweepVertex;

DEVICE void build_chunk_fans(const SweepChunk& chunk) {
  const int corner_count = 3 * *chunk.triangle_count;
  for (int corner = 0; corner < corner_count; ++corner) ++chunk.states[chunk.corners[corner]].fan.count;
  for (int v = 0, end = 0; v < chunk.vertex_count; ++v) chunk.states[v].fan.begin = end += chunk.states[v].fan.count;
  // last_sweep holds each fan's checksum until the first sweep.
  for (int corner = 0; corner < corner_count; ++corner) {
    SweepVertex& state = chunk.states[chunk.corners[corner]];
    state.last_sweep = static_cast<int>(static_cast<unsigned>(state.last_sweep) +
                                        store_opposite_edge(chunk.corners, corner, chunk.edges, --state.fan.begin));
  }
  for (int v = 0; v < chunk.vertex_count; ++v) {
    SweepVertex& state = chunk.states[v];
    state.fan.is_open = state.last_sweep != 0;
    state.last_sweep = 0;
    state.min_cost = chunk.vertices[v].id < 0 ? INFINITY : 0;
    if (chunk.tolerances != nullptr)
      chunk.vertices[v].quadric = compute_fan_quadric(chunk.vertices, chunk.edges, v, state.fan, chunk.tolerances[v]);
  }
}

/// The result of minimize_along_edge() for each next vertex of a fan.
struct FanCosts {
  alignas(64) float costs[max_collapsed_valence + lane_count];
  alignas(64) float fractions[max_collapsed_valence + lane_count];
};

DEVICE void compute_fan_costs(const SweepChunk& chunk, int v, Fan fan, FanCosts& result) {
  const QuadricVertex& vertex = chunk.vertices[v];
  const auto& [a, b, c, weight] = vertex.quadric;
  const BasicQuadric<Real> quadric{{a.xx, a.xy, a.xz, a.yy, a.yz, a.zz}, cast<Real>(b), c, weight};
  for (int k = 0; k < fan.count; k += lane_count) {
    const Int index = select(get_lane_indices() < fan.count - k, load(chunk.edges.next + fan.begin + k), Int(v));
    const auto gather_part = [&](int part) ALWAYS_INLINE { return gather_vertex_part(chunk.vertices, index, part); };
    const Float4Pack p = gather_part(0), q = gather_part(1), r = gather_part(2), s = gather_part(3);
    const EdgeMinimum<Real> minimum =
        minimize_along_edge(quadric, {{q.x, q.y, q.z, q.w, r.x, r.y}, {r.z, r.w, s.x}, s.y, s.z},
                            Vec3<Real>{p.x, p.y, p.z} - cast<Real>(vertex.vertex.position));
    const Mask is_fixed = to_bits(s.w) < 0;
    store(result.costs + k, select(!is_fixed && minimum.cost < FLT_MAX, minimum.cost, Real(INFINITY)));
    store(result.fractions + k, minimum.fraction);
  }
}

/// Renames `removed` to `kept` in a fan, and drops the triangles that contained both.
DEVICE void rename_neighbor(const FanEdges& edges, Fan& fan, int removed, int kept) {
  for (int k = (fan.count - 1) & -lane_count; k >= 0; k -= lane_count) {
    const Mask is_valid = get_lane_indices() < fan.count - k;
    const auto rename = [&](std::int32_t* neighbors) ALWAYS_INLINE {
      const Int neighbor = load(neighbors), renamed = select(is_valid && neighbor == removed, Int(kept), neighbor);
      store(neighbors, renamed);
      return renamed;
    };
    std::int32_t *next = edges.next + fan.begin, *previous = edges.previous + fan.begin;
    const unsigned collapsed_lanes = to_bitmask(rename(next + k) == rename(previous + k) && is_valid);
    for (unsigned lanes = collapsed_lanes; lanes != 0; lanes &= lanes - 1) {
      // The last triangle fills the gap, and may itself have collapsed.
      for (const int i = k + find_lowest_bit(lanes); i < fan.count && next[i] == previous[i];) {
        next[i] = next[--fan.count];
        previous[i] = previous[fan.count];
      }
    }
  }
}

/// The progress of a chunk's sweeps.
struct Sweep {
  int index;
  float threshold;
  int triangle_count;
  /// The first unused element of the chunk's FanEdges.
  int edge_count;
};

/// Updates the fans after try_collapse().
DEVICE void merge_fans(const SweepChunk& chunk, const EdgeEnd& kept, const EdgeEnd& removed, Sweep& sweep) {
  const FanEdges& edges = chunk.edges;
  Fan merged{sweep.edge_count, 0, kept.fan.is_open || removed.fan.is_open};
  const auto append_triangles = [&](Fan fan, int other) ALWAYS_INLINE {
    for (int k = fan.begin; k < fan.begin + fan.count; ++k) {
      const int next = edges.next[k], previous = edges.previous[k];
      edges.next[merged.begin + merged.count] = next;
      edges.previous[merged.begin + merged.count] = previous;
      merged.count += static_cast<int>(next != other) & static_cast<int>(previous != other);
    }
  };
  append_triangles(kept.fan, removed.index);
  append_triangles(removed.fan, kept.index);
  all_of_neighbors(edges, removed.fan, [&](int neighbor) ALWAYS_INLINE {
    if (neighbor != kept.index) rename_neighbor(edges, chunk.states[neighbor].fan, removed.index, kept.index);
    return true;
  });
  sweep.edge_count += merged.count;
  sweep.triangle_count -= (kept.fan.count + removed.fan.count - merged.count) / 2;
  chunk.states[kept.index] = {merged, 0, sweep.index};
  chunk.states[removed.index] = {{0, 0, false}, INFINITY, sweep.index};
}

/// Collapses the cheapest valid edge of `v` within the threshold. A vertex takes part in one collapse in a sweep, so
/// that the triangles of a plane grow evenly.
DEVICE void visit_vertex(const SweepChunk& chunk, int v, Sweep& sweep) {
  const EdgeEnd kept{v, chunk.states[v].fan};
  if (kept.fan.count == 0 || kept.fan.count > max_collapsed_valence) return;
  FanCosts result;
  compute_fan_costs(chunk, v, kept.fan, result);
  for (float deferred_cost = INFINITY;;) {
    int best = 0;
    float cost = result.costs[0];
    for (int k = 1; k < kept.fan.count; ++k) {
      best = result.costs[k] < cost ? k : best;
      cost = min(result.costs[k], cost);
    }
    chunk.states[v].min_cost = min(cost, deferred_cost);
    // An edge that must wait for the next sweep is better than one that costs much more.
    if (cost > min(sweep.threshold, 4 * deferred_cost)) return;
    result.costs[best] = INFINITY;
    const int neighbor = chunk.edges.next[kept.fan.begin + best];
    const EdgeEnd removed{neighbor, chunk.states[neighbor].fan};
    if (chunk.states[neighbor].last_sweep == sweep.index) {
      deferred_cost = min(cost, deferred_cost);
    } else if (try_collapse(chunk.vertices, chunk.edges, kept, removed, result.fractions[best])) {
      return merge_fans(chunk, kept, removed, sweep);
    }
  }
}

/// Each triangle is stored by its vertex of the lowest index.
DEVICE void store_chunk_triangles(const SweepChunk& chunk) {
  std::int32_t* corners = chunk.corners;
  for (int v = 0; v < chunk.vertex_count; ++v) {
    const Fan fan = chunk.states[v].fan;
    for (int k = fan.begin; k < fan.begin + fan.count; ++k) {
      if (min(chunk.edges.next[k], chunk.edges.previous[k]) < v) continue;
      *corners++ = v;
      *corners++ = chunk.edges.next[k];
      *corners++ = chunk.edges.previous[k];
    }
  }
  *chunk.triangle_count = static_cast<int>((corners - chunk.corners) / 3);
}

}  // namespace

DEVICE void run(const SweepChunk& chunk, WarpItem /*item*/) {
  // The threshold rises from a small fraction of the limit, so that edges collapse roughly in the order of their costs.
  constexpr float first_threshold_fraction = 1.f / 64, threshold_factor = 2, max_threshold = 1e30f;
  if (get_rank_in_warp() != 0) return;
  build_chunk_fans(chunk);
  Sweep sweep{1, first_threshold_fraction * (chunk.max_cost > 0 ? chunk.max_cost : 1), *chunk.triangle_count,
              3 * *chunk.triangle_count};
  for (; sweep.threshold < max_threshold; ++sweep.index) {
    const int previous_count = sweep.triangle_count;
    if (chunk.max_cost == 0 && previous_count <= chunk.max_triangle_count) break;
    for (int v = 0; v < chunk.vertex_count; ++v) {
      if (chunk.states[v].min_cost <= sweep.threshold) visit_vertex(chunk, v, sweep);
    }
    // A threshold is repeated while it removes many triangles, and the last one until it removes hardly any.
    const int removed_count = previous_count - sweep.triangle_count;
    if (sweep.threshold < chunk.max_cost || sweep.triangle_count > chunk.max_triangle_count) {
      if (removed_count <= previous_count / 4) sweep.threshold *= threshold_factor;
    } else if (removed_count <= previous_count / 50) {
      break;
    }
  }
  store_chunk_triangles(chunk);
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_KERNEL(meshing::SweepChunk);
