// The distinctiveness of a depth: the height of the correlation peak at that depth.

#include "rayknit/stereo/patch_match/kernels/correlation.h"
#include "rayknit/stereo/patch_match/kernels/pixel_sources.h"

namespace rayknit::RAYKNIT_TARGET {

/// The search maximized the correlation in one source only, so the mean over several is mostly free of that bias.
inline constexpr int measured_source_count = 4;

/// Returns how much the correlation at the pixel's plane exceeds the correlations at a nearer and a farther disparity.
/// Returns zero if `source` does not observe all three windows.
DEVICE Real compute_peak_height(const MeasureDistinctiveness& kernel, const Pixels<>& pixels,
                                const Window<main_sample_count>& window, Int source, Mask active) {
  constexpr float side_offset_px = 4;
  const Plane<Real> plane = pixels.read_estimate(kernel.input).plane;
  Real peak = 0.f;
  Real side_sum = 0.f;
  Real max_side = -1.f;
  NO_UNROLL
  for (int side = -1; side <= 1; ++side) {
    const Real correlation = correlate_shifted(kernel.matcher, pixels, window, source, plane,
                                               static_cast<float>(side) * side_offset_px, active);
    active = active && abs(correlation) > 0.f;
    if (side == 0) {
      peak = correlation;
    } else {
      side_sum += correlation;
      max_side = max(max_side, correlation);
    }
  }
  // The higher side has three times the weight of the lower, since beside an edge the correlation of a textureless
  // window falls on only one side.
  return select(active, peak - 0.25f * side_sum - 0.5f * max_side, Real(0.f));
}

/// Returns the mean peak height over the selected sources, or `previous` in the lanes that are not measured.
DEVICE Real measure_distinctiveness(const MeasureDistinctiveness& kernel, const Pixels<>& pixels, Mask active,
                                    const Window<main_sample_count>& window, Real previous) {
  // The search maximized the correlation in one source, so a measurement from a single source is halved.
  constexpr float min_divisor = 2;
  constexpr float textureless_variance = 0.01f;
  active = active && window.variance >= kernel.min_variance;
  if (!any(active)) return previous;
  const Int selected_sources = select_sources(pixels, kernel.input, measured_source_count);
  Real sum = 0.f;
  Real valid_count = 0.f;
  NO_UNROLL
  for (int n = 0; n < measured_source_count; ++n) {
    const Real height = compute_peak_height(kernel, pixels, window, get_selected_source(selected_sources, n), active);
    sum += height;
    valid_count += mask_to_real(abs(height) > 0.f);
  }
  // Where the photo is clipped to white, as the sky often is, only the silhouette of the foreground correlates.
  const Mask is_clipped = sum_absolute_differences(pixels.read_color(), Int(-1)) < 12;
  const Real texture_factor = select(is_clipped, Real(0.f), window.variance / (window.variance + textureless_variance));
  return select(active, texture_factor * sum / max(valid_count, Real(min_divisor)), previous);
}

/// Returns the standard deviation of a window, plus that of the noise that remains in a reduced image.
DEVICE Real compute_contrast(const Window<main_sample_count>& window) {
  constexpr float noise_levels = 0.3f;
  return sqrt(max(window.variance, Real(0.f))) + noise_levels;
}

DEVICE void run(const MeasureDistinctiveness& kernel, const Lanes& lanes) {
  const Pixels pixels(kernel.level, lanes);
  if (!any(pixels.inside)) return;
  const Real previous = pixels.load_distinctiveness(kernel.distinctiveness);
  const Mask active = pixels.inside && previous < sufficient_distinctiveness;
  const Window<main_sample_count> window(pixels, kernel.matcher);
  pixels.store_field(kernel.output.contrast, compute_contrast(window));
  pixels.store_field(kernel.output.values,
                     any(active) ? measure_distinctiveness(kernel, pixels, active, window, previous) : previous);
}

/// The gradient of the logarithm of an image, which does not depend on the exposure.
struct Shading {
  static constexpr int sample_count = 8;
  Vec2<Real> gradient;
  /// Whether the samples are in the image, and so similar that they cannot be on different surfaces.
  Mask is_smooth;

  /// The samples are on a square around the pixel.
  DEVICE static Offset get_offset(int i) {
    constexpr int radius = 3;
    const int position = i < 4 ? i : i + 1;
    return {(position % 3 - 1) * radius, (position / 3 - 1) * radius};
  }

  /// `values` are gray values from 0 to 1.
  DEVICE Shading(const Real (&values)[sample_count], Mask is_valid) : gradient{0.f, 0.f} {
    // Keeps the noise of dark pixels from counting as shading.
    constexpr float black_level = 0.05f;
    constexpr float max_relative_range = 0.1f;
    Real min_value = values[0], max_value = values[0];
    UNROLL
    for (int i = 0; i < sample_count; ++i) {
      gradient.x += values[i] * static_cast<float>(get_offset(i).x);
      gradient.y += values[i] * static_cast<float>(get_offset(i).y);
      min_value = min(min_value, values[i]);
      max_value = max(max_value, values[i]);
    }
    const Real inverse_brightness = 1.f / (max_value + black_level);
    gradient = {inverse_brightness * gradient.x, inverse_brightness * gradient.y};
    is_smooth = is_valid && (max_value - min_value) * inverse_brightness < max_relative_range;
  }

  [[nodiscard]] DEVICE Real compute_distance(const Shading& other) const {
    return abs(gradient.x - other.gradient.x) + abs(gradient.y - other.gradient.y);
  }
};

/// Returns the shading of a source around `center`, in the reference view's frame.
DEVICE Shading sample_shading(const MeasureShading& kernel, Int slot, Vec2<Real> center, const AffineWarp<Real>& warp,
                              Mask is_valid) {
  Real x[Shading::sample_count], y[Shading::sample_count], values[Shading::sample_count];
  UNROLL
  for (int i = 0; i < Shading::sample_count; ++i) {
    const auto dx = static_cast<float>(Shading::get_offset(i).x), dy = static_cast<float>(Shading::get_offset(i).y);
    x[i] = select(is_valid, center.x + warp.x.x * dx + warp.y.x * dy, Real(0.f)) + (margin_px + texel_center);
    y[i] = select(is_valid, center.y + warp.x.y * dx + warp.y.y * dy, Real(0.f)) + (margin_px + texel_center);
  }
  sample(kernel.matcher.texture, slot, x, y, is_valid, values);
  return {values, is_valid};
}

DEVICE Shading sample_shading(const MeasureShading& kernel, const Pixels<>& pixels, Int source, Plane<Real> plane) {
  const SourceProjection projection = project_to_source(pixels.view, source, pixels.x, pixels.y, plane.q);
  const AffineWarp<Real> warp = compute_affine_warp(projection.point, plane);
  return sample_shading(kernel, lookup(pixels.view.source_slot, source), {projection.point.x, projection.point.y}, warp,
                        pixels.inside && is_warp_valid(projection, warp));
}

/// Compares the shading errors of the pixel's plane with those of an alternative, over the sources that have both.
struct ShadingComparison {
  Real plane_error = 0.f, alternative_error = 0.f;

  DEVICE void add_source(const Shading& reference, const Shading& at_plane, const Shading& alternative) {
    const Mask is_valid = reference.is_smooth && at_plane.is_smooth && alternative.is_smooth;
    plane_error += select(is_valid, reference.compute_distance(at_plane), Real(0.f));
    alternative_error += select(is_valid, reference.compute_distance(alternative), Real(0.f));
  }

  /// Returns a value from -1 to 1 that is positive if the plane is better.
  [[nodiscard]] DEVICE Real compute_advantage() const {
    // Smaller errors are those of the quantization of the gray values.
    constexpr float min_error = 0.02f;
    return (alternative_error - plane_error) / (alternative_error + plane_error + min_error);
  }
};

DEVICE void run(const MeasureShading& kernel, const Lanes& lanes) {
  const Pixels pixels(kernel.level, lanes);
  if (!any(pixels.inside)) return;
  pixels.store_field(kernel.output.contrast, compute_contrast(Window(pixels, kernel.matcher)));
  Real values[Shading::sample_count];
  UNROLL
  for (int i = 0; i < Shading::sample_count; ++i)
    values[i] = pixels.read_gray(kernel.matcher.grays, Shading::get_offset(i)) * (1.f / 255);
  const Shading reference(values, pixels.inside);
  ShadingComparison with_infinity, with_same_pixel;
  if (any(reference.is_smooth)) {
    const Plane<Real> plane = pixels.read_estimate(kernel.input).plane;
    const Int selected_sources = select_sources(pixels, kernel.input, measured_source_count);
    NO_UNROLL
    for (int n = 0; n < measured_source_count; ++n) {
      const Int source = get_selected_source(selected_sources, n);
      const Shading at_plane = sample_shading(kernel, pixels, source, plane);
      with_infinity.add_source(reference, at_plane, sample_shading(kernel, pixels, source, {1e-3f, 0.f, 0.f}));
      const Mask has_same_pixel =
          pixels.x < lookup(pixels.view.source_width, source) && pixels.y < lookup(pixels.view.source_height, source);
      with_same_pixel.add_source(reference, at_plane,
                                 sample_shading(kernel, lookup(pixels.view.source_slot, source), {pixels.x, pixels.y},
                                                {{1.f, 0.f}, {0.f, 1.f}}, has_same_pixel));
    }
  }
  pixels.store_field(kernel.output.values, min(with_infinity.compute_advantage(), with_same_pixel.compute_advantage()));
}

DEVICE void run(const AggregateDistinctiveness& kernel, const Lanes& lanes) {
  const Pixels pixels(kernel.level, lanes);
  if (!any(pixels.inside)) return;
  const Int color = pixels.read_color();
  const Real contrast = pixels.read_field(kernel.input.contrast);
  Real sum = 0.f;
  Real total_weight = 0.f;
  NO_UNROLL
  for (int j = -2; j <= 2; ++j) {
    UNROLL
    for (int i = -2; i <= 2; ++i) {
      const Offset offset{i * kernel.spacing, j * kernel.spacing};
      // An object's texture is no evidence for a backdrop that happens to have its color.
      const Real other_contrast = pixels.read_field(kernel.input.contrast, offset);
      const Real ratio = contrast / max(contrast, other_contrast);
      const Real weight = ratio * ratio * compute_color_affinity(color, pixels.read_color(offset));
      sum += weight * pixels.read_field(kernel.input.values, offset);
      total_weight += weight;
    }
  }
  pixels.store_field(kernel.output, sum / total_weight);
  store(kernel.distinctiveness + pixels.slot_index,
        round_to_int(distinctiveness_scale * max(sum / total_weight, Real(0.f))), pixels.inside);
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_KERNEL(mvs::MeasureShading);
RAYKNIT_KERNEL(mvs::MeasureDistinctiveness);
RAYKNIT_KERNEL(mvs::AggregateDistinctiveness);
