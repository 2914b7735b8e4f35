// The kernels that turn depth maps into a surface model.

#include "rayknit/compute/elements.h"
#include "rayknit/mesh/maps/kernels/cells.h"

namespace rayknit::RAYKNIT_TARGET {
namespace {

using ortho::height_slot_count;
using ortho::no_height;

/// A slot has its height in the low bits, in 1/32 of its cell's side, with an offset that makes it positive.
constexpr int height_bits = 24, height_mask = (1 << height_bits) - 1, height_offset = 1 << (height_bits - 1);

DEVICE float get_height_step(int shift) { return static_cast<float>(1 << shift) / 32; }

DEVICE Mask has_height(Real value) { return value > no_height; }

/// Returns the upper median of the values that are heights, or no_height if there are none.
template <int count>
DEVICE Real find_median_height(const Real (&values)[count]) {
  Real valid_count = 0.f, median = no_height;
  UNROLL
  for (int i = 0; i < count; ++i) valid_count += mask_to_real(has_height(values[i]));
  UNROLL
  for (int i = 0; i < count; ++i) {
    Real rank = 0.f;
    UNROLL
    for (int j = 0; j < count; ++j) rank += mask_to_real(values[j] >= values[i]);
    median = select(2.f * rank >= valid_count, max(median, values[i]), median);
  }
  return median;
}

/// Returns the mean of the values within `tolerance` of `reference`, which is one of them.
template <int count>
DEVICE Real average_near_height(const Real (&values)[count], Real reference, float tolerance) {
  Real sum = 0.f, near_count = 0.f;
  UNROLL
  for (int i = 0; i < count; ++i) {
    const Mask is_near = abs(values[i] - reference) <= tolerance;
    sum += select(is_near, values[i] - reference, Real(0.f));
    near_count += mask_to_real(is_near);
  }
  return reference + sum / near_count;
}

/// Returns the weighted mean of the heights that are at most `max_step` above the lowest one, or no_height.
DEVICE Real average_lowest_heights(const Real (&values)[4], const Real (&weights)[4], float max_step) {
  Real lowest = -no_height, sum = 0.f, weight_sum = 0.f;
  UNROLL
  for (int i = 0; i < 4; ++i) lowest = select(has_height(values[i]), min(lowest, values[i]), lowest);
  UNROLL
  for (int i = 0; i < 4; ++i) {
    const Mask is_used = has_height(values[i]) && values[i] <= lowest + max_step;
    sum += select(is_used, weights[i] * values[i], Real(0.f));
    weight_sum += select(is_used, weights[i], Real(0.f));
  }
  return select(weight_sum > 0.f, sum / weight_sum, Real(no_height));
}

}  // namespace

DEVICE void run(const ortho::SplatDepths& kernel, const Lanes& at) {
  const auto& [projection, bounds, nominal_distance] = kernel.frame;
  const Real depth =
      load_partial(kernel.depths + std::ptrdiff_t{at.y} * projection.width + at.first, projection.width - at.first);
  const Vec3<Real> ray = cast<Real>(kernel.ray_from_pixel) * Vec3<Real>{to_real(at.x), static_cast<float>(at.y), 1.f};
  const Vec3<Real> point = cast<Real>(projection.camera_position) + depth * ray;
  const Mask is_steep = ray.z < 0.f && square(ray.z) > square(ortho::min_ray_slope) * (square(ray.x) + square(ray.y));
  const Mask is_valid = at.inside && depth > 0.f && is_steep && point.z >= kernel.min_z && point.x >= 0.f &&
                        point.y >= 0.f && point.x < static_cast<float>(bounds.get_width()) &&
                        point.y < static_cast<float>(bounds.get_height());
  const ortho::Window& window = kernel.layer.window;
  const Int x = (to_int(select(is_valid, point.x, Real(0.f))) + bounds.left) >> kernel.shift;
  const Int y = (to_int(select(is_valid, point.y, Real(0.f))) + bounds.top) >> kernel.shift;
  unsigned lanes =
      to_bitmask(is_valid && x > window.left - 1 && x < window.right && y > window.top - 1 && y < window.bottom);
  if (lanes == 0) return;
  const Real height = point.z * (1 / get_height_step(kernel.shift)) + static_cast<float>(height_offset);
  alignas(64) std::int32_t indices[lane_count], keys[lane_count];
  store(indices, (y - window.top) * window.get_width() + (x - window.left));
  store(keys, to_int(clamp(height, 1.f, static_cast<float>(height_mask))));
  for (; lanes != 0; lanes &= lanes - 1) {
    const int lane = count_bits((lanes - 1) & ~lanes);
    atomic_max(kernel.layer.values + indices[lane], keys[lane]);
  }
}

DEVICE void run(const ortho::MergeLayer& kernel, const Lanes& at) {
  const MapCells cells(kernel.window, at);
  const Int height = cells.read(kernel.layer);
  if (!any(at.inside && height > 0)) return;
  cells.write(kernel.layer, Int(0));
  const Real z = to_real(height - height_offset) * get_height_step(kernel.shift);
  const Real score = compute_view_score(kernel.frame, get_cell_center(kernel.frame, cells.x, cells.y, kernel.shift, z));
  // A float's upper bits are its logarithm. The priority has 8 steps per octave, for scores from 2^-12 to 2^4.
  const Int priority = clamp((to_bits(score) >> 20) - 8 * (127 - 12), 0, 127);
  Int key = select(height > 0, priority << height_bits | height, Int(0));
  UNROLL
  for (int i = 0; i < height_slot_count; ++i) {
    const Int slot = cells.read(kernel.slots.planes[i]);
    cells.write(kernel.slots.planes[i], max(slot, key));
    key = min(slot, key);
  }
}

DEVICE void run(const ortho::ResolveHeights& kernel, const Lanes& at) {
  const MapCells cells(kernel.heights.window, at);
  Real values[height_slot_count];
  UNROLL
  for (int i = 0; i < height_slot_count; ++i) {
    const Int height = cells.read(kernel.slots.planes[i]) & height_mask;
    values[i] = select(height > 0, to_real(height - height_offset) * get_height_step(kernel.shift), Real(no_height));
  }
  // Oblique views see the ground below a crown or an eave, and may be the majority.
  const Real median = find_median_height(values);
  Real top = no_height;
  UNROLL
  for (int i = 0; i < height_slot_count; ++i) {
    UNROLL
    for (int j = 0; j < i; ++j)
      top = select(abs(values[i] - values[j]) <= 2 * kernel.tolerance, max(top, max(values[i], values[j])), top);
  }
  const Real reference = select(top > median + 4 * kernel.tolerance, top, median);
  cells.write(kernel.heights, average_near_height(values, reference, kernel.tolerance));
}

DEVICE void run(const ortho::FilterHeights& kernel, const Lanes& at) {
  // The cells of a line or of a corner have this many neighbors on their surface.
  constexpr float min_neighbor_count = 2;
  const MapCells cells(kernel.output.window, at);
  Real values[9], near_count = 0.f;
  UNROLL
  for (int i = 0; i < 9; ++i) values[i] = gather_cell(kernel.input, cells.x + (i % 3 - 1), cells.y + i / 3 - 1);
  const Real center = values[4];
  UNROLL
  for (int i = 0; i < 9; ++i) near_count += mask_to_real(abs(values[i] - center) <= kernel.spike_tolerance);
  const Mask is_supported = has_height(center) && near_count > min_neighbor_count;
  Real reference = center;
  if (any(!is_supported)) reference = select(is_supported, center, find_median_height(values));
  cells.write(kernel.output, average_near_height(values, reference, kernel.noise_tolerance));
}

DEVICE void run(const ortho::ReduceHeights& kernel, const Lanes& at) {
  const MapCells cells(kernel.coarse.window, at);
  Real values[4];
  UNROLL
  for (int i = 0; i < 4; ++i) values[i] = gather_cell(kernel.fine, cells.x * 2 + i % 2, cells.y * 2 + i / 2);
  cells.write(kernel.coarse, average_lowest_heights(values, {1.f, 1.f, 1.f, 1.f}, kernel.max_step));
}

DEVICE void run(const ortho::FillHeights& kernel, const Lanes& at) {
  const MapCells cells(kernel.fine.window, at);
  const Real value = cells.read(kernel.fine);
  if (!any(at.inside && !has_height(value))) return;
  // These are the cell's parent, the parent's neighbors on the cell's sides, and the diagonal one.
  Real parents[4];
  UNROLL
  for (int i = 0; i < 4; ++i) {
    parents[i] = gather_cell(kernel.coarse, (cells.x >> 1) + ((cells.x & 1) * 2 - 1) * (i % 2),
                             (cells.y >> 1) + ((cells.y & 1) * 2 - 1) * (i / 2));
  }
  const Real interpolated = average_lowest_heights(parents, {9.f, 3.f, 3.f, 1.f}, kernel.max_step);
  cells.write(kernel.fine, select(has_height(value), value, interpolated));
}

DEVICE void run(const ortho::SpreadHeights& kernel, const Lanes& at) {
  const MapCells cells(kernel.output.window, at);
  Real low = cells.read(kernel.input), high = low;
  UNROLL
  for (int i = -ortho::pit_radius; i <= ortho::pit_radius; ++i) {
    const Real value = cells.read(kernel.input, i * kernel.step.x, i * kernel.step.y);
    low = min(low, value);
    high = max(high, value);
  }
  cells.write(kernel.output, kernel.is_maximum ? high : low);
}

DEVICE void run(const ortho::FillPits& kernel, const Lanes& at) {
  const MapCells cells(kernel.closed.window, at);
  const Real closed = cells.read(kernel.closed), height = cells.read(kernel.heights);
  cells.write(kernel.heights, select(closed > height + kernel.min_depth, closed, height));
}

DEVICE void run(const ortho::StoreHeights& kernel, const Lanes& at) {
  const MapCells cells(kernel.output.window, at);
  const Real steps = interpolate_field(kernel.heights, cells) * (kernel.scale / kernel.step);
  const Real rounded_steps = to_real(to_int(steps + select(steps < 0.f, Real(-0.5f), Real(0.5f))));
  cells.write(kernel.output, select(interpolate_field(kernel.coverage, cells) >= 0.5f,
                                    kernel.offset + kernel.step * rounded_steps, Real(kernel.no_data)));
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_KERNEL(ortho::SplatDepths);
RAYKNIT_KERNEL(ortho::MergeLayer);
RAYKNIT_KERNEL(ortho::ResolveHeights);
RAYKNIT_KERNEL(ortho::FilterHeights);
RAYKNIT_KERNEL(ortho::ReduceHeights);
RAYKNIT_KERNEL(ortho::FillHeights);
RAYKNIT_KERNEL(ortho::SpreadHeights);
RAYKNIT_KERNEL(ortho::FillPits);
RAYKNIT_KERNEL(ortho::StoreHeights);
