// The kernels that select a view for each part of the orthophoto, and blend the views at their seams.

#include "rayknit/mesh/maps/kernels/cells.h"
#include "rayknit/mesh/texture/kernels/sampling.h"

namespace rayknit::RAYKNIT_TARGET {
namespace {

/// A point of the surface in a view.
struct ProjectedCell {
  /// The position in the depth map as fractions of its size, clamped to it.
  Real u, v;
  Real depth;
  /// The distance from the nearest border in the same unit. It is not positive if the point is outside the view.
  Real margin;
};

DEVICE ProjectedCell project_cell(const ortho::ViewFrame& frame, Vec3<Real> position) {
  const Vec3<Real> projected = frame.projection.apply(position);
  const Real inverse_depth = 1.f / projected.z;
  const Real u = (projected.x * inverse_depth + 0.5f) * (1.f / static_cast<float>(frame.projection.width));
  const Real v = (projected.y * inverse_depth + 0.5f) * (1.f / static_cast<float>(frame.projection.height));
  const Real margin = 0.5f - max(abs(u - 0.5f), abs(v - 0.5f));
  return {clamp(u, 0.f, 1.f), clamp(v, 0.f, 1.f), projected.z, select(projected.z > 0.f, margin, Real(0.f))};
}

/// Interpolates the x, y and z of a lattice that has `side` nodes from border to border of the view.
DEVICE Vec3<Real> interpolate_lattice(const Float4* lattice, int side, const ProjectedCell& point) {
  const float scale = static_cast<float>(side - 1) * (1 - 0x1p-20f);
  return interpolate_bilinear(scale * point.u, scale * point.v, side, 1, side, [&](Int index) ALWAYS_INLINE {
    const Float4Pack node = gather_float4(lattice, index);
    return Vec3<Real>{node.x, node.y, node.z};
  });
}

/// A position in a photo, with pixel centers at integers.
struct PhotoPoint {
  Real x, y;
  /// The index of the nearest pixel.
  Int index;
  /// Whether the position is within the photo, and not masked.
  Mask is_valid;
};

DEVICE PhotoPoint locate_in_photo(const ortho::DevicePhoto& photo, const ProjectedCell& point) {
  const auto& [pixels, width, height] = photo.image;
  const Vec3<Real> position = interpolate_lattice(photo.lens_lattice, ortho::lens_lattice_side, point);
  const Int index = compute_pixel_index(position.x + 0.5f, position.y + 0.5f, width, height);
  return {position.x, position.y, index,
          point.margin > 0.f && position.x > -1.f && position.x < static_cast<float>(width) && position.y > -1.f &&
              position.y < static_cast<float>(height) && is_opaque(gather(pixels, index))};
}

DEVICE Real gather_measured_depth(const ortho::ViewFrame& frame, const ortho::DeviceDepths& depths,
                                  const ProjectedCell& point) {
  const int width = frame.projection.width, height = frame.projection.height;
  return gather(depths.values, compute_pixel_index(point.u * static_cast<float>(width),
                                                   point.v * static_cast<float>(height), width, height));
}

DEVICE Real get_depth_tolerance(const ortho::DeviceDepths& depths, const ProjectedCell& point) {
  return depths.relative_tolerance * point.depth + depths.absolute_tolerance;
}

/// Returns the surface point that represents each selection cell: that of a height cell next to its center.
DEVICE Vec3<Real> get_selection_point(const ortho::ViewFrame& frame, const ortho::Field& heights,
                                      const MapCells& cells) {
  constexpr int side = 1 << ortho::selection_shift;
  const Int x = cells.x * side + side / 2;
  const int y = cells.y * side + side / 2;
  return get_cell_center(frame, x, y, heights.shift, gather_cell(heights.plane, x, y));
}

}  // namespace

DEVICE void run(const ortho::SampleColors& kernel, const Lanes& at) {
  constexpr int tap_side = 6;
  const MapCells cells(kernel.samples.window, at);
  const int ratio = 1 << (kernel.shift - kernel.heights.shift);
  const Real z = gather_cell(kernel.heights.plane, cells.x * ratio + ratio / 2, cells.y * ratio + ratio / 2);
  const Vec3<Real> center = get_cell_center(kernel.frame, cells.x, cells.y, kernel.shift, z);
  const auto& [pixels, width, height] = kernel.photo.image;
  const auto get_tap_offset = [&](int i) ALWAYS_INLINE {
    return static_cast<float>((2 * i + 1 - tap_side) * (1 << kernel.shift)) / (2 * tap_side);
  };
  Vec3<Real> color{0.f, 0.f, 0.f};
  Int gradient = 1;
  Real agreement = 0.f;
  Mask is_valid = at.inside;
  NO_UNROLL
  for (int i = 0; i < square(tap_side); ++i) {
    const Vec3<Real> offset{get_tap_offset(i % tap_side), get_tap_offset(i / tap_side), 0.f};
    const ProjectedCell tap = project_cell(kernel.frame, center + offset);
    const PhotoPoint point = locate_in_photo(kernel.photo, tap);
    is_valid = is_valid && point.is_valid;
    if (!any(is_valid)) break;
    const Real measured_depth = gather_measured_depth(kernel.frame, kernel.depths, tap);
    agreement += mask_to_real(measured_depth <= 0.f ||
                              abs(measured_depth - tap.depth) < get_depth_tolerance(kernel.depths, tap));
    const Int index = compute_pixel_index(min(point.x, static_cast<float>(width - 2)),
                                          min(point.y, static_cast<float>(height - 2)), width, height);
    const IntPair row = gather_pair(pixels, index);
    color = color + unpack_color(row.low);
    gradient +=
        sum_absolute_differences(row.low, row.high) + sum_absolute_differences(row.low, gather(pixels + width, index));
  }
  constexpr float scale = 1.f / (tap_side * tap_side);
  cells.write(kernel.agreements, scale * agreement);
  store_float4(
      kernel.samples.get_address(cells.first, cells.y),
      {scale * color.x, scale * color.y, scale * color.z, select(is_valid, scale * to_real(gradient), Real(0.f))},
      kernel.samples.window.right - cells.first);
}

DEVICE void run(const ortho::ComputeVisibility& kernel, const Lanes& at) {
  // A missing depth indicates weak texture, a highlight or an object that moved. A greater one shows that the view sees
  // through the surface, as through leaves.
  constexpr float unmeasured_visibility = 0.8f, transparent_visibility = 0.7f;
  const MapCells cells(kernel.window, at);
  const ProjectedCell point = project_cell(kernel.frame, get_selection_point(kernel.frame, kernel.heights, cells));
  const Real measured_depth = gather_measured_depth(kernel.frame, kernel.depths, point);
  const Real difference = measured_depth - point.depth, tolerance = get_depth_tolerance(kernel.depths, point);
  Real visibility = select(difference > tolerance, Real(transparent_visibility), mask_to_real(difference > -tolerance));
  visibility = select(measured_depth > 0.f && point.margin > 0.f, visibility, Real(unmeasured_visibility));
  // A negative value marks a cell that the photo cannot color.
  if (kernel.photo.image.pixels != nullptr)
    visibility = select(locate_in_photo(kernel.photo, point).is_valid || point.margin <= 0.f, visibility, Real(-1.f));
  cells.write(kernel.visibilities, visibility);
}

DEVICE void run(const ortho::SelectView& kernel, const Lanes& at) {
  constexpr int radius = ortho::visibility_radius;
  // Scores fade out over this fraction of the view, so that the blend at a seam lies within it.
  constexpr float border_width = 0.05f;
  // An occluded view is better than none.
  constexpr float min_visibility = 0.1f;
  const MapCells cells(kernel.window, at);
  const Vec3<Real> position = get_selection_point(kernel.frame, kernel.heights, cells);
  const Real margin = project_cell(kernel.frame, position).margin;
  const Mask is_valid = at.inside && margin > 0.f && cells.read(kernel.visibilities) >= 0.f;
  if (!any(is_valid)) return;
  Real sum = 0.f;
  for (int dy = -radius; dy <= radius; ++dy) {
    for (int dx = -radius; dx <= radius; ++dx) sum += cells.read(kernel.visibilities, dx, dy);
  }
  const Real visibility = max(sum * (1.f / square(2 * radius + 1)), min_visibility);
  const Real score = kernel.quality * compute_view_score(kernel.frame, position) *
                     square(raise_to_fourth_power(visibility)) * min(margin * (1 / border_width), 1.f);
  const Mask is_best = is_valid && score > cells.read(kernel.scores);
  store(kernel.scores.get_address(cells.first, cells.y), score, is_best);
  store(kernel.labels.get_address(cells.first, cells.y), Int(kernel.label), is_best);
}

DEVICE void run(const ortho::FeatherLabel& kernel, const Lanes& at) {
  constexpr int radius = ortho::feather_radius;
  const MapCells cells(kernel.window, at);
  const auto get_tent_weight = [](int offset) ALWAYS_INLINE { return radius + 1 - max(offset, -offset); };
  Int sum = 0;
  for (int dy = -radius; dy <= radius; ++dy) {
    for (int dx = -radius; dx <= radius; ++dx) {
      sum += select(cells.read(kernel.labels, dx, dy) == kernel.label, Int(get_tent_weight(dx) * get_tent_weight(dy)),
                    Int(0));
    }
  }
  cells.write(kernel.weights, to_real(sum));
}

DEVICE void run(const ortho::AccumulateColors& kernel, const Lanes& at) {
  // This restores the contrast that interpolation at an arbitrary phase loses.
  constexpr float sharpening = 0.25f;
  // Next to a wall, it decides between the views of a blend.
  constexpr float occluded_weight = 0.001f;
  const MapCells cells(kernel.window, at);
  Real weight = interpolate_field(kernel.weights, cells);
  if (!any(at.inside && weight > 0.f)) return;
  const ProjectedCell point = project_cell(
      kernel.frame, get_cell_center(kernel.frame, cells.x, cells.y, 0, interpolate_field(kernel.heights, cells)));
  const PhotoPoint pixel = locate_in_photo(kernel.photo, point);
  const Real measured_depth = gather_measured_depth(kernel.frame, kernel.depths, point);
  const Mask is_occluded =
      measured_depth > 0.f && measured_depth < point.depth - get_depth_tolerance(kernel.depths, point);
  weight = select(pixel.is_valid, select(is_occluded, occluded_weight * weight, weight), Real(0.f));
  const Vec3<Real> gain = interpolate_lattice(kernel.gain_lattice, ortho::gain_lattice_side, point);
  const Vec3<Real> color = sample_bicubic(kernel.photo.image, pixel.x, pixel.y, sharpening);
  const Real values[4] = {gain.x * color.x, gain.y * color.y, gain.z * color.z, 1.f};
  UNROLL
  for (int i = 0; i < 4; ++i)
    cells.write(kernel.sums.planes[i], cells.read(kernel.sums.planes[i]) + weight * values[i]);
}

DEVICE void run(const ortho::StoreColors& kernel, const Lanes& at) {
  const MapCells cells(kernel.output.window, at);
  const auto read_sum = [&](int i) ALWAYS_INLINE { return cells.read(kernel.sums.planes[i]); };
  const Vec3<Real> color = (1.f / max(read_sum(3), 1e-30f)) * Vec3<Real>{read_sum(0), read_sum(1), read_sum(2)};
  const Mask has_data = read_sum(3) > 0.f && interpolate_field(kernel.coverage, cells) >= 0.5f;
  cells.write(kernel.output, select(has_data, pack_color_with_alpha(color, 255.f), Int(0)));
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_KERNEL(ortho::SampleColors);
RAYKNIT_KERNEL(ortho::ComputeVisibility);
RAYKNIT_KERNEL(ortho::SelectView);
RAYKNIT_KERNEL(ortho::FeatherLabel);
RAYKNIT_KERNEL(ortho::AccumulateColors);
RAYKNIT_KERNEL(ortho::StoreColors);
