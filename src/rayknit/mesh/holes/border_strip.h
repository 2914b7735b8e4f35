#pragma once

// The steps that smooth a mesh's boundary and close its holes, in the order of their use. Lengths are in units of the
// mesh's typical edge length. Every step keeps edges and vertices manifold, and is independent of the thread count.

#include <functional>
#include <span>
#include <vector>

#include "rayknit/core/threads.h"
#include "rayknit/scene/mesh.h"

namespace rayknit::meshing {

inline constexpr std::int32_t no_index = -1;
/// The longest boundary edge that smoothing leaves, and the widest gap that counts as a slit.
inline constexpr float max_border_edge_length = 16;
/// Stereo leaves holes in surfaces that it cannot match, so patches this wide are plausible without evidence.
inline constexpr float default_unobserved_width = 32;

struct BorderVertex {
  std::int32_t index;
  /// The unit normal of the adjacent surface, averaged along the boundary.
  Vec3f normal;
  /// A nearby point of the surface, away from the boundary.
  Vec3f anchor;
};

/// The vertices of a boundary loop, with the surface to their left.
using BorderLoop = std::vector<BorderVertex>;

/// The triangles near the boundary of a larger mesh.
struct BorderStrip {
  Mesh mesh;
  /// For a vertex that the rest of the mesh also uses, its index there; otherwise no_index. No such vertex is on the
  /// boundary or adjacent to it.
  std::vector<std::int32_t> fixed_indices;
  /// smooth_borders() sets them, and the later steps update them.
  std::vector<BorderLoop> loops;

  [[nodiscard]] Vec3f get_position(std::int32_t vertex) const { return mesh.vertices[vertex].position; }
  [[nodiscard]] bool is_fixed(std::int32_t vertex) const { return fixed_indices[vertex] != no_index; }
  std::int32_t add_vertex(MeshVertex vertex) {
    mesh.vertices.push_back(vertex);
    fixed_indices.push_back(no_index);
    return static_cast<std::int32_t>(fixed_indices.size() - 1);
  }
};

/// A point of a proposed surface with its unit normal, and three points of the existing surface around it.
struct SurfaceProbe {
  Vec3f position, normal;
  std::array<Vec3f, 3> anchors;
};

/// `blank` is a wide region without depth that has the color of the anchors: a textureless surface, or the sky if the
/// anchors are on a fringe that stereo has added around a silhouette.
enum class ProbeResult : std::uint8_t { unobserved, surface, free_space, blank };

/// Returns what the views show at each probe.
using ProbeClassifier = std::function<std::vector<ProbeResult>(std::span<const SurfaceProbe>)>;

/// Splits the vertices at which several fans of triangles meet, and removes the pieces that then have fewer than
/// `min_triangle_count` triangles. Smooths the boundary, and removes the boundary vertices that add no shape.
void smooth_borders(const Threads& threads, BorderStrip& strip, std::size_t min_triangle_count);

/// Connects boundary edges that face each other across a slit, unless the slit is free space. That joins islands to the
/// surface around them, and turns open slits into holes.
void bridge_slits(const Threads& threads, BorderStrip& strip, const ProbeClassifier& classify);

/// Fills the holes, and the concave parts of the other loops, as far as they are not free space. A triangle wider than
/// `max_unobserved_width` is added only where the views show a surface, so that an unobserved side of a scene stays
/// open.
void fill_holes(const Threads& threads, BorderStrip& strip, const ProbeClassifier& classify,
                float max_unobserved_width = default_unobserved_width);

/// Closes all loops. The outer loop of a sheet is extruded backward to a planar base, behind those of `surface_points`
/// that are near it.
void close_all_loops(const Threads& threads, BorderStrip& strip, std::span<const Vec3f> surface_points);

}  // namespace rayknit::meshing
