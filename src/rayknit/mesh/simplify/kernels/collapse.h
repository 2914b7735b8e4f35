#pragma once

// Tests and applies one edge collapse. On the CPU, the lanes of a pack are the triangles around the edge.

#include <cfloat>
#include <cstring>

#include "rayknit/mesh/simplify/kernels/quadric.h"

namespace rayknit::RAYKNIT_TARGET {

using meshing::Fan;
using meshing::FanEdges;
using meshing::max_collapsed_valence;
using meshing::QuadricVertex;

struct EdgeEnd {
  int index;
  Fan fan;
};

DEVICE unsigned hash_index(int index) {
  const unsigned product = static_cast<unsigned>(index + 1) * 0x9e3779b1U;
  return (product ^ product >> 15) * 0x85ebca6bU;
}

DEVICE int find_lowest_bit(unsigned bits) { return count_bits((bits - 1) & ~bits); }

/// Stores the edge opposite `corner` as element `k`. The results sum to zero over a closed fan.
DEVICE unsigned store_opposite_edge(const std::int32_t* corners, int corner, const FanEdges& edges, int k) {
  const int side = corner % 3;
  const int next = corners[corner + (side == 2 ? -2 : 1)], previous = corners[corner + (side == 0 ? 2 : -1)];
  edges.next[k] = next;
  edges.previous[k] = previous;
  return hash_index(next) - hash_index(previous);
}

/// Returns quarter `part` of vertices[index] in each lane. All indices must be valid.
DEVICE Float4Pack gather_vertex_part(const QuadricVertex* vertices, Int index, int part) {
#if RAYKNIT_LANES == 1 && !defined(__CUDACC__)
  Float4 values;
  memcpy(&values, reinterpret_cast<const char*>(vertices + index) + part * sizeof values, sizeof values);
  return values;
#else
  alignas(64) std::int32_t indices[lane_count];
  store(indices, index);
  return gather_float4<4>(reinterpret_cast<const Float4*>(vertices) + part, indices);
#endif
}

/// Returns the offset from `origin` to vertices[index] in the lanes of `is_valid`, and to vertices[0] in the others.
DEVICE Vec3<Real> gather_offset(const QuadricVertex* vertices, Int index, Mask is_valid, Vec3f origin) {
  const Float4Pack vertex = gather_vertex_part(vertices, select(is_valid, index, Int(0)), 0);
  return Vec3<Real>{vertex.x, vertex.y, vertex.z} - cast<Real>(origin);
}

/// Returns the number of the fan's triangles that contain `neighbor`.
DEVICE int count_edge_triangles(const FanEdges& edges, Fan fan, int neighbor) {
  int count = 0;
  for (int k = 0; k < fan.count; k += lane_count) {
    const Mask has_neighbor =
        load(edges.next + fan.begin + k) == neighbor || load(edges.previous + fan.begin + k) == neighbor;
    count += count_bits(to_bitmask(has_neighbor && get_lane_indices() < fan.count - k));
  }
  return count;
}

/// Returns whether predicate(neighbor) is true for every neighbor in a fan. It may be called twice for one neighbor.
DEVICE bool all_of_neighbors(const FanEdges& edges, Fan fan, auto predicate) {
  for (int k = fan.begin; k < fan.begin + fan.count; ++k) {
    if (!predicate(edges.next[k]) || (fan.is_open && !predicate(edges.previous[k]))) return false;
  }
  return true;
}

/// Returns the planes that are perpendicular to the triangles of vertex `v` along its boundary edges.
DEVICE Quadric compute_boundary_quadric(const QuadricVertex* vertices, const FanEdges& edges, int v, Fan fan,
                                        float tolerance) {
  const auto get_edge = [&](int neighbor) ALWAYS_INLINE {
    return 1 / tolerance * (vertices[neighbor].vertex.position - vertices[v].vertex.position);
  };
  Quadric sum{};
  for (int k = 0; k < 2 * fan.count; ++k) {
    const int next = edges.next[fan.begin + k / 2], previous = edges.previous[fan.begin + k / 2];
    const int neighbor = k % 2 == 0 ? next : previous;
    // An edge between two fixed vertices may have its other triangle in another chunk.
    if ((vertices[v].id < 0 && vertices[neighbor].id < 0) || count_edge_triangles(edges, fan, neighbor) != 1) continue;
    const Vec3f edge = get_edge(neighbor);
    sum = sum + make_plane_quadric(cross(edge, cross(get_edge(next), get_edge(previous))), dot(edge, edge), tolerance);
  }
  return sum;
}

/// Returns the initial quadric of vertex `v`: the planes of its triangles and of its boundary edges.
DEVICE Quadric compute_fan_quadric(const QuadricVertex* vertices, const FanEdges& edges, int v, Fan fan,
                                   float tolerance) {
  const Vec3f position = vertices[v].vertex.position;
  BasicQuadric<Real> planes{};
  for (int k = 0; k < fan.count; k += lane_count) {
    const Mask is_valid = get_lane_indices() < fan.count - k;
    const auto gather_edge = [&](const std::int32_t* neighbors) ALWAYS_INLINE {
      return Real(1 / tolerance) * gather_offset(vertices, load(neighbors + fan.begin + k), is_valid, position);
    };
    const Vec3<Real> normal =
        select_vector(is_valid, cross(gather_edge(edges.next), gather_edge(edges.previous)), {0.f, 0.f, 0.f});
    planes = planes + make_plane_quadric(normal, norm(normal), tolerance);
  }
  // A small isotropic term keeps the quadric of a vertex without area invertible.
  constexpr float min_weight = 1e-6f;
  const float diagonal = min_weight / square(tolerance);
  const Symmetric3<Real>& a = planes.a;
  const Quadric sum{{sum_lanes(a.xx) + diagonal, sum_lanes(a.xy), sum_lanes(a.xz), sum_lanes(a.yy) + diagonal,
                     sum_lanes(a.yz), sum_lanes(a.zz) + diagonal},
                    {0, 0, 0},
                    0,
                    sum_lanes(planes.weight) + min_weight};
  if (!fan.is_open || fan.count > max_collapsed_valence) return sum;
  return sum + compute_boundary_quadric(vertices, edges, v, fan, tolerance);
}

/// Tests the link condition (Dey et al. 1999): the only common neighbors of `u` and `v` are the apexes of their edge's
/// triangles, and the edge does not join two boundaries. The last triangle or tetrahedron of a component stays.
DEVICE bool preserves_topology(const FanEdges& edges, const EdgeEnd& u, const EdgeEnd& v) {
  if (u.fan.count + v.fan.count > max_collapsed_valence + 4) return false;
  int apexes[2] = {-1, -1};
  int shared_count = 0;
  for (int k = 0; k < u.fan.count; k += lane_count) {
    const std::int32_t *next = edges.next + u.fan.begin + k, *previous = edges.previous + u.fan.begin + k;
    const Mask is_shared = (load(next) == v.index || load(previous) == v.index) && get_lane_indices() < u.fan.count - k;
    for (unsigned lanes = to_bitmask(is_shared); lanes != 0; lanes &= lanes - 1) {
      apexes[1] = apexes[0];
      apexes[0] = next[find_lowest_bit(lanes)] - v.index + previous[find_lowest_bit(lanes)];
      ++shared_count;
    }
  }
  const int valence = u.fan.count + v.fan.count - 2 * shared_count;
  if (shared_count > 2 || valence < 2 * shared_count - 1 || valence > max_collapsed_valence) return false;
  if (shared_count == 2 && u.fan.is_open && v.fan.is_open) return false;
  for (int k = 0; k < u.fan.count; k += lane_count) {
    const auto has_common_neighbor = [&](const std::int32_t* neighbors) ALWAYS_INLINE {
      const Int neighbor = load(neighbors + u.fan.begin + k);
      Mask is_common = false;
      for (int i = v.fan.begin; i < v.fan.begin + v.fan.count; ++i)
        is_common = is_common || neighbor == edges.next[i] || neighbor == edges.previous[i];
      return any(is_common && neighbor != apexes[0] && neighbor != apexes[1] && get_lane_indices() < u.fan.count - k);
    };
    if (has_common_neighbor(edges.next) || (u.fan.is_open && has_common_neighbor(edges.previous))) return false;
  }
  return true;
}

/// A pack of the triangles of an edge's two ends, first those of `u`.
struct RingEdges {
  Int next, previous;
  Mask is_from_u;
  /// False for the triangles that contain the edge, and past the last triangle.
  Mask is_kept;

  DEVICE RingEdges(const FanEdges& edges, const EdgeEnd& u, const EdgeEnd& v, int first) {
    is_from_u = get_lane_indices() < u.fan.count - first;
    const auto load_both = [&](const std::int32_t* values) ALWAYS_INLINE {
      return select(is_from_u, load(values + u.fan.begin + first), load(values + v.fan.begin - u.fan.count + first));
    };
    next = load_both(edges.next);
    previous = load_both(edges.previous);
    const Int other = select(is_from_u, Int(v.index), Int(u.index));
    is_kept = next != other && previous != other && get_lane_indices() < u.fan.count + v.fan.count - first;
  }
};

/// A pack of triangles around a collapse: their edges from the merged vertex, and their area vectors before it.
struct RingTriangles {
  Vec3<Real> a, b, old_normal;
  Mask is_kept;
};

/// Returns whether the triangles keep their orientation and shape. `ring_normal` is the sum of all their old normals.
DEVICE bool keeps_shape(const RingTriangles& triangles, Vec3f ring_normal) {
  constexpr float min_cosine = 0.5f;
  // Twice the area over the sum of the squared sides, which is 0.29 for an equilateral triangle.
  constexpr float min_shape = 0.01f;
  const auto& [a, b, old_normal, is_kept] = triangles;
  const Vec3<Real> normal = cross(a, b);
  const Real area2 = dot(normal, normal), old_area2 = dot(old_normal, old_normal), product = dot(normal, old_normal);
  const Real min_area2 = square(min_shape * (dot(a, a) + dot(b, b) + dot(a - b, a - b)));
  // The normal of a sliver is unreliable.
  const Mask was_sliver = old_area2 < 0.01f * min_area2;
  const Mask is_turned = !was_sliver && (product <= 0.f || square(product) < square(min_cosine) * area2 * old_area2);
  if (any(is_kept && (is_turned || (area2 < min_area2 && area2 < 0.5f * old_area2)))) return false;
  // Several collapses could together fold a triangle over, so one that stands nearly upright on the ring must not turn
  // further.
  const Real alignment = dot(normal, cast<Real>(ring_normal)) / sqrt(area2 + FLT_MIN);
  const Mask is_upright = is_kept && alignment < 0.25f * norm(ring_normal);
  return !any(is_upright) ||
         !any(is_upright && alignment < select(was_sliver, Real(0.f),
                                               dot(old_normal, cast<Real>(ring_normal)) / sqrt(old_area2 + FLT_MIN)));
}

/// Returns whether the remaining triangles of `u` and `v` stay valid when both move to `position`. `scale` is an
/// inverse length that keeps the products within the range of float.
DEVICE bool preserves_triangles(const QuadricVertex* vertices, const FanEdges& edges, const EdgeEnd& u,
                                const EdgeEnd& v, Vec3f position, float scale) {
  const Vec3f u_displacement = scale * (position - vertices[u.index].vertex.position);
  const Vec3f v_displacement = scale * (position - vertices[v.index].vertex.position);
  const auto gather_triangles = [&](int first) ALWAYS_INLINE {
    const RingEdges ring(edges, u, v, first);
    const Vec3<Real> a = Real(scale) * gather_offset(vertices, ring.next, ring.is_kept, position);
    const Vec3<Real> b = Real(scale) * gather_offset(vertices, ring.previous, ring.is_kept, position);
    const Vec3<Real> offset = select_vector(ring.is_from_u, cast<Real>(u_displacement), cast<Real>(v_displacement));
    return RingTriangles{a, b, select_vector(ring.is_kept, cross(a + offset, b + offset), {0.f, 0.f, 0.f}),
                         ring.is_kept};
  };
  // The packs are visited there and back, so the last one, which is often the only one, is gathered once.
  const int last = (u.fan.count + v.fan.count - 1) / lane_count * lane_count;
  RingTriangles triangles{};
  Vec3<Real> sum{0.f, 0.f, 0.f};
  for (int first = 0; first <= last; first += lane_count) {
    triangles = gather_triangles(first);
    sum = sum + triangles.old_normal;
  }
  const Vec3f ring_normal{sum_lanes(sum.x), sum_lanes(sum.y), sum_lanes(sum.z)};
  for (int first = last; keeps_shape(triangles, ring_normal); triangles = gather_triangles(first -= lane_count)) {
    if (first == 0) return true;
  }
  return false;
}

DEVICE Rgba interpolate_color(Rgba a, Rgba b, float fraction) {
  const auto weight = static_cast<unsigned>(256 * fraction);
  const auto blend = [&](unsigned x, unsigned y) ALWAYS_INLINE {
    return ((x & 0xff00ff) * (256 - weight) + (y & 0xff00ff) * weight + 0x800080) & 0xff00ff00;
  };
  return blend(a, b) >> 8 | blend(a >> 8, b >> 8);
}

/// Merges the vertex `removed` into `kept` near `fraction` of the way to it, and returns false if that is invalid. The
/// triangles are left to the caller.
DEVICE bool try_collapse(QuadricVertex* vertices, const FanEdges& edges, const EdgeEnd& kept, const EdgeEnd& removed,
                         float fraction) {
  if (!preserves_topology(edges, kept, removed)) return false;
  QuadricVertex& vertex = vertices[kept.index];
  const QuadricVertex& other = vertices[removed.index];
  const Vec3f edge = other.vertex.position - vertex.vertex.position;
  const Quadric sum =
      translate_quadric(vertex.quadric, fraction * edge) + translate_quadric(other.quadric, (fraction - 1) * edge);
  Vec3f offset = minimize_quadric(sum);
  if (!(dot(offset, offset) <= dot(edge, edge))) offset = {0, 0, 0};
  const Vec3f position = vertex.vertex.position + (fraction * edge + offset);
  if (!preserves_triangles(vertices, edges, kept, removed, position, sqrt(compute_trace(sum) / sum.weight)))
    return false;
  vertex.vertex = {position, interpolate_color(vertex.vertex.colour, other.vertex.colour, fraction)};
  vertex.quadric = translate_quadric(sum, offset);
  return true;
}

}  // namespace rayknit::RAYKNIT_TARGET
