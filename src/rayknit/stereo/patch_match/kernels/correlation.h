#pragma once

// The correlation of a reference window with its image in one source view.

#include "rayknit/compute/texture_grid.h"
#include "rayknit/stereo/kernels/pixels.h"
#include "rayknit/stereo/patch_match/kernel_args.h"

namespace rayknit::RAYKNIT_TARGET {

/// The maximum offset of a window's samples along x and y.
inline constexpr float max_window_radius_px = 3;

/// The terms of a weighted zero-mean normalized cross-correlation (NCC) that depend only on the reference view.
template <int sample_count>
struct Window {
  /// The weights sum to one.
  Real weight[sample_count];
  /// The weight times the gray value's deviation from the mean.
  Real weighted_deviation[sample_count];
  Real variance;
  /// Photometric costs are truncated at this value. In weak texture a high cost may be noise, so the neighbors decide.
  /// In strong texture it refutes the plane, which must not win only because it is smooth.
  Real max_cost;

  /// A sample whose color differs from the center's is probably on another surface, so its weight is lower. The scale
  /// of that decay follows the window's contrast. The contrast is a harmonic mean, which a few such samples do not
  /// raise.
  template <int stride>
  DEVICE Window(const Pixels<stride>& pixels, const Matcher<sample_count>& matcher) {
    // The small window is used only at depth edges, where too few samples would otherwise keep their weight.
    constexpr float edge_spread_factor = 2;
    const float spread_factor = sample_count == edge_sample_count ? edge_spread_factor : 1;
    constexpr float min_spread = 1;
    constexpr float spread_per_contrast = 0.8f;
    // Where all samples differ, as in grass, the colors say nothing about surfaces and tight weights only add noise.
    constexpr float spread_growth = 0.1f;
    // This is added to each color difference in the harmonic mean.
    constexpr float noise_levels = 2;
    const Int center_color = pixels.read_color();
    Real inverse_sum = 1 / noise_levels;
    UNROLL
    for (int i = 1; i < sample_count; ++i) {
      weight[i] = to_real(sum_absolute_differences(center_color, pixels.read_color(get_window_offset(i)))) * (1.f / 3);
      inverse_sum += approximate_reciprocal(weight[i] + noise_levels);
    }
    const Real contrast = static_cast<float>(sample_count) / inverse_sum - noise_levels;
    const Real inverse_spread =
        1.f / (spread_factor * (min_spread + (spread_per_contrast + spread_growth * contrast) * contrast));

    const auto read_gray = [&](int i) { return pixels.read_gray(matcher.grays, get_window_offset(i)); };
    weight[0] = 1.f;
    weighted_deviation[0] = read_gray(0);
    Real total_weight = weight[0];
    Real weighted_sum = weighted_deviation[0];
    UNROLL
    for (int i = 1; i < sample_count; ++i) {
      const Real t = weight[i] * inverse_spread;
      // The decay is between an exponential and a Gaussian.
      weight[i] = approximate_exp_negative(t * (0.7f + 0.3f * t));
      weighted_deviation[i] = read_gray(i);
      total_weight += weight[i];
      weighted_sum += weight[i] * weighted_deviation[i];
    }
    const Real inverse_total_weight = 1.f / total_weight;
    variance = 0.f;
    UNROLL
    for (int i = 0; i < sample_count; ++i) {
      const Real deviation = weighted_deviation[i] - weighted_sum * inverse_total_weight;
      weight[i] *= inverse_total_weight;
      weighted_deviation[i] = weight[i] * deviation;
      variance += weighted_deviation[i] * deviation;
    }
    constexpr float textureless_max_cost = 0.5f, textured_max_cost = 0.9f;
    constexpr float midpoint_variance = 40;
    max_cost =
        textureless_max_cost + (textured_max_cost - textureless_max_cost) * variance / (variance + midpoint_variance);
  }
};

/// Returns whether the warped window is in the source image, and is neither collapsed nor stretched too much.
DEVICE Mask is_warp_valid(const SourceProjection& projection, const AffineWarp<Real>& warp) {
  // Ground at a grazing angle is sheared by the ratio of the baseline to the camera's height.
  constexpr float max_stretch = 10;
  constexpr float min_area = 0.1f;
  const Vec2<Real> stretch{abs(warp.x.x) + abs(warp.y.x), abs(warp.x.y) + abs(warp.y.y)};
  // No sample may lie beyond the margin.
  const auto compute_limit = [](Real border_distance) ALWAYS_INLINE {
    return min((border_distance + (margin_px - 2)) * (1 / max_window_radius_px), Real(max_stretch));
  };
  return projection.inside && warp.compute_area() > min_area &&
         stretch.x < compute_limit(projection.border_distance.x) &&
         stretch.y < compute_limit(projection.border_distance.y);
}

/// Returns the NCC between `window` and its image under `plane` in the source at `slot`, or zero if the warp is
/// invalid.
template <int sample_count>
OUT_OF_LINE_ON_CPU Real correlate_window(const Matcher<sample_count>& matcher, const Window<sample_count>& window,
                                         Int slot, const SourceProjection& projection, Plane<Real> plane) {
  const AffineWarp<Real> warp = compute_affine_warp(projection.point, plane);
  const Mask is_valid = is_warp_valid(projection, warp);
  if (!any(is_valid)) return 0.f;

  const TexelVector center{projection.point.x + (margin_px + texel_center),
                           projection.point.y + (margin_px + texel_center)};
  prefetch(matcher.texture, slot, center.x + (max_window_radius_px + 4) * warp.y.x,
           center.y + (max_window_radius_px + 4) * warp.y.y);
  const TextureGrid<sample_count, get_window_offset> grid(matcher.texture, slot, center, {warp.x.x, warp.x.y},
                                                          {warp.y.x, warp.y.y}, is_valid);
  // Values are relative to the center, since rounding errors would otherwise exceed the variance of weak texture.
  const Real center_value = grid.sample_node(0);
  Real mean = 0.f;
  Real mean_square = 0.f;
  Real covariance = 0.f;
  UNROLL
  for (int i = 1; i < sample_count; ++i) {
    const Real value = grid.sample_node(i) - center_value;
    const Real weighted_value = window.weight[i] * value;
    mean += weighted_value;
    mean_square += weighted_value * value;
    covariance += window.weighted_deviation[i] * value;
  }
  constexpr float gray_scale = 255 / grid_white;
  const float noise = matcher.noise_variance;
  const Real variance = (mean_square - mean * mean) * (gray_scale * gray_scale);
  const Real correlation =
      (gray_scale * covariance + noise) * approximate_inverse_sqrt((window.variance + noise) * (variance + noise));
  return select(is_valid, correlation, Real(0.f));
}

/// Returns correlate_window() for `plane` with `disparity_offset` added to its disparity.
template <class Pixels, int sample_count>
DEVICE Real correlate_shifted(const Matcher<sample_count>& matcher, const Pixels& pixels,
                              const Window<sample_count>& window, Int source, Plane<Real> plane, float disparity_offset,
                              Mask active) {
  plane.q += disparity_offset;
  SourceProjection projection = project_to_source(pixels.view, source, pixels.x, pixels.y, plane.q);
  projection.inside = projection.inside && active;
  return correlate_window(matcher, window, lookup(pixels.view.source_slot, source), projection, plane);
}

}  // namespace rayknit::RAYKNIT_TARGET
