#pragma once

// The planes that a sweep evaluates: those of the neighbors, and random ones.

#include "rayknit/stereo/kernels/pixels.h"
#include "rayknit/stereo/patch_match/kernel_args.h"

namespace rayknit::RAYKNIT_TARGET {

/// The candidate planes of a pixel: those of its neighbors (spatial propagation), followed by one from another view.
struct CandidateSet {
  static constexpr int size = neighbor_count + 1;
  /// The distance from the evaluated planes beyond which a candidate's priority does not grow.
  static constexpr float max_novelty_px = 6;

  /// An adjacent pixel's window mostly overlaps this pixel's, so its plane is less informative than a distant pixel's.
  DEVICE static float get_neighbor_factor(int neighbor_index) {
    constexpr float adjacent_factor = 0.25f;
    constexpr float distant_factor = 4;
    return neighbor_index < adjacent_count ? adjacent_factor : neighbor_index < 2 * adjacent_count ? 1 : distant_factor;
  }

  Plane<Real> planes[size];
  Real weights[size];
  /// A candidate's priority is its weight times its distance from the nearest plane that has been evaluated.
  Real priorities[size];
  Real inverse_total_weight;
  Real inverse_steepness;

  template <class Kernel, class Pixels>
  DEVICE CandidateSet(const Kernel& kernel, const Pixels& pixels, Plane<Real> current_plane,
                      Plane<Real> propagated_plane) {
    const Int color = pixels.read_color();
    // Neighbors are up to 40 pixels away, so their color must be nearly the same.
    constexpr float color_sensitivity = 2;
    constexpr float min_total_weight = 0.01f;
    Real total_weight = min_total_weight;
    UNROLL
    for (int i = 0; i < neighbor_count; ++i) {
      const Estimate neighbor = pixels.read_estimate(kernel.input, kernel.neighbors[i]);
      planes[i] = neighbor.plane;
      weights[i] = approximate_exp_negative(color_sensitivity *
                                            compute_color_distance(color, pixels.read_color(kernel.neighbors[i]))) *
                   neighbor.weight * get_neighbor_factor(i);
      total_weight += weights[i];
    }
    constexpr float propagated_weight = 2;
    planes[neighbor_count] = propagated_plane;
    weights[neighbor_count] = select(propagated_plane.q > 0.f, Real(propagated_weight), Real(0.f));
    inverse_steepness = compute_inverse_steepness(current_plane);
    inverse_total_weight = 1.f / total_weight;
    UNROLL
    for (int i = 0; i < size; ++i) priorities[i] = weights[i] * max_novelty_px;
  }

  /// Lowers the priorities of the candidates near `plane`. Returns the weighted mean of the distances between `plane`
  /// and the neighbors' planes, each truncated at one pixel.
  DEVICE Real mark_evaluated(Plane<Real> plane, float novelty_px) {
    Real sum = 0.f;
    UNROLL
    for (int i = 0; i < size; ++i) {
      const Real distance = inverse_steepness * compute_plane_distance(plane, planes[i]);
      priorities[i] = select(distance > novelty_px, min(weights[i] * distance, priorities[i]), Real(0.f));
      if (i < neighbor_count) sum += weights[i] * min(distance, Real(1.f));
    }
    return sum * inverse_total_weight;
  }

  [[nodiscard]] DEVICE Real get_max_priority() const {
    Real max_priority = 0.f;
    UNROLL
    for (const Real& priority : priorities) max_priority = max(priority, max_priority);
    return max_priority;
  }

  /// Returns the candidate with the maximum priority. Its q is zero if all priorities are zero.
  [[nodiscard]] DEVICE Plane<Real> get_next_candidate() const {
    Plane<Real> best{0.f, 0.f, 0.f};
    Real max_priority = 0.f;
    UNROLL
    for (int i = 0; i < size; ++i) {
      best = select(priorities[i] > max_priority, planes[i], best);
      max_priority = max(priorities[i], max_priority);
    }
    return best;
  }

  /// Returns the confidence that `plane` inherits from the most confident neighbor with a similar plane. This
  /// propagates confidence into textureless regions.
  [[nodiscard]] DEVICE Real compute_inherited_confidence(Plane<Real> plane) const {
    constexpr float inherited_fraction = 0.97f;
    Real max_confidence = 0.f;
    UNROLL
    for (int i = 0; i < neighbor_count; ++i) {
      const Real confidence = weights[i] * (1 / get_neighbor_factor(i)) - base_weight;
      max_confidence =
          max(confidence * (1.f - min(inverse_steepness * compute_plane_distance(plane, planes[i]), Real(1.f))),
              max_confidence);
    }
    return inherited_fraction * max_confidence;
  }
};

/// Returns a random state that is shared by the pixels of a square tile of side 2^tile_bits.
template <class Pixels>
DEVICE Int make_random_state(const Pixels& pixels, std::uint32_t seed, int row, int tile_bits) {
  return hash(hash(Int(pixels.view.view_index) ^ seed) ^ (pixels.column >> tile_bits | row >> tile_bits << 16));
}

DEVICE Real draw_random_disparity(const ReferenceView& view, Int& state) {
  return view.min_q + (view.max_q - view.min_q) * 0.5f * (1.f + next_random_signed(state));
}

/// Returns a plane from the distribution with the index `kind`. Small offsets and slopes are the most probable.
DEVICE Plane<Real> draw_random_plane(const ReferenceView& view, Plane<Real> best_plane, int kind, Int& tile_state,
                                     Int& state) {
  const Real u = next_random_signed(state), v = next_random_signed(state), w = next_random_signed(state);
  if (kind == 0) {
    // Relief that the coarser level could not resolve, which is either parallel to its plane or faces the camera.
    constexpr float max_offset_px = 16;
    return {best_plane.q + max_offset_px * w * w * w, select(u > 0.f, best_plane.gx, Real(0.f)),
            select(u > 0.f, best_plane.gy, Real(0.f))};
  }
  const Real r = next_random_signed(tile_state);
  if (kind == 1) {
    // Any depth: mostly in the range of the sparse points, but a surface may have none. The pixels of a tile draw
    // similar disparities, so that their samples share cache lines.
    constexpr float jitter_px = 6;
    constexpr float max_tilt_tangent = 2;
    const Real allowed_q =
        view.min_allowed_q + (view.max_allowed_q - view.min_allowed_q) * square(next_random_signed(tile_state));
    const Real q = select(r > 0.5f, allowed_q, draw_random_disparity(view, tile_state)) + jitter_px * w;
    const Real max_slope = q * (max_tilt_tangent / view.intrinsics.fx);
    return {q, max_slope * u * abs(u), max_slope * v * abs(v)};
  }
  // A surface at a grazing angle along one axis: mostly the ground, but also a ceiling or a wall.
  constexpr float max_tilt_tangent = 30;
  const Real magnitude = best_plane.q * (max_tilt_tangent / view.intrinsics.fx) * u * u;
  const Real slope = select(r > 0.f || w > 0.f, magnitude, -magnitude);
  const Real cross_slope = 0.05f * v * magnitude;
  const Mask is_wall = r < -0.75f;
  return {best_plane.q + 2.f * next_random_signed(state), select(is_wall, slope, cross_slope),
          select(is_wall, cross_slope, slope)};
}

}  // namespace rayknit::RAYKNIT_TARGET
