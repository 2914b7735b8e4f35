#pragma once

// What the steps of border_strip.h share.

#include <optional>

#include "rayknit/mesh/holes/border_strip.h"

namespace rayknit::meshing {

inline Vec3f normalize_or_zero(Vec3f vector) { return 1 / max(norm(vector), 1e-20f) * vector; }

inline std::uint64_t make_edge_key(std::int32_t from, std::int32_t to) {
  return static_cast<std::uint64_t>(from) << 32 | static_cast<std::uint32_t>(to);
}

/// The existing edges between boundary vertices, which new triangles must not duplicate.
class BorderChords {
 public:
  BorderChords(const Threads& threads, const BorderStrip& strip);
  [[nodiscard]] bool contains(std::int32_t a, std::int32_t b) const;

 private:
  std::vector<std::uint64_t> sorted_keys_;
};

/// Appends probes that sample the triangle (a, b, c) evenly. A small triangle gets one.
void append_probes(const BorderStrip& strip, const BorderVertex& a, const BorderVertex& b, const BorderVertex& c,
                   std::vector<SurfaceProbe>& probes);

/// A triangle of a loop's triangulation. Its edge from `previous` to `next` is new, and its other two edges are edges
/// of the loop or the new edges of earlier ears.
struct Ear {
  /// Indices into the loop.
  int previous, tip, next;
  /// The later ear that is adjacent to the new edge, or no_index.
  int parent = no_index;
  /// Whether it lies on the existing surface instead of continuing it.
  bool is_folded = false;

  [[nodiscard]] Triangle get_triangle(const BorderLoop& loop) const {
    return {loop[next].index, loop[tip].index, loop[previous].index};
  }
};

/// Triangulates `loop` by clipping ears, first the short ones that continue the surface. An ear is tested against the
/// `search_distance` vertices before and after it. There are fewer than loop.size() - 2 ears if each further one would
/// duplicate an edge.
std::vector<Ear> clip_ears(const BorderStrip& strip, const BorderChords& chords, const BorderLoop& loop,
                           int search_distance);

/// New triangles of a strip. An index from the strip's vertex count on refers to `vertices`.
struct Patch {
  std::vector<MeshVertex> vertices;
  std::vector<Triangle> triangles;
};

/// Subdivides the large triangles of a patch that has no vertices yet, and smooths the new vertices (Liepa 2003).
void refine_patch(const BorderStrip& strip, Patch& patch);

void append_patches(BorderStrip& strip, std::span<const Patch> patches);

}  // namespace rayknit::meshing
