// The agreement of the sources' photos with a finished map, at full resolution.

#include "rayknit/compute/texture_grid.h"
#include "rayknit/stereo/filter/kernel_args.h"
#include "rayknit/stereo/kernels/pixels.h"

namespace rayknit::RAYKNIT_TARGET {

/// Returns the index of the first lane's block in one of the view's `image_count` images.
DEVICE int get_block_index(BlockLayout blocks, const Lanes& lanes, int image_count = 1, int image_index = 0) {
  return (lanes.layer * image_count + image_index) * blocks.layer_size + lanes.y * blocks.pitch + lanes.first;
}

/// The four pixels of each lane's block.
struct Block {
  Real x[4], y[4], q[4];
  /// The weights of the pixels inside the image are equal, and sum to 65535. The others are zero.
  Real weight[4];
  Real gray = 0.f;
  Mask inside = false;

  DEVICE Block(const WarpSources& kernel, const Lanes& lanes) {
    Real pixel_count = 0.f;
    UNROLL
    for (int i = 0; i < 4; ++i) {
      const Pixels<2> pixels(kernel.level, {lanes.first, 2 * lanes.y + i / 2, lanes.layer, lanes.x, lanes.inside},
                             i % 2);
      x[i] = pixels.x;
      y[i] = pixels.y;
      q[i] = from_bits(gather_pair(kernel.level.maps + pixels.slot_index, pixels.lane_offsets).low);
      weight[i] = mask_to_real(pixels.inside);
      gray += weight[i] * pixels.read_gray(kernel.grays, {});
      pixel_count += weight[i];
      inside = inside || pixels.inside;
    }
    const Real inverse_count = 1.f / max(pixel_count, Real(1.f));
    gray *= 257.f * inverse_count;
    UNROLL
    for (Real& pixel_weight : weight) pixel_weight *= 65535.f * inverse_count;
  }
};

/// Returns the mean of a source's gray values at the four positions, or zero if one of them is outside its image.
DEVICE Int sample_block(const WarpSources& kernel, const ReferenceView& view, const Block& block, int source,
                        const Real (&x)[4], const Real (&y)[4], Mask active) {
  Real texel_x[4], texel_y[4], values[4];
  UNROLL
  for (int i = 0; i < 4; ++i) {
    const Mask is_used = block.weight[i] > 0.f;
    active = active && (!is_used || (x[i] > -0.5f && y[i] > -0.5f && x[i] + 0.5f < view.source_width[source] &&
                                     y[i] + 0.5f < view.source_height[source]));
    texel_x[i] = select(is_used, x[i], Real(0.f)) + (margin_px + texel_center);
    texel_y[i] = select(is_used, y[i], Real(0.f)) + (margin_px + texel_center);
  }
  if (!any(active)) return 0;
  sample(kernel.texture, Int(view.source_slot[source]), texel_x, texel_y, active, values);
  Real mean = 0.f;
  UNROLL
  for (int i = 0; i < 4; ++i) mean += block.weight[i] * values[i];
  return select(active, max(to_int(mean), Int(1)), Int(0));
}

DEVICE void run(const WarpSources& kernel, const Lanes& lanes) {
  const ReferenceView& view = kernel.level.references[lanes.layer];
  // In pixels for each pixel of disparity. A source with less parallax correlates at any depth.
  constexpr float min_parallax = 0.3f;
  const Block block(kernel, lanes);
  const auto store_image = [&](int image_index, Int value) ALWAYS_INLINE {
    store(kernel.warped_images + get_block_index(kernel.blocks, lanes, warped_images_per_view, image_index), value,
          lanes.inside);
  };
  store_image(reference_image_index, select(block.inside, max(to_int(block.gray), Int(1)), Int(0)));
  NO_UNROLL
  for (int source = 0; source < view.source_count; ++source) {
    Real x[4], y[4];
    Mask has_parallax = false;
    UNROLL
    for (int i = 0; i < 4; ++i) {
      const ProjectedPoint<Real> point = project_to_source(view, source, block.x[i], block.y[i], block.q[i]).point;
      x[i] = select(point.disparity > 0.f, point.x, Real(-1.f));
      y[i] = point.y;
      if (i == 0) {
        has_parallax =
            square(point.derivative_disparity.x) + square(point.derivative_disparity.y) > square(min_parallax);
        prefetch(kernel.texture, Int(view.source_slot[source]), point.x + margin_px + 4.f * point.derivative_y.x,
                 point.y + margin_px + 4.f * point.derivative_y.y);
      }
    }
    store_image(source, sample_block(kernel, view, block, source, x, y, block.inside && has_parallax));
  }
  store_image(unwarped_image_index, sample_block(kernel, view, block, max(view.source_count - 1, 0), block.x, block.y,
                                                 block.inside && Mask(view.source_count > 0)));
}

/// Returns the index of the n-th image that a view correlates with its own: its sources, and then the unwarped one.
DEVICE int get_compared_image_index(const ReferenceView& view, int n) {
  return n < view.source_count ? n : unwarped_image_index;
}

/// Sums over the samples of a window that are valid in both images. Values are relative to the window's center, since
/// rounding errors would otherwise exceed the variance of weak texture.
struct WindowMoments {
  Real count = 0.f, a = 0.f, b = 0.f, aa = 0.f, ab = 0.f, bb = 0.f;

  DEVICE void add_sample(Real first, Real second, Mask is_valid) {
    first = select(is_valid, first, Real(0.f));
    second = select(is_valid, second, Real(0.f));
    count += mask_to_real(is_valid);
    a += first;
    b += second;
    aa += first * first;
    ab += first * second;
    bb += second * second;
  }

  /// Returns a covariance in squared gray levels.
  [[nodiscard]] DEVICE Real compute_covariance(Real product, Real first, Real second) const {
    const Real inverse_count = 1.f / max(count, Real(1.f));
    return (product - first * second * inverse_count) * inverse_count * (1.f / (257 * 257));
  }
};

DEVICE void run(const CorrelateWarpedImages& kernel, const Lanes& lanes) {
  constexpr int side = 5, sample_count = side * side, center = sample_count / 2;
  const ReferenceView& view = kernel.level.references[lanes.layer];
  // Added to both variances, so that the faint gradient of a sky does not correlate.
  constexpr float noise_variance = 1;
  const auto load_sample = [&](int image_index, int i) ALWAYS_INLINE {
    return to_real(load(kernel.warped_images +
                        get_block_index(kernel.blocks, lanes, warped_images_per_view, image_index) +
                        ((i / side - side / 2) * kernel.blocks.pitch + i % side - side / 2)));
  };
  const Real reference_center = load_sample(reference_image_index, center);
  Real reference[sample_count];
  WindowMoments own;
  UNROLL
  for (int i = 0; i < sample_count; ++i) {
    const Real value = load_sample(reference_image_index, i);
    reference[i] = value - reference_center;
    own.add_sample(reference[i], 0.f, value > 0.f);
  }
  store(kernel.variance + get_block_index(kernel.blocks, lanes),
        select(reference_center > 0.f, own.compute_covariance(own.aa, own.a, own.a), Real(0.f)));

  NO_UNROLL
  for (int n = 0; n <= view.source_count; ++n) {
    const int image_index = get_compared_image_index(view, n);
    const Real source_center = load_sample(image_index, center);
    Real correlation = 0.f;
    if (any(source_center > 0.f)) {
      WindowMoments sums;
      UNROLL
      for (int i = 0; i < sample_count; ++i) {
        const Real value = load_sample(image_index, i);
        sums.add_sample(reference[i], value - source_center, value > 0.f);
      }
      correlation = sums.compute_covariance(sums.ab, sums.a, sums.b) /
                    sqrt((sums.compute_covariance(sums.aa, sums.a, sums.a) + noise_variance) *
                         (sums.compute_covariance(sums.bb, sums.b, sums.b) + noise_variance));
      correlation = select(source_center > 0.f && sums.count > sample_count / 3.f, correlation, Real(0.f));
    }
    store(kernel.correlations + get_block_index(kernel.blocks, lanes, correlation_images_per_view, image_index),
          to_int(correlation_scale * correlation), lanes.inside);
  }
}

DEVICE void run(const AggregateCorrelations& kernel, const Lanes& lanes) {
  constexpr int side = 5, sample_count = side * side;
  constexpr int spacing = 3;
  const ReferenceView& view = kernel.level.references[lanes.layer];
  const auto get_offset = [&](int i) ALWAYS_INLINE {
    return spacing * ((i / side - side / 2) * kernel.blocks.pitch + i % side - side / 2);
  };
  const int index = get_block_index(kernel.blocks, lanes);
  Real weights[sample_count];
  Real total_weight = 1e-3f;
  UNROLL
  for (int i = 0; i < sample_count; ++i) {
    const Real variance = load(kernel.variance + index + get_offset(i));
    weights[i] = variance / (variance + textured_variance);
    total_weight += weights[i];
  }
  Real local = 0.f, regional = 0.f, own = 0.f, mean = 0.f;
  NO_UNROLL
  for (int n = 0; n <= view.source_count; ++n) {
    const std::int16_t* correlations =
        kernel.correlations +
        get_block_index(kernel.blocks, lanes, correlation_images_per_view, get_compared_image_index(view, n));
    own = to_real(load(correlations)) * (1 / correlation_scale);
    mean = 0.f;
    if (!any(abs(own) > 0.f)) continue;
    UNROLL
    for (int i = 0; i < sample_count; ++i) mean += weights[i] * to_real(load(correlations + get_offset(i)));
    mean = select(abs(own) > 0.f, mean / (correlation_scale * total_weight), Real(0.f));
    if (n == view.source_count) break;
    local = max(local, own);
    regional = max(regional, mean);
  }
  // `own` and `mean` are now those of the unwarped source. The background of a turntable, like anything else that is
  // fixed to the camera, matches clearly better without a warp than through any depth. The block's own window resolves
  // its boundary, but is noisier than the region.
  const Mask is_static = mean > 0.5f && (1.f - mean < 0.75f * (1.f - regional) || 1.f - own < 0.25f * (1.f - local));
  store(kernel.output.local + index, local);
  store(kernel.output.regional + index, select(is_static, Real(-1.f), regional));
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_KERNEL(mvs::WarpSources);
RAYKNIT_KERNEL(mvs::CorrelateWarpedImages);
RAYKNIT_KERNEL(mvs::AggregateCorrelations);
