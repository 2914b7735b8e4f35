#include <algorithm>

#include "rayknit/mesh/holes/loop_geometry.h"

namespace rayknit::meshing {
namespace {

/// bridge_slits() has cut the loops where distant parts of them are close, so a local search finds the others.
constexpr int ear_search_distance = 16;
/// An opening of less area is noise at the mesh's resolution, and is always closed.
constexpr float min_opening_area = 8;
/// Depth outliers and pixels at depth edges contradict up to this fraction of a correct patch.
constexpr float max_invalid_fraction = 0.2f;
/// A closed hole stays open only if it is mostly invalid, since a membrane over an unseen part may bulge into free
/// space.
constexpr float max_invalid_hole_fraction = 0.5f;
/// An invalid region of more area stays open, however large the patch around it is.
constexpr float max_invalid_area = 256;

struct LoopTriangulation {
  std::vector<Ear> ears;
  std::vector<SurfaceProbe> probes;
  /// The probes of ear i are those from probe_starts[i] to probe_starts[i + 1] - 1.
  std::vector<std::size_t> probe_starts = {0};
};

struct PatchAreas {
  float total = 0;
  /// The part that is folded, in free space, or too far from any observed surface.
  float invalid = 0;
  /// The part that is valid only in a closed hole, since elsewhere it may be the sky.
  float blank = 0;

  friend PatchAreas operator+(PatchAreas a, PatchAreas b) {
    return {a.total + b.total, a.invalid + b.invalid, a.blank + b.blank};
  }
};

LoopTriangulation triangulate_loop(const BorderStrip& strip, const BorderChords& chords, const BorderLoop& loop) {
  LoopTriangulation result{.ears = clip_ears(strip, chords, loop, ear_search_distance), .probes = {}};
  for (const Ear& ear : result.ears) {
    if (!ear.is_folded) append_probes(strip, loop[ear.previous], loop[ear.tip], loop[ear.next], result.probes);
    result.probe_starts.push_back(result.probes.size());
  }
  return result;
}

PatchAreas measure_ear(const BorderStrip& strip, const Triangle& triangle, std::span<const ProbeResult> results,
                       float max_unobserved_width) {
  const Vec3f u = strip.get_position(triangle[1]) - strip.get_position(triangle[0]);
  const Vec3f v = strip.get_position(triangle[2]) - strip.get_position(triangle[0]);
  const float area = norm(cross(u, v)) / 2;
  if (results.empty()) return {area, area};
  const bool is_wide = 2 * area > max_unobserved_width * max(max(norm(u), norm(v)), norm(u - v));
  const auto invalid_count = std::ranges::count_if(results, [&](ProbeResult result) {
    return result == ProbeResult::free_space || (is_wide && result == ProbeResult::unobserved);
  });
  const float probe_area = area / static_cast<float>(results.size());
  return {area, probe_area * static_cast<float>(invalid_count),
          probe_area * static_cast<float>(std::ranges::count(results, ProbeResult::blank))};
}

/// An ear and its descendants cover the part of the loop behind its new edge. Returns for each ear whether it is in
/// such a part that is valid as a whole.
std::vector<bool> select_ears(const BorderStrip& strip, const BorderLoop& loop, const LoopTriangulation& triangulation,
                              std::span<const ProbeResult> results, float max_unobserved_width) {
  const std::vector<Ear>& ears = triangulation.ears;
  std::vector<PatchAreas> subtree_areas(ears.size());
  std::vector<bool> is_selected(ears.size());
  for (std::size_t i = 0; i < ears.size(); ++i) {
    const Ear& ear = ears[i];
    const std::size_t start = triangulation.probe_starts[i];
    const PatchAreas own =
        measure_ear(strip, ear.get_triangle(loop), results.subspan(start, triangulation.probe_starts[i + 1] - start),
                    max_unobserved_width);
    const PatchAreas areas = subtree_areas[i] + own;
    if (ear.parent != no_index) subtree_areas[ear.parent] = subtree_areas[ear.parent] + areas;
    if (i + 3 == loop.size()) {
      is_selected[i] =
          areas.invalid <= min(max_invalid_hole_fraction * areas.total, max_invalid_area) + min_opening_area;
      continue;
    }
    // The new edge stays on the boundary. Behind a long one, the patch must be a deep pocket and not a shallow bay.
    const float length = norm(strip.get_position(loop[ear.next].index) - strip.get_position(loop[ear.previous].index));
    is_selected[i] = !ear.is_folded && own.invalid + own.blank <= max_invalid_fraction * own.total + 1 &&
                     areas.invalid + areas.blank <= min(max_invalid_fraction * areas.total, max_invalid_area) + 1 &&
                     (length <= max_border_edge_length || 2 * areas.total >= square(length));
  }
  for (std::size_t i = ears.size(); i-- > 0;) {
    if (ears[i].parent != no_index && is_selected[ears[i].parent]) is_selected[i] = true;
  }
  return is_selected;
}

/// Returns the selected ears as a patch, and removes their tips from `loop`.
Patch cut_off_ears(BorderLoop& loop, std::span<const Ear> ears, const std::vector<bool>& is_selected) {
  Patch patch;
  for (std::size_t i = 0; i < ears.size(); ++i) {
    if (!is_selected[i]) continue;
    patch.triangles.push_back(ears[i].get_triangle(loop));
    loop[ears[i].tip].index = no_index;
  }
  std::erase_if(loop, [](const BorderVertex& vertex) { return vertex.index == no_index; });
  if (loop.size() < 3) loop.clear();
  return patch;
}

}  // namespace

void fill_holes(const Threads& threads, BorderStrip& strip, const ProbeClassifier& classify,
                float max_unobserved_width) {
  const BorderChords chords(threads, strip);
  std::vector<LoopTriangulation> triangulations(strip.loops.size());
  threads.for_each(strip.loops.size(),
                   [&](std::size_t i) { triangulations[i] = triangulate_loop(strip, chords, strip.loops[i]); });
  std::vector<SurfaceProbe> probes;
  std::vector<std::size_t> probe_starts;
  for (LoopTriangulation& triangulation : triangulations) {
    probe_starts.push_back(probes.size());
    probes.append_range(std::exchange(triangulation.probes, {}));
  }
  const std::vector<ProbeResult> results = probes.empty() ? std::vector<ProbeResult>() : classify(probes);

  std::vector<Patch> patches(strip.loops.size());
  threads.for_each(patches.size(), [&](std::size_t i) {
    BorderLoop& loop = strip.loops[i];
    patches[i] = cut_off_ears(
        loop, triangulations[i].ears,
        select_ears(strip, loop, triangulations[i], std::span(results).subspan(probe_starts[i]), max_unobserved_width));
    refine_patch(strip, patches[i]);
  });
  append_patches(strip, patches);
  std::erase_if(strip.loops, [](const BorderLoop& loop) { return loop.empty(); });
}

}  // namespace rayknit::meshing
