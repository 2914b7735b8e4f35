// The kernels that smooth and upsample a view's planes without reading other views.

#include "rayknit/stereo/kernels/pixels.h"
#include "rayknit/stereo/patch_match/kernel_args.h"

namespace rayknit::RAYKNIT_TARGET {

template <FitWindow window>
DEVICE void run(const FitPlanes<window>& kernel, const Lanes& lanes) {
  constexpr bool is_wide = window == FitWindow::wide;
  // A neighbor that is farther than about this from the pixel's plane is on another surface.
  constexpr float same_surface_px = 0.75f;
  constexpr float damping_px2 = is_wide ? 0.5f : 3;
  // A wide fit applies half of its disparity correction to a pixel whose window has this variance. It applies all of
  // its slope correction, since a small window measures slopes poorly.
  constexpr float textureless_variance = 8;
  const Pixels pixels(kernel.level, lanes);
  if (!any(pixels.inside)) return;
  const Estimate estimate = pixels.read_estimate(kernel.input);
  const Int color = pixels.read_color();
  const auto spacing = static_cast<float>(kernel.spacing);

  const Real inverse_tolerance = compute_inverse_steepness(estimate.plane) * (1 / same_surface_px);

  PlaneFit<Real> fit;
  NO_UNROLL
  for (int j = -2; j <= 2; ++j) {
    Real w = 0.f, wx = 0.f, wxx = 0.f, wr = 0.f, wxr = 0.f;
    UNROLL
    for (int i = -2; i <= 2; ++i) {
      const Offset offset{i * kernel.spacing, j * kernel.spacing};
      const auto dx = static_cast<float>(i);
      const Real residual = pixels.read_field(kernel.input.q, offset) - shift_plane(estimate.plane, offset).q;
      Real exponent = square(residual * inverse_tolerance);
      if constexpr (is_wide) exponent += compute_color_distance(color, pixels.read_color(offset));
      const Real weight = pixels.read_field(kernel.input.weight, offset) * approximate_exp_negative(exponent);
      w += weight;
      wx += weight * dx;
      wxx += weight * (dx * dx);
      wr += weight * residual;
      wxr += weight * residual * dx;
    }
    fit.add_row(static_cast<float>(j), w, wx, wxx, wr, wxr);
  }
  const Plane<Real> correction = fit.solve_plane(damping_px2 / (spacing * spacing));
  const Real fraction =
      is_wide ? textureless_variance / (pixels.read_field(kernel.variance) + textureless_variance) : Real(1.f);
  const float slope_factor = 1 / spacing;
  const Plane<Real> plane{estimate.plane.q + fraction * correction.q, estimate.plane.gx + slope_factor * correction.gx,
                          estimate.plane.gy + slope_factor * correction.gy};
  pixels.store_estimate(kernel.output,
                        {select(is_plane_allowed(plane, pixels.view), plane, estimate.plane), estimate.weight});
}

inline constexpr float median_tolerance_px = 0.7f;

/// Returns whether any of eight spaced neighbors deviates from the pixel's plane. If none does, the median filter
/// almost never changes the pixel.
DEVICE Mask is_active(const WeightedMedianFilter& kernel, const Lanes& lanes) {
  const Pixels pixels(kernel.level, lanes);
  if (!any(pixels.inside)) return false;
  const Estimate estimate = pixels.read_estimate(kernel.input);
  pixels.store_estimate(kernel.output, estimate);
  Real max_residual = 0.f;
  UNROLL
  for (int i = 0; i < 9; ++i) {
    const int radius = i % 2 == 0 ? 2 : 3;
    const Offset offset{(i % 3 - 1) * radius, (i / 3 - 1) * radius};
    max_residual =
        max(abs(pixels.read_field(kernel.input.q, offset) - shift_plane(estimate.plane, offset).q), max_residual);
  }
  return pixels.inside && max_residual > median_tolerance_px;
}

DEVICE void run(const WeightedMedianFilter& kernel, const Lanes& lanes) {
  constexpr int radius = 3;
  constexpr float center_weight_factor = 0.25f;
  // The plane is replaced if the neighbors on one side have more than this fraction of the total weight.
  constexpr float majority_fraction = 0.5f;
  constexpr float inherited_confidence_fraction = 0.5f;
  const Pixels pixels(kernel.level, lanes);
  const PlaneFields& input = kernel.input;
  const Estimate estimate = pixels.read_estimate(input);
  const Int color = pixels.read_color();

  // The neighbors whose planes are nearer at this pixel, and those whose planes are farther, each have a total weight
  // and a key. The key is the maximum weight, with the index of its sample in the lowest six bits.
  Real total_weight = (center_weight_factor - 1) * estimate.weight;
  Real nearer_total = 0.f, farther_total = 0.f;
  Int nearer_key = 0, farther_key = 0;
  NO_UNROLL
  for (int j = -radius; j <= radius; ++j) {
    UNROLL
    for (int i = -radius; i <= radius; ++i) {
      const Estimate neighbor = pixels.read_estimate(input, {i, j});
      const Real weight = neighbor.weight * compute_color_affinity(color, pixels.read_color({i, j}));
      const Real difference = neighbor.plane.q - estimate.plane.q;
      const Real nearer_weight = select(difference > median_tolerance_px, weight, Real(0.f));
      const Real farther_weight = select(difference < -median_tolerance_px, weight, Real(0.f));
      const int sample_index = (j + radius) * 8 + i + radius;
      total_weight += weight;
      nearer_total += nearer_weight;
      farther_total += farther_weight;
      nearer_key = max(nearer_key, (to_bits(nearer_weight) & ~63) | sample_index);
      farther_key = max(farther_key, (to_bits(farther_weight) & ~63) | sample_index);
    }
  }
  const Mask is_outlier = lanes.inside && max(nearer_total, farther_total) > majority_fraction * total_weight;
  if (any(is_outlier)) {
    const Int key = select(nearer_total > farther_total, nearer_key, farther_key);
    const Int dx = (key & 7) - radius;
    const Int dy = (key >> 3 & 7) - radius;
    const Int index = pixels.lane_offsets + pixels.index + dy * kernel.level.pitch + dx;
    const Plane<Real> neighbor_plane{gather(input.q, index), gather(input.gx, index), gather(input.gy, index)};
    const Plane<Real> plane = shift_plane(neighbor_plane, -to_real(dx), -to_real(dy));
    const Real weight = base_weight + inherited_confidence_fraction * (gather(input.weight, index) - base_weight);
    pixels.scatter_estimate(kernel.output, {plane, weight}, is_outlier && is_plane_allowed(plane, pixels.view));
  }
}

DEVICE void run(const Upsample& kernel, const Lanes& lanes) {
  const Pixels pixels(kernel.level, lanes);
  if (!any(pixels.inside)) return;
  const LevelView& coarser = kernel.coarser_level;
  const PlaneFields& input = kernel.input;
  const Int color = pixels.read_color();
  const auto* coarse_colors =
      reinterpret_cast<const std::int32_t*>(coarser.colors + coarser.first_slot * coarser.layer_size);
  Estimate best{{0.f, 0.f, 0.f}, 0.f};
  Real max_score = 0.f;
  Int parent_index = 0;
  UNROLL
  for (int i = 0; i < 4; ++i) {
    // The center of coarse pixel c is at 2 c + 0.5 in this level.
    const Int column = (pixels.column - 1 + 2 * (i % 2)) >> 1;
    const int row = (lanes.y - 1 + 2 * (i / 2)) >> 1;
    const int row_index = lanes.layer * coarser.layer_size + row * coarser.pitch;
    const auto load_parent = [&](const auto* field) ALWAYS_INLINE {
      return load_half_size(field + row_index, lanes.first - 1 + 2 * (i % 2));
    };
    const Plane<Real> coarse_plane{2.f * load_parent(input.q), load_parent(input.gx), load_parent(input.gy)};
    const Real weight = load_parent(input.weight);
    const Real score = weight * compute_color_affinity(color, load_parent(coarse_colors));
    const Mask is_better = score > max_score;
    const Plane<Real> plane = shift_plane(coarse_plane, pixels.x - to_real(column * 2) - 0.5f,
                                          pixels.y - (2.f * static_cast<float>(row) + 0.5f));
    best = {select(is_better, plane, best.plane), select(is_better, weight, best.weight)};
    max_score = max(score, max_score);
    parent_index = select(is_better, column + row_index, parent_index);
  }
  pixels.store_packed_estimate(kernel.output, best);
  store(kernel.distinctiveness + pixels.slot_index,
        gather(kernel.coarser_distinctiveness + coarser.first_slot * coarser.layer_size, parent_index), pixels.inside);
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_KERNEL(mvs::FitPlanes<rayknit::mvs::FitWindow::compact>);
RAYKNIT_KERNEL(mvs::FitPlanes<rayknit::mvs::FitWindow::wide>);
RAYKNIT_KERNEL(mvs::WeightedMedianFilter);
RAYKNIT_KERNEL(mvs::Upsample);
