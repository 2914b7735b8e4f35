#pragma once

// The cost of a plane in a pixel's selected source views.

#include "rayknit/stereo/patch_match/kernels/correlation.h"
#include "rayknit/stereo/patch_match/kernels/general_cost.h"
#include "rayknit/stereo/patch_match/kernels/pixel_sources.h"

namespace rayknit::RAYKNIT_TARGET {

template <class Kernel, class Pixels, int sample_count>
DEVICE Real compute_photometric_cost(const Kernel& kernel, const Pixels& pixels, const Window<sample_count>& window,
                                     Int source, const SourceProjection& projection, Plane<Real> plane) {
  Real cost = 1.f;
  if constexpr (Kernel::is_general) {
    const AffineWarp<Real> warp = compute_affine_warp(projection.point, plane);
    const Mask is_valid = is_warp_valid(projection, warp);
    if (any(is_valid)) {
      const GeneralWindow general_window(kernel.general_cost, kernel.matcher, pixels, source, projection, warp,
                                         is_valid);
      cost = select(is_valid, general_window.compute_cost(), cost);
    }
  } else {
    cost = 1.f - correlate_window(kernel.matcher, window, lookup(pixels.view.source_slot, source), projection, plane);
  }
  return min(cost, window.max_cost);
}

/// Combines the costs of the sources. The default combination is the minimum, since near a depth edge the window is
/// often unoccluded in only one source.
template <class Kernel>
class CostAccumulator {
 public:
  DEVICE CostAccumulator(const Kernel& kernel, Real max_cost)
      : kernel_(kernel), max_cost_(max_cost), min_cost_(max_cost) {}

  DEVICE void add_cost(Real cost, const SourceProjection& projection) {
    if constexpr (Kernel::is_general) {
      sorted_costs_.insert(cost, projection.inside);
    } else {
      min_cost_ = min(min_cost_, cost);
    }
  }
  [[nodiscard]] DEVICE Real get_cost() const {
    if constexpr (Kernel::is_general) {
      return sorted_costs_.combine_costs(kernel_.general_cost, max_cost_);
    } else {
      return min_cost_;
    }
  }

 private:
  const Kernel& kernel_;
  Real max_cost_;
  Real min_cost_;
  SortedCosts sorted_costs_;
};

struct MatchCost {
  /// The combined photometric cost of the sources.
  Real photometric;
  /// The cost including the terms that compare the plane with the sources' maps.
  Real total;
  /// The selected sources, with the one that has the minimum photometric cost moved to the front.
  Int ranked_sources;
};

/// The terms that compare a plane with one source's map.
struct MapCost {
  Real geometric, free_space;

  DEVICE MapCost(const SearchParameters& search, const SourceSample& source_sample) {
    // The geometric error is in units of occlusion_px.
    constexpr float unobserved_error = 0.5f;
    constexpr float max_error = 1.5f;
    const Real residual = source_sample.residual * (1 / occlusion_px);
    const Real error = min(abs(residual), Real(max_error));
    geometric = search.geometry_weight * select(source_sample.is_valid, error, Real(unobserved_error));
    free_space = search.free_space_weight * clamp(-residual - 1.f, 0.f, 1.f);
  }
};

/// Returns the cost of `plane` in the first `source_count` of `selected_sources`.
template <class Kernel, class Pixels, int sample_count>
DEVICE MatchCost compute_cost(const Kernel& kernel, const Pixels& pixels, const Window<sample_count>& window,
                              Int selected_sources, int source_count, Plane<Real> plane, Mask active) {
  const SearchParameters& search = kernel.search;
  CostAccumulator photometric_costs(kernel, window.max_cost);
  CostAccumulator total_costs(kernel, window.max_cost + search.geometry_weight);
  // A general cost has no best source.
  const bool compares_all_maps = Kernel::is_general || search.compares_all_maps || source_count == 1;
  Real free_space_cost = 0.f;
  Int ranked_sources = selected_sources;
  NO_UNROLL
  for (int n = 0; n < source_count; ++n) {
    const Int source = get_selected_source(selected_sources, n);
    if (!any(active && source != no_source)) break;
    SourceProjection projection = project_to_source(pixels.view, source, pixels.x, pixels.y, plane.q);
    projection.inside = projection.inside && active;
    Real geometric_cost = 0.f;
    if (compares_all_maps) {
      const MapCost map_cost(search, sample_source(pixels.level, pixels.view, source, projection));
      geometric_cost = map_cost.geometric;
      free_space_cost += map_cost.free_space * (1.f / static_cast<float>(source_count));
    }
    const Real photometric = compute_photometric_cost(kernel, pixels, window, source, projection, plane);
    total_costs.add_cost(select(source != no_source, photometric + geometric_cost, Real(1e9f)), projection);
    if constexpr (!Kernel::is_general) {
      ranked_sources =
          select(photometric < photometric_costs.get_cost(), move_source_to_front(selected_sources, n), ranked_sources);
    }
    photometric_costs.add_cost(photometric, projection);
  }
  Real total = total_costs.get_cost() + free_space_cost;
  if (!compares_all_maps) {
    const Int source = get_selected_source(ranked_sources, 0);
    const MapCost map_cost(search, sample_source(pixels.level, pixels.view, source,
                                                 project_to_source(pixels.view, source, pixels.x, pixels.y, plane.q)));
    total += map_cost.geometric + map_cost.free_space;
  }
  return {photometric_costs.get_cost(), total, ranked_sources};
}

}  // namespace rayknit::RAYKNIT_TARGET
