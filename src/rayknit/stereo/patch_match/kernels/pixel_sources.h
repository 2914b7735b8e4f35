#pragma once

// The selection of source views for a pixel.

#include "rayknit/stereo/kernels/pixels.h"
#include "rayknit/stereo/patch_match/kernel_args.h"

namespace rayknit::RAYKNIT_TARGET {

/// `selected_sources` contains up to seven source indices of four bits each, with the best source in the lowest bits.
DEVICE Int get_selected_source(Int selected_sources, int n) { return selected_sources >> 4 * n & 15; }

/// Returns the minimum disparity that the planes of nearby pixels have at this pixel.
DEVICE Real find_background_disparity(const Pixels<>& pixels, const PlaneFields& planes) {
  Real min_q = pixels.read_field(planes.q);
  UNROLL
  for (int i = 0; i < 9; ++i) {
    const int radius = i % 2 == 0 ? 3 : 4;
    const Real q = pixels.read_estimate(planes, {(i % 3 - 1) * radius, (i / 3 - 1) * radius}).plane.q;
    min_q = select(q > pixels.view.min_allowed_q, min(q, min_q), min_q);
  }
  return min_q;
}

/// Returns zero for a rotation, and more as `warp` scales or shears: a quarter for twice the size or for a shear of
/// one.
DEVICE Real compute_distortion(const AffineWarp<Real>& warp) {
  const Real squared_norm = square(warp.x.x) + square(warp.x.y) + square(warp.y.x) + square(warp.y.y);
  const Real inverse_scale = approximate_inverse_sqrt(max(warp.compute_area(), Real(1e-3f)));
  return 0.25f * (squared_norm + 2.f) * max(square(inverse_scale), inverse_scale) - 1.f;
}

/// Returns the best `source_count` sources for a pixel, by triangulation angle, by the distortion of its window, and by
/// whether their maps occlude the point. It reads no image.
DEVICE Int select_sources(const Pixels<>& pixels, const PlaneFields& planes, int source_count) {
  constexpr float sufficient_angle = 0.125f;  // 7 degrees
  constexpr float occluded_factor = 0.2f;
  constexpr float distortion_weight = 0.25f;
  // The view's sources are sorted by quality, so the loop ends once `source_count` of them exceed this score.
  constexpr float sufficient_score = 0.6f;
  // A pixel at a depth edge may belong to the background, which only a source that observes the background can show.
  constexpr float occluded_background_factor = 0.1f;

  const ReferenceView& view = pixels.view;
  const Plane<Real> plane = pixels.read_estimate(planes).plane;
  const Real q = plane.q;
  const Real background_q = find_background_disparity(pixels, planes);
  const Mask is_at_edge = q - background_q > occlusion_px;
  const Vec3<Real> ray = compute_ray(view.intrinsics, pixels.x, pixels.y);
  const Real ray_squared = dot(ray, ray);
  // A key is a score whose lowest four bits are replaced by the source index. The keys are in descending order.
  Int keys[max_selected_source_count];
  UNROLL
  for (Int& key : keys) key = no_source;
  Real missing_count = select(pixels.inside, Real(static_cast<float>(source_count)), Real(0.f));
  NO_UNROLL
  for (int source = 0; source < view.source_count; ++source) {
    if (!any(missing_count > 0.f)) break;
    const SourceProjection projection = project_to_source(view, source, pixels.x, pixels.y, q);
    // Only the result depends on the previous sources, so that their loads overlap with those of this one.
    const Mask active = projection.inside && missing_count > 0.f;
    if (!any(active)) continue;
    const Vec3<Real> source_ray = ray - q * cast<Real>(view.source_center[source]);
    const Real squared_sine =
        1.f - square(max(dot(ray, source_ray), Real(0.f))) / (ray_squared * dot(source_ray, source_ray));
    const Real relative_squared_angle = clamp(squared_sine * (1 / square(sufficient_angle)), 1e-6f, 1.f);
    const SourceSample source_sample = sample_source(pixels.level, view, source, projection);
    // A source has no valid estimate where it is masked.
    const Mask is_occluded = source_sample.residual > occlusion_px || !source_sample.is_valid;
    // The score grows with the square root of the angle.
    Real score = approximate_inverse_sqrt(approximate_inverse_sqrt(relative_squared_angle)) *
                 select(is_occluded, Real(occluded_factor), Real(1.f)) *
                 approximate_reciprocal(1.f + distortion_weight *
                                                  compute_distortion(compute_affine_warp(projection.point, plane)));
    if (any(is_at_edge)) {
      const SourceProjection background = project_to_source(view, source, pixels.x, pixels.y, background_q);
      score *= select(is_at_edge && (!background.inside ||
                                     sample_source(pixels.level, view, source, background).residual > occlusion_px),
                      Real(occluded_background_factor), Real(1.f));
    }
    missing_count -= mask_to_real(active && score > sufficient_score);
    Int key = select(active, (to_bits(score) & ~15) | source, Int(no_source));
    UNROLL
    for (Int& entry : keys) {
      const Int higher = max(entry, key);
      key = min(entry, key);
      entry = higher;
    }
  }
  Int selected_sources = 0;
  UNROLL
  for (int n = 0; n < max_selected_source_count; ++n)
    selected_sources |= (n < source_count ? keys[n] & 15 : Int(no_source)) << 4 * n;
  return selected_sources;
}

/// Returns `selected_sources` with its n-th source moved to the front.
DEVICE Int move_source_to_front(Int selected_sources, int n) {
  const int preceding_bits = (1 << 4 * n) - 1;
  return (selected_sources & ~(preceding_bits << 4 | 15)) | (selected_sources & preceding_bits) << 4 |
         get_selected_source(selected_sources, n);
}

/// Returns the index offsets from the first lane's pixel to the first pixel of each lane's block.
template <int stride>
DEVICE Int get_block_offsets(const Pixels<stride>& pixels, int row, int block_bits) {
  const int mask = (1 << block_bits) - 1;
  return pixels.lane_offsets - (pixels.column & mask) - (row & mask) * pixels.level.pitch;
}

/// Returns the selected sources of the `active` lanes, and no source in the others.
template <int stride>
DEVICE Int read_selected_sources(const SourceSelections& selections, const Pixels<stride>& pixels, int row,
                                 Mask active) {
  const std::int32_t* first = selections.values + pixels.index;
  Int sources = pixels.read_lanes(first);
  if (selections.block_bits > 0) {
    sources = select(sources == SourceSelections::shared,
                     gather(first, get_block_offsets(pixels, row, selections.block_bits)), sources);
  }
  return select(active, sources, Int(-1));
}

}  // namespace rayknit::RAYKNIT_TARGET
