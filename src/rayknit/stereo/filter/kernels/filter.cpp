// The decision which pixels keep their depth, and their confidence.

#include "rayknit/stereo/filter/kernel_args.h"
#include "rayknit/stereo/kernels/pixels.h"

namespace rayknit::RAYKNIT_TARGET {

/// Gipuma's texture check: returns whether more than 60% of the window's samples have a weight above 0.9, that is,
/// are within one gray level of the center.
DEVICE Mask fails_texture_check(const Pixels<>& pixels, const std::uint16_t* grays, int radius) {
  Real similar_count = 0.f;
  for (int y = -radius; y <= radius; y += 2) {
    for (int x = -radius; x <= radius; x += 2)
      similar_count += mask_to_real(abs(pixels.read_gray(grays, {x, y}) - pixels.read_gray(grays, {})) < 1.05f);
  }
  return similar_count > 0.6f * static_cast<float>(square(radius + 1));
}

/// What the photos show about a pixel's depth.
struct PhotoSupport {
  /// The pixel is textured, and the sources correlate at its depth.
  Mask is_supported;
  /// The pixel is textured and no source correlates at its depth, or it is static.
  Mask is_refuted;
  /// See SupportFields::regional.
  Real correlation;
};

/// Returns the value of a block image at the pixel that is `offset` away.
DEVICE Real read_block(const FilterMaps& kernel, const Lanes& lanes, const float* image, Offset offset = {}) {
  return load_half_size(
      image + (lanes.layer * kernel.blocks.layer_size + ((lanes.y + offset.y) >> 1) * kernel.blocks.pitch),
      lanes.first + offset.x);
}

/// Returns whether a textureless region of the pixel's color begins within a window's width of it. The pixel then
/// belongs to that region, and its window correlates only because it contains the silhouette of something else.
DEVICE Mask borders_textureless_region(const FilterMaps& kernel, const Pixels<>& pixels, const Lanes& lanes) {
  // The region's colors differ by less than 6 levels, and its windows have little more than noise.
  constexpr float max_color_distance = 0.5f;
  constexpr float max_variance = 4;
  constexpr float max_correlation = 0.5f;
  // A window at this distance does not reach the silhouette.
  constexpr int radius = 8;
  // Black beside an edge is mostly a shadow on the same surface, whereas a lighter region may be the sky.
  constexpr int black_level = 24;
  const Int color = pixels.read_color();
  Mask is_bordering = false;
  UNROLL
  for (int i = 0; i < 9; ++i) {
    if (i == 4) continue;
    const int distance = i % 2 == 0 ? radius * 3 / 4 : radius;
    const Offset offset{(i % 3 - 1) * distance, (i / 3 - 1) * distance};
    const Mask is_similar = compute_color_distance(color, pixels.read_color(offset)) < max_color_distance;
    if (any(is_similar)) {
      is_bordering = is_bordering || (is_similar && read_block(kernel, lanes, kernel.variance, offset) < max_variance &&
                                      read_block(kernel, lanes, kernel.support.local, offset) < max_correlation);
    }
  }
  return is_bordering && sum_absolute_differences(color, Int(0xff000000)) > 3 * black_level;
}

DEVICE PhotoSupport read_photo_support(const FilterMaps& kernel, const Pixels<>& pixels, const Lanes& lanes,
                                       Plane<Real> plane) {
  // The best of several sources exceeds this by chance in many windows, but rarely throughout a region.
  constexpr float min_correlation = 0.4f;
  const Real local = read_block(kernel, lanes, kernel.support.local);
  const Real regional = read_block(kernel, lanes, kernel.support.regional);
  const Mask is_textured = read_block(kernel, lanes, kernel.variance) > textured_variance;
  // At a grazing angle, the footprints of two views' pixels overlap less, which lowers the correlation of a true depth.
  const Mask is_correlated = local > min_correlation && regional * sqrt(compute_steepness(plane)) > min_correlation;
  const Mask is_refuted = regional < 0.f || (is_textured && !is_correlated);
  Mask is_supported = is_correlated;
  if (any(is_supported)) is_supported = is_supported && !borders_textureless_region(kernel, pixels, lanes);
  return {is_supported, is_refuted, regional};
}

/// Returns whether the pixel's window has no texture, and is black like a backdrop or nearly saturated in blue like the
/// sky. Its distinctiveness then comes from the silhouettes that the large windows of the coarse levels contain.
DEVICE Mask has_backdrop_color(const FilterMaps& kernel, const Pixels<>& pixels, const Lanes& lanes) {
  constexpr int max_black_level = 8, min_sky_level = 230;
  const Int color = pixels.read_color();
  const Int red = color & 255, blue = shift_right(color, 16) & 255;
  const Mask is_black = sum_absolute_differences(color, Int(0xff000000)) < 3 * max_black_level;
  return (is_black || (blue > min_sky_level && blue > red)) &&
         read_block(kernel, lanes, kernel.variance) < textured_variance;
}

/// The tolerance is about 25 degrees, and wider where the baseline is so short that slopes are mostly noise.
DEVICE Mask has_same_normal(Plane<Real> plane, Plane<Real> source_plane, const PinholeIntrinsics& intrinsics) {
  constexpr float max_tilt = 0.5f;
  constexpr float slope_noise = 0.02f;
  return compute_slope_distance(plane, source_plane) <
         max_tilt * (plane.q * (1 / intrinsics.fx) + abs(plane.gx) + abs(plane.gy)) + slope_noise;
}

/// Further consistent sources do not raise the confidence.
inline constexpr float sufficient_source_count = 4;

/// The comparison of a pixel's plane with the sources' maps.
struct ViewAgreement {
  Mask is_observed = false;
  Mask is_depth_consistent = false;
  /// The numbers of sources that have the same plane, and of those that observe the point and have another.
  Real consistent_count = 0.f, inconsistent_count = 0.f;
  /// The sum over the sources of a weight that falls with the difference in depth.
  Real closeness = 0.f;
};

/// Views can copy each other's planes, so their agreement alone proves little, and its tolerances are tight. Where the
/// photos support the depth, it only has to exclude mismatches, so it tolerates the roughness of grass and foliage.
DEVICE ViewAgreement compare_with_sources(const FilterMaps& kernel, const Pixels<>& pixels, Plane<Real> plane,
                                          Mask is_supported) {
  // A source whose surface is nearer by this many tolerances does not observe the point, so it cannot contradict it.
  constexpr float occluded_tolerances = 3;
  ViewAgreement agreement;
  NO_UNROLL
  for (int source = 0; source < pixels.view.source_count; ++source) {
    const Mask active = pixels.inside && agreement.consistent_count < sufficient_source_count;
    if (!any(active)) break;
    // Only the result depends on `active`, so that this source's loads overlap with those of the previous one.
    const SourceProjection projection = project_to_source(pixels.view, source, pixels.x, pixels.y, plane.q);
    if (!any(projection.inside && active)) continue;
    SourceSample sample = sample_source(kernel.level, pixels.view, source, projection);
    sample.is_valid = sample.is_valid && active;
    const Real tolerance =
        select(is_supported, max(rough_depth_tolerance * projection.point.disparity, Real(1.f)), Real(agreement_px));
    const Mask has_same_depth = sample.is_valid && abs(sample.residual) < tolerance;
    Mask is_consistent = has_same_depth;
    if (any(!is_supported)) {
      const Plane<Real> source_plane = transform_plane(projection.point, plane.q, sample.estimate.plane);
      is_consistent = has_same_depth && (is_supported || has_same_normal(plane, source_plane, pixels.view.intrinsics));
    }
    agreement.is_observed = agreement.is_observed || sample.is_valid;
    agreement.is_depth_consistent = agreement.is_depth_consistent || has_same_depth;
    agreement.consistent_count += mask_to_real(is_consistent);
    agreement.inconsistent_count +=
        mask_to_real(sample.is_valid && !is_consistent && sample.residual < occluded_tolerances * tolerance);
    agreement.closeness +=
        select(is_consistent, approximate_reciprocal(1.f + square(sample.residual * (2 / agreement_px))), Real(0.f));
  }
  return agreement;
}

/// Returns a factor from 0 to 1 that is low where a depth is imprecise although the views agree on it: at a depth edge,
/// where windows dilate the foreground, and at a small disparity.
DEVICE Real estimate_precision(const Pixels<>& pixels, Plane<Real> plane) {
  // At this disparity, a tenth of a pixel is 1% of the depth.
  constexpr float imprecise_disparity_px = 10;
  constexpr int radius = 3;
  Real max_residual = 0.f;
  UNROLL
  for (int i = 0; i < 4; ++i) {
    const Offset offset{(i % 2 * 2 - 1) * radius, (i / 2 * 2 - 1) * radius};
    const Real q = pixels.load_previous_disparity(offset);
    max_residual = max(max_residual, select(q > 0.f, abs(q - shift_plane(plane, offset).q), Real(0.f)));
  }
  const Real roughness = min(max_residual / (occlusion_px * compute_steepness(plane)), Real(1.f));
  return (1.f - 0.75f * roughness) / (1.f + square(imprecise_disparity_px / plane.q));
}

/// Returns the product of three factors from 0 to 1: the evidence in the photos, the precision, and the agreement of
/// the sources' maps.
DEVICE Real compute_confidence(const PhotoSupport& support, Real distinctiveness, Real precision,
                               const ViewAgreement& agreement) {
  // Faint texture counts as a correlation of up to a half, and the surfaces around a pixel as a tenth.
  const Real correlation = max(select(support.is_supported, support.correlation, Real(0.f)),
                               clamp(distinctiveness * (0.5f / sufficient_distinctiveness), 0.1f, 0.5f));
  const Real observing_count =
      max(agreement.consistent_count + agreement.inconsistent_count, Real(sufficient_source_count));
  const Real confidence = sqrt(correlation) * precision * agreement.closeness / observing_count;
  // FilterMaps::min_confidence applies to the value that a PackedPlane stores.
  return select(support.is_refuted, Real(0.f), to_real(round_to_int(255.f * confidence)) * (1.f / 255));
}

DEVICE Sums<FilterMaps::sum_count> run(const FilterMaps& kernel, const Lanes& lanes) {
  const Pixels pixels(kernel.level, lanes);
  if (!any(pixels.inside)) {
    store(kernel.states + pixels.index, Int(rejected_state), lanes.inside);
    return {};
  }
  const Estimate estimate = pixels.load_previous_estimate();
  const PhotoSupport support = read_photo_support(kernel, pixels, lanes, estimate.plane);
  const ViewAgreement agreement = compare_with_sources(kernel, pixels, estimate.plane, support.is_supported);

  // One consistent source suffices unless others outvote it, since much of a scene is visible in only two views. The
  // photos' support counts as one more vote.
  const Mask is_confirmed =
      agreement.consistent_count > 1.5f ||
      (agreement.consistent_count > 0.5f && agreement.inconsistent_count < 0.5f + mask_to_real(support.is_supported));
  const Real distinctiveness = pixels.load_distinctiveness(kernel.distinctiveness);
  const Mask has_evidence =
      support.is_supported || (distinctiveness >= min_distinctiveness && !has_backdrop_color(kernel, pixels, lanes));

  const Real confidence =
      compute_confidence(support, distinctiveness, estimate_precision(pixels, estimate.plane), agreement);
  Mask is_eligible = is_confirmed && !support.is_refuted && confidence >= kernel.min_confidence;
  if (kernel.texture_radius > 0)
    is_eligible = is_eligible && !fails_texture_check(pixels, kernel.grays, kernel.texture_radius);
  const Mask is_kept = is_eligible && has_evidence;
  store(kernel.states + pixels.index,
        select(is_kept, Int(kept_state), select(is_eligible, Int(undetermined_state), Int(rejected_state))),
        lanes.inside);

  const Int packed_slopes = load_pair(kernel.level.maps + pixels.slot_index).high & 0xffffff;
  const Mask has_estimate = pixels.inside && Mask(pixels.view.source_count > 0);
  store_pair(kernel.output + pixels.slot_index,
             {select(has_estimate, to_bits(select(is_kept, estimate.plane.q, -estimate.plane.q)), Int(0)),
              select(has_estimate, packed_slopes | pack_confidence(confidence), Int(0))});
  return {{mask_to_real(agreement.is_observed), mask_to_real(agreement.is_depth_consistent),
           mask_to_real(agreement.consistent_count > 0.5f), mask_to_real(is_confirmed), mask_to_real(is_kept)}};
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_KERNEL(mvs::FilterMaps);
