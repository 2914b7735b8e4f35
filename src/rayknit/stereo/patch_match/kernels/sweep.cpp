// PatchMatch (Bleyer et al. 2011) on a checkerboard (Galliani et al. 2015). Each pixel evaluates candidate planes and
// keeps the one with the minimum cost.

#include "rayknit/stereo/patch_match/kernels/candidates.h"
#include "rayknit/stereo/patch_match/kernels/matching.h"

namespace rayknit::RAYKNIT_TARGET {

/// Returns the disparity offset of the minimum of a parabola through three photometric costs, damped where the texture
/// is weak. `plane_cost` is the cost of `plane`.
template <class Kernel, class Pixels, int sample_count>
DEVICE Real compute_subpixel_offset(const Kernel& kernel, const Pixels& pixels, const Window<sample_count>& window,
                                    Plane<Real> plane, const MatchCost& plane_cost, Mask active) {
  constexpr float min_curvature = 0.005f;
  constexpr float weak_texture_variance = 0.05f;
  const float spacing = kernel.search.parabola_px;
  // The minimum over the sources nearly always comes from the same source at all three disparities.
  const int source_count = Kernel::is_general ? kernel.search.source_count : 1;
  Real slope = 0.f;
  Real curvature = -2.f * plane_cost.photometric;
  NO_UNROLL
  for (int side = -1; side <= 1; side += 2) {
    CostAccumulator costs(kernel, window.max_cost);
    const Plane<Real> shifted{plane.q + static_cast<float>(side) * spacing, plane.gx, plane.gy};
    NO_UNROLL
    for (int n = 0; n < source_count; ++n) {
      const Int source = get_selected_source(plane_cost.ranked_sources, n);
      SourceProjection projection = project_to_source(pixels.view, source, pixels.x, pixels.y, shifted.q);
      projection.inside = projection.inside && active;
      costs.add_cost(compute_photometric_cost(kernel, pixels, window, source, projection, shifted), projection);
    }
    const Real cost = costs.get_cost();
    slope += static_cast<float>(side) * cost;
    curvature += cost;
  }
  return spacing * window.variance / (window.variance + weak_texture_variance) *
         clamp(-0.5f * slope / (max(curvature, Real(0.f)) + min_curvature), -1.f, 1.f);
}

DEVICE Real compute_confidence(Real total_cost) {
  constexpr float cost_scale = 0.25f;
  return exp_negative(max(total_cost, Real(0.f)) * (1 / cost_scale));
}

struct SearchResult {
  Estimate estimate;
  Real window_variance;
};

/// Searches for a plane with a lower cost than `current_plane` in the `active` lanes.
template <SweepKind kind, class Pixels>
DEVICE SearchResult search_planes(const Sweep<kind>& kernel, const Pixels& pixels, int row, Plane<Real> current_plane,
                                  Plane<Real> propagated_plane, Int selected_sources, Mask active) {
  // A plane is scored only if it would be the best with this fraction of the best plane's photometric cost.
  constexpr float optimistic_cost_fraction = 0.25f;
  // SearchParameters::jump_weight applies fully from this relative change of depth, and half at this variance.
  constexpr float jump_fraction = 0.05f;
  constexpr float strong_texture_variance = 100;
  const SearchParameters& search = kernel.search;
  CandidateSet candidates(kernel, pixels, current_plane, propagated_plane);
  const Window<Sweep<kind>::sample_count> window(pixels, kernel.matcher);
  const Real jump_weight = search.jump_weight * window.variance / (window.variance + strong_texture_variance);
  const Real inverse_jump_px = 1.f / (jump_fraction * current_plane.q);
  Int state = make_random_state(pixels, kernel.seed, row, 0);
  Int tile_state = make_random_state(pixels, ~kernel.seed, row, 3);

  Plane<Real> best_plane = current_plane;
  MatchCost best_cost{window.max_cost, 1.f, selected_sources};
  // The energy is the total matching cost plus the prior cost.
  Real best_energy = 1e9f;
  const int first_random_trial = 1 + search.propagated_count;
  NO_UNROLL
  for (int trial = 0; trial < first_random_trial + search.random_count; ++trial) {
    Plane<Real> plane = current_plane;
    Mask is_scored = active;
    if (trial >= first_random_trial) {
      is_scored = active && (best_cost.photometric > search.refuted_cost || Mask(search.refuted_cost == 0));
      if (!any(is_scored)) break;
      plane = draw_random_plane(pixels.view, best_plane, trial - first_random_trial, tile_state, state);
    } else if (trial > 0) {
      plane = candidates.get_next_candidate();
      if (!any(active && abs(plane.q) > 0.f)) {
        trial = first_random_trial - 1;
        continue;
      }
    }
    const Real prior_cost = search.smoothness_weight * candidates.mark_evaluated(plane, search.novelty_px) -
                            search.near_bonus * clamp(0.5f * (plane.q - current_plane.q), -1.f, 1.f);
    is_scored = is_scored && prior_cost + optimistic_cost_fraction * best_cost.photometric < best_energy &&
                is_plane_allowed(plane, pixels.view);
    if (!any(is_scored)) continue;
    const int source_count = trial == 0 ? search.source_count : min(search.source_count, search.candidate_source_count);
    const MatchCost cost = compute_cost(kernel, pixels, window, selected_sources, source_count, plane, is_scored);
    if (trial == 0) selected_sources = cost.ranked_sources;
    const Real jump = clamp((current_plane.q - plane.q) * inverse_jump_px, 0.f, 1.f);
    const Real energy = cost.total + prior_cost + jump_weight * jump * cost.photometric;
    const Mask is_better = is_scored && energy < best_energy;
    best_plane = select(is_better, plane, best_plane);
    best_energy = select(is_better, energy, best_energy);
    best_cost = {select(is_better, cost.photometric, best_cost.photometric),
                 select(is_better, cost.total, best_cost.total),
                 select(is_better, cost.ranked_sources, best_cost.ranked_sources)};
  }
  if constexpr (kind != SweepKind::edge)
    best_plane.q += compute_subpixel_offset(kernel, pixels, window, best_plane, best_cost, active);
  const Real confidence = max(compute_confidence(best_cost.total), candidates.compute_inherited_confidence(best_plane));
  return {{best_plane, confidence + base_weight}, window.variance};
}

/// Returns the pixels of one parity of a checkerboard.
DEVICE Pixels<2> get_checkerboard_pixels(const LevelView& level, const Lanes& lanes, int parity) {
  return {level, lanes, (lanes.y + parity) & 1};
}

DEVICE IntPair read_propagated_plane(const Pixels<2>& pixels, const PackedPlane* propagated_planes) {
  return propagated_planes == nullptr ? IntPair{0, 0}
                                      : gather_pair(propagated_planes + pixels.index, pixels.lane_offsets);
}

/// Returns false for textureless pixels whose distinctiveness is far too low for the filter. In the sky, planes never
/// converge, so the search would take longer there than anywhere else.
DEVICE Mask can_pass_filter(const auto& pixels, const Distinctiveness* distinctiveness) {
  return distinctiveness == nullptr
             ? pixels.inside
             : pixels.inside &&
                   (pixels.load_distinctiveness(distinctiveness) > 0.5f * min_distinctiveness || pixels.is_textured());
}

template <SweepKind kind>
  requires(kind != SweepKind::edge)
DEVICE Mask is_active(const Sweep<kind>& kernel, const Lanes& lanes) {
  const Pixels<2> pixels = get_checkerboard_pixels(kernel.level, lanes, kernel.parity);
  if (!any(pixels.inside)) return false;
  const Mask active = can_pass_filter(pixels, kernel.distinctiveness);
  if (kernel.search.min_priority == 0 || !any(active)) return active;
  const Estimate estimate = pixels.read_estimate(kernel.input);
  CandidateSet candidates(kernel, pixels, estimate.plane, {0.f, 0.f, 0.f});
  candidates.mark_evaluated(estimate.plane, kernel.search.novelty_px);
  // The confidence of a plane whose cost is about SearchParameters::refuted_cost.
  constexpr float refuted_confidence = 0.1f;
  const Mask is_refuted = Mask(kernel.search.random_count > 0) && estimate.weight < base_weight + refuted_confidence;
  return active && (candidates.get_max_priority() > kernel.search.min_priority * (estimate.weight + base_weight) ||
                    read_propagated_plane(pixels, kernel.propagated_planes).low != 0 ||
                    (any(is_refuted) ? is_refuted && pixels.is_textured() : is_refuted));
}

template <SweepKind kind>
  requires(kind != SweepKind::edge)
DEVICE void run(const Sweep<kind>& kernel, const Lanes& lanes) {
  const Pixels<2> pixels = get_checkerboard_pixels(kernel.level, lanes, kernel.parity);
  const SearchResult result =
      search_planes(kernel, pixels, lanes.y, pixels.read_estimate(kernel.input).plane,
                    pixels.unpack_reference_estimate(read_propagated_plane(pixels, kernel.propagated_planes)).plane,
                    read_selected_sources(kernel.selections, pixels, lanes.y, lanes.inside), lanes.inside);
  pixels.scatter_estimate(kernel.output, result.estimate, lanes.inside);
  pixels.scatter_field(kernel.variance, result.window_variance, lanes.inside);
}

DEVICE void run(const RefinePlanes& kernel, const Lanes& lanes) {
  const Pixels pixels(kernel.level, lanes);
  if (!any(pixels.inside)) return;
  const Plane<Real> plane = pixels.read_estimate(kernel.planes).plane;
  const Window<main_sample_count> window(pixels, kernel.matcher);
  const Int selected_sources = read_selected_sources(kernel.selections, pixels, lanes.y, pixels.inside);
  const MatchCost cost = compute_cost(kernel, pixels, window, selected_sources, 1, plane, pixels.inside);
  pixels.store_field(kernel.planes.q,
                     plane.q + compute_subpixel_offset(kernel, pixels, window, plane, cost, pixels.inside));
  pixels.store_field(kernel.planes.weight, base_weight + compute_confidence(cost.total));
  pixels.store_field(kernel.variance, window.variance);
}

DEVICE Mask is_active(const EdgeSweep& kernel, const Lanes& lanes) {
  const Pixels pixels(kernel.level, lanes);
  if (!any(pixels.inside)) return false;
  const Estimate estimate = pixels.read_estimate(kernel.input);
  pixels.store_estimate(kernel.output, estimate);
  Mask is_at_edge = false;
  UNROLL
  for (int i = 0; i < adjacent_count; ++i) {
    const Estimate neighbor = pixels.read_estimate(kernel.input, kernel.neighbors[i]);
    is_at_edge = is_at_edge || (neighbor.weight > 0.f &&
                                compute_plane_distance(estimate.plane, neighbor.plane) > kernel.search.novelty_px);
  }
  return is_at_edge && can_pass_filter(pixels, kernel.distinctiveness);
}

DEVICE void run(const EdgeSweep& kernel, const Lanes& lanes) {
  const Pixels pixels(kernel.level, lanes);
  const Estimate estimate = pixels.read_estimate(kernel.input);
  const SearchResult result =
      search_planes(kernel, pixels, lanes.y, estimate.plane, {0.f, 0.f, 0.f},
                    select_sources(pixels, kernel.input, kernel.search.source_count), lanes.inside);
  pixels.scatter_estimate(kernel.output, result.estimate, lanes.inside);
}

DEVICE void run(const InitializePlanes& kernel, const Lanes& lanes) {
  const Pixels pixels(kernel.level, lanes);
  if (!any(pixels.inside)) return;
  Int state = make_random_state(pixels, kernel.seed, lanes.y, 0);
  const Estimate seeded = pixels.load_previous_estimate();
  const Real q = select(seeded.plane.q > 0.f, seeded.plane.q, draw_random_disparity(pixels.view, state));
  pixels.store_estimate(kernel.output, {{q, 0.f, 0.f}, seeded.weight});
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_KERNEL(mvs::MainSweep);
RAYKNIT_KERNEL(mvs::GeneralSweep);
RAYKNIT_KERNEL(mvs::RefinePlanes);
RAYKNIT_KERNEL(mvs::EdgeSweep);
RAYKNIT_KERNEL(mvs::InitializePlanes);
