// The kernels that exchange planes between views from one round to the next.

#include "rayknit/stereo/kernels/pixels.h"
#include "rayknit/stereo/patch_match/kernel_args.h"

namespace rayknit::RAYKNIT_TARGET {

DEVICE void run(const PackPlanes& kernel, const Lanes& lanes) {
  const Pixels pixels(kernel.level, lanes);
  if (any(pixels.inside)) pixels.store_packed_estimate(kernel.output, pixels.read_estimate(kernel.input));
}

DEVICE void run(const UnpackPlanes& kernel, const Lanes& lanes) {
  const Pixels pixels(kernel.level, lanes);
  if (any(pixels.inside)) pixels.store_estimate(kernel.output, pixels.load_previous_estimate());
}

DEVICE void run(const PropagateBetweenViews& kernel, const Lanes& lanes) {
  constexpr float min_confidence = 0.2f;
  const LevelView& level = kernel.level;
  const int layer = lanes.layer / max_source_count;
  const int source = lanes.layer % max_source_count;
  const ReferenceView& view = level.references[layer];
  if (source >= view.source_count) return;
  const Estimate source_estimate = unpack_estimate(
      load_pair(level.maps + view.source_slot[source] * level.layer_size + lanes.y * level.pitch + lanes.first),
      view.source_slope_unit[source]);
  const ProjectedPoint<Real> point = reproject(cast<Real>(view.from_source[source]), to_real(lanes.x),
                                               Real(static_cast<float>(lanes.y)), source_estimate.plane.q);
  Mask active = source_estimate.weight >= base_weight + min_confidence && point.disparity > 0.f && point.x > -0.5f &&
                point.y > -0.5f && point.x + 0.5f < static_cast<float>(view.width) &&
                point.y + 0.5f < static_cast<float>(view.height);
  if (!any(active)) return;

  const Int column = round_to_int(select(active, point.x, Real(0.f)));
  const Int row = round_to_int(select(active, point.y, Real(0.f)));
  const Int index = layer * level.layer_size + row * level.pitch + column;
  const PackedPlane* reference_maps = level.maps + level.first_slot * level.layer_size;
  prefetch(reference_maps, index + compute_prefetch_offset(point, level.pitch));
  const Real reference_q = from_bits(gather_pair(reference_maps, index).low);
  active = active && point.disparity - reference_q > occlusion_px;
  if (!any(active)) return;

  const Plane<Real> plane_at_point = transform_plane(
      project_to_source(view, source, point.x, point.y, point.disparity).point, point.disparity, source_estimate.plane);
  const Plane<Real> plane = shift_plane(plane_at_point, to_real(column) - point.x, to_real(row) - point.y);
  // The confidence is in the most significant bits, so the most confident plane remains in any order of writes.
  scatter_max(kernel.propagated_planes, index, pack_estimate({plane, source_estimate.weight}, view, active),
              active && is_plane_allowed(plane, view));
}

DEVICE void run(const AverageViews& kernel, const Lanes& lanes) {
  // A source's agreement is a Gaussian function, with this scale, of its disparity difference.
  constexpr float agreement_scale_px = 1;
  constexpr float max_difference_px = 3;
  constexpr float reference_weight_factor = 0.5f;
  // The confidence factor rises from min_confidence_factor without any agreement to 1 at sufficient_agreement.
  constexpr float sufficient_agreement = 1.5f;
  constexpr float min_confidence_factor = 0.5f;
  // Beyond this total agreement, further sources change the mean too little to justify their time.
  constexpr float max_agreement = 4;
  const Pixels pixels(kernel.level, lanes);
  if (!any(pixels.inside)) return;
  Estimate estimate = pixels.load_previous_estimate();

  const Real inverse_steepness = compute_inverse_steepness(estimate.plane);
  Real total_agreement = 0.f;
  Real total_weight = reference_weight_factor * estimate.weight;
  Real difference_sum = 0.f;
  NO_UNROLL
  for (int source = 0; source < pixels.view.source_count; ++source) {
    const Mask active = pixels.inside && total_agreement < max_agreement;
    if (!any(active)) break;
    // Only the result depends on `active`, so that this source's loads overlap with those of the previous one.
    const SourceProjection projection = project_to_source(pixels.view, source, pixels.x, pixels.y, estimate.plane.q);
    if (!any(projection.inside && active)) continue;
    const SourceSample source_sample = sample_source(kernel.level, pixels.view, source, projection);
    const Real difference =
        transform_plane(projection.point, estimate.plane.q, source_sample.estimate.plane).q - estimate.plane.q;
    const Mask is_close = active && source_sample.is_valid && abs(difference) * inverse_steepness < max_difference_px;
    const Real agreement =
        select(is_close, approximate_exp_negative(square(difference * inverse_steepness * (1 / agreement_scale_px))),
               Real(0.f));
    total_agreement += agreement;
    total_weight += agreement * source_sample.estimate.weight;
    difference_sum += select(is_close, agreement * source_sample.estimate.weight * difference, Real(0.f));
  }
  estimate.plane.q += difference_sum / total_weight;
  estimate.weight =
      base_weight + (estimate.weight - base_weight) *
                        (min_confidence_factor +
                         (1 - min_confidence_factor) * min(total_agreement * (1 / sufficient_agreement), Real(1.f)));
  pixels.store_estimate(kernel.output, estimate);
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_KERNEL(mvs::PackPlanes);
RAYKNIT_KERNEL(mvs::UnpackPlanes);
RAYKNIT_KERNEL(mvs::PropagateBetweenViews);
RAYKNIT_KERNEL(mvs::AverageViews);
