// The texturing kernels that work in a view. Weights and color corrections are images of the view, so they are
// continuous on the mesh, whatever its charts.

#include "rayknit/mesh/texture/kernels/sampling.h"

namespace rayknit::RAYKNIT_TARGET {
namespace {

using texturing::cell_size;
using texturing::cluster_size;
using texturing::ColorImage;
using texturing::FloatPlanes;

DEVICE Int load_pixels(const ColorImage& image, const Lanes& at) {
  return load(image.pixels + at.y * image.width + at.first);
}

DEVICE void store_pixels(const ColorImage& image, const Lanes& at, Int values) {
  store(image.pixels + at.y * image.width + at.first, values, at.inside);
}

DEVICE Real load_plane(const FloatPlanes& planes, int plane, const Lanes& at) {
  return load(planes.get_row(plane, at.y) + at.first);
}

/// Stores the planes of residuals, each times `weight`.
DEVICE void store_residuals(const FloatPlanes& planes, const Lanes& at, Real weight, Vec3<Real> color,
                            Vec2<Real> detail) {
  const Real values[texturing::residual_plane_count] = {color.x, color.y, color.z, 1.f, detail.x, detail.y};
  UNROLL
  for (int i = 0; i < texturing::residual_plane_count; ++i)
    store(planes.get_row(i, at.y) + at.first, weight * values[i], at.inside);
}

DEVICE Real compute_intensity(Vec3<Real> color) { return 0.25f * (color.x + 2.f * color.y + color.z); }

/// Returns the mean of a sum of weighted colors, or zero if its weight is zero.
DEVICE Vec3<Real> load_mean_color(const FloatPlanes& planes, const Lanes& at) {
  return (1.f / (load_plane(planes, 3, at) + 1e-12f)) *
         Vec3<Real>{load_plane(planes, 0, at), load_plane(planes, 1, at), load_plane(planes, 2, at)};
}

/// Returns the reliability at a position in the photo, measured from its corner.
DEVICE Real compute_point_reliability(const texturing::ComputeReliability& kernel, Real x, Real y) {
  // A missing depth indicates an object that moved or a highlight, but often only weak texture. A different depth
  // proves that the pixel shows another surface.
  constexpr float unmeasured_reliability = 0.5f;
  constexpr float contradicted_reliability = 0.1f;
  // At a silhouette, a small error of the mesh mixes the colors of two surfaces.
  constexpr float silhouette_reliability = 0.4f;
  constexpr float silhouette_radius = 2;
  const texturing::ViewGeometry& view = kernel.view;
  const float tolerance = max(0.01f, 8 * view.depth_pixel_size);
  const Real depth_x = x * (static_cast<float>(view.depth_width) / static_cast<float>(view.projection.width));
  const Real depth_y = y * (static_cast<float>(view.depth_height) / static_cast<float>(view.projection.height));
  const auto get_depth = [&](float dx, float dy) ALWAYS_INLINE {
    return gather(view.depths, compute_pixel_index(depth_x + dx, depth_y + dy, view.depth_width, view.depth_height));
  };
  const Real depth = get_depth(0, 0);
  // On a plane, the second difference of the inverse depth is zero. A zero depth makes it infinite or NaN.
  const auto is_continuous = [&](float dx, float dy) ALWAYS_INLINE {
    return abs(depth / get_depth(dx, dy) + depth / get_depth(-dx, -dy) - 2.f) < 2 * tolerance;
  };
  const Mask is_interior = is_continuous(silhouette_radius, 0) && is_continuous(0, silhouette_radius);
  Real measured_depth = 0.f;
  if (kernel.measured_depths != nullptr) {
    measured_depth =
        gather(kernel.measured_depths, compute_pixel_index(x * kernel.measured_scale.x + kernel.measured_offset.x,
                                                           y * kernel.measured_scale.y + kernel.measured_offset.y,
                                                           view.depth_width, view.depth_height));
  }
  const Real agreement =
      select(measured_depth > 0.f && depth > 0.f,
             select(abs(measured_depth - depth) < tolerance * depth, Real(1.f), Real(contradicted_reliability)),
             Real(unmeasured_reliability));
  return select(is_interior, agreement, min(agreement, Real(silhouette_reliability)));
}

/// Inserts a view into the sorted candidates. `first` is the cluster's triangle in the first lane.
DEVICE void insert_candidate(texturing::ClusterCandidates& candidates, int first, Int view_index, Real score, Int color,
                             Real pixel_area) {
  if (!any(score > 0.f && score >= load(candidates.scores[texturing::candidate_count - 1] + first))) return;
  for (int slot = 0; slot < texturing::candidate_count; ++slot) {
    const Real slot_score = load(candidates.scores[slot] + first);
    const Mask is_better =
        score > slot_score || (score >= slot_score && view_index < load(candidates.view_indices[slot] + first));
    const auto swap_if_better = [&](auto* values, auto& value) ALWAYS_INLINE {
      const auto previous = load(values + first);
      store(values + first, select(is_better, value, previous));
      value = select(is_better, previous, value);
    };
    if (slot == 0) swap_if_better(candidates.pixel_areas, pixel_area);
    swap_if_better(candidates.scores[slot], score);
    swap_if_better(candidates.view_indices[slot], view_index);
    swap_if_better(candidates.colors[slot], color);
  }
}

}  // namespace

DEVICE void run(const texturing::GatherClusters& kernel, const Lanes& at) {
  constexpr std::ptrdiff_t index_count = 3 * cluster_size;
  store(kernel.triangles + at.y * index_count + at.first,
        load(kernel.clusters.triangles + kernel.clusters.cluster_indices[at.y] * index_count + at.first));
}

DEVICE void run(const texturing::CopyPhoto& kernel, const Lanes& at) {
  store_pixels(kernel.photo, at, load(kernel.pixels + std::ptrdiff_t{at.y} * kernel.pitch + at.first));
}

DEVICE void run(const texturing::UnpackDepths& kernel, const Lanes& at) {
  const Real disparity = from_bits(load_pair(kernel.planes + std::ptrdiff_t{at.y} * kernel.pitch + at.first).low);
  store(kernel.depths + std::ptrdiff_t{at.y} * kernel.width + at.first,
        select(disparity > 0.f, kernel.focal_baseline / disparity, Real(0.f)), at.inside);
}

DEVICE void run(const texturing::FindCellTriangles& kernel, const Lanes& at) {
  static_assert(cluster_size == 1 << 8);
  const texturing::ViewGeometry& view = kernel.view;
  const float scale_x = static_cast<float>(cell_size * view.depth_width) / static_cast<float>(view.projection.width);
  const float scale_y = static_cast<float>(cell_size * view.depth_height) / static_cast<float>(view.projection.height);
  const Int listed_index =
      gather(kernel.listed_indices,
             compute_pixel_index((to_real(at.x) + 0.5f) * scale_x, (static_cast<float>(at.y) + 0.5f) * scale_y,
                                 view.depth_width, view.depth_height));
  const Int cluster_index = gather(kernel.cluster_indices, max(listed_index, Int(0)) >> 8);
  store(kernel.cell_triangles + at.y * kernel.width + at.first,
        select(listed_index < 0, listed_index, cluster_index * cluster_size + (listed_index & 255)), at.inside);
}

DEVICE void run(const texturing::ReducePhoto& kernel, const Lanes& at) {
  const ColorImage& photo = kernel.photo;
  // The last cell of a row or column is shifted into the photo.
  const Int corner = min(at.y * cell_size, photo.height - cell_size) * photo.width +
                     min(at.x * cell_size, Int(photo.width - cell_size));
  Int red_blue = 0, green = 0, opacity = -1, squared_gradient = 0, previous_row[cell_size] = {};
  UNROLL
  for (int y = 0; y < cell_size; ++y) {
    const IntPair left = gather_pair(photo.pixels + y * photo.width, corner);
    const IntPair right = gather_pair(photo.pixels + y * photo.width + 2, corner);
    const Int row[cell_size] = {left.low, left.high, right.low, right.high};
    UNROLL
    for (int x = 0; x < cell_size; ++x) {
      red_blue += row[x] & 0xff00ff;
      green += row[x] >> 8 & 255;
      opacity &= row[x];
      if (x > 0) squared_gradient += square(sum_absolute_differences(row[x], row[x - 1]));
      if (y > 0) squared_gradient += square(sum_absolute_differences(row[x], previous_row[x]));
      previous_row[x] = row[x];
    }
  }
  const Vec3<Real> sum{to_real(red_blue & 0xffff), to_real(green), to_real(red_blue >> 16)};
  const Real gradient = sqrt(to_real(squared_gradient) * (1.f / (2 * cell_size * (cell_size - 1))));
  store_pixels(kernel.cells, at,
               pack_color_with_alpha(Real(1.f / square(cell_size)) * sum,
                                     select(is_opaque(opacity), max(gradient, 1.f), Real(0.f))));
}

DEVICE void run(const texturing::ComputeReliability& kernel, const Lanes& at) {
  Real sum = 0.f;
  NO_UNROLL
  for (int i = 0; i < 4; ++i) {
    sum += compute_point_reliability(kernel, (to_real(at.x) + (i % 2 == 0 ? 0.25f : 0.75f)) * cell_size,
                                     (static_cast<float>(at.y) + (i < 2 ? 0.25f : 0.75f)) * cell_size);
  }
  const Mask is_masked = shift_right(load_pixels(kernel.cells, at), 24) == 0;
  store(kernel.reliabilities.get_row(0, at.y) + at.first, select(is_masked, Real(0.f), 0.25f * sum), at.inside);
}

DEVICE void run(const texturing::BlurPlanes& kernel, const Lanes& at) {
  const int stride = kernel.stride;
  Real sum = 0.f;
  UNROLL
  for (int i = -1; i <= 1; ++i) {
    const int y = at.y + i * stride;
    if (y < 0 || y >= kernel.input.height) continue;
    const float* center = kernel.input.get_row(at.layer, y) + at.first;
    const Real left = select(at.x < stride, Real(0.f), load(center - stride));
    const Real right = select(at.x + stride < kernel.input.width, load(center + stride), Real(0.f));
    sum += (i == 0 ? 0.125f : 0.0625f) * (left + 2.f * load(center) + right);
  }
  store(kernel.output.get_row(at.layer, at.y) + at.first, sum, at.inside);
}

DEVICE void run(const texturing::StoreReliability& kernel, const Lanes& at) {
  // The blur must not raise a small unreliable region by much, nor a masked one at all.
  const Real reliability =
      min(load_plane(kernel.blurred_reliabilities, 0, at), 2.f * load_plane(kernel.reliabilities, 0, at));
  store_pixels(kernel.output, at, (load_pixels(kernel.cells, at) & 0xffffff) | round_to_int(255.f * reliability) << 24);
}

DEVICE void run(const texturing::MeasureTriangles& kernel, const Lanes& at) {
  // A triangle has a sample for each 4 pixels of the depth buffer. The maximum still finds a pole in front of a wall.
  constexpr float min_sample_count = 3, max_sample_count = 256;
  const texturing::ViewGeometry& view = kernel.view;
  const int cluster_index = kernel.clusters.cluster_indices[at.y], first = cluster_index * cluster_size + at.first;
  const auto get_corner = [&](int i) ALWAYS_INLINE {
    return gather_corner(kernel.clusters.vertices, kernel.clusters.triangles, first + get_lane_indices(), i);
  };
  const Vec3<Real> origin = get_corner(0), edge_1 = get_corner(1) - origin, edge_2 = get_corner(2) - origin;
  const Real area = 0.5f * norm(cross(edge_1, edge_2));
  const Vec3<Real> normal = (0.5f / area) * cross(edge_1, edge_2);
  const Real density = project_to_view(view, origin + Real(1.f / 3) * (edge_1 + edge_2), normal).density;
  const Real depth_pixel_count = density * area / (view.squared_focal_length * square(view.depth_pixel_size));
  const Real sample_count =
      select(density > 0.f, clamp(0.25f * depth_pixel_count, min_sample_count, max_sample_count), Real(0.f));

  Real weight_sum = 0.f, density_sum = 0.f, gradient_sum = 0.f;
  Vec3<Real> color_sum{0.f, 0.f, 0.f};
  Mask has_occlusion = false;
  // The samples are the R2 low-discrepancy sequence, folded into the triangle.
  float s = 0.33f, t = 0.33f;
  for (int i = 0; any(sample_count > static_cast<float>(i)); ++i) {
    const Vec3<Real> position = origin + Real(s + t > 1 ? 1 - s : s) * edge_1 + Real(s + t > 1 ? 1 - t : t) * edge_2;
    s += s < 0.2451223f ? 0.7548777f : -0.2451223f;
    t += t < 0.4301597f ? 0.5698403f : -0.4301597f;
    const ViewPoint point = project_to_view(view, position, normal);
    const Mask is_sampled = point.is_in_view && sample_count > static_cast<float>(i);
    if (!any(is_sampled)) continue;
    const Mask is_hidden = is_occluded(view, point);
    has_occlusion = has_occlusion || (is_sampled && is_hidden);
    const Int index = compute_cell_index(point, kernel.cells);
    const Int cell = gather(kernel.cells.pixels, index);
    const Real reliability = get_channel(gather(kernel.reliable_cells.pixels, index), 3) * (1.f / 255);
    const Real weight = select(is_sampled && !is_hidden, raise_to_fourth_power(reliability), Real(0.f));
    weight_sum += weight;
    density_sum += select(is_sampled, weight * point.density, Real(0.f));
    gradient_sum += weight * square(get_channel(cell, 3));
    color_sum = color_sum + weight * unpack_color(cell);
  }

  const Mask is_seen = weight_sum > 0.f;
  const Real inverse_weight = 1.f / weight_sum, pixel_area = area * density_sum * inverse_weight;
  const Real score = select(is_seen, weight_sum / sample_count * square(pixel_area), Real(0.f));
  insert_candidate(kernel.candidates[cluster_index], at.first, kernel.view_index, score,
                   pack_color_with_alpha(inverse_weight * color_sum, sqrt(inverse_weight * gradient_sum)), pixel_area);
  if (const unsigned bits = to_bitmask(is_seen && !has_occlusion); bits != 0)
    atomic_or(kernel.unoccluded_bits + (at.y * cluster_size + at.first) / 32, bits << at.first % 32);
}

DEVICE void run(const texturing::ComputeResiduals& kernel, const Lanes& at) {
  const Int triangle_index = load(kernel.triangle_indices + at.y * kernel.projection.width + at.first);
  const Mask is_covered = at.inside && triangle_index > -1;
  if (!any(is_covered)) return store_residuals(kernel.residuals, at, 0.f, {0.f, 0.f, 0.f}, {0.f, 0.f});
  const Int index = select(is_covered, triangle_index, Int(0));

  // The barycentric coordinates are proportional to the areas opposite the corners, in homogeneous offsets.
  Real x[3], y[3];
  UNROLL
  for (int i = 0; i < 3; ++i) {
    const Vec3<Real> corner = kernel.projection.apply(gather_corner(kernel.vertices, kernel.triangles, index, i));
    x[i] = corner.x - to_real(at.x) * corner.z;
    y[i] = corner.y - static_cast<float>(at.y) * corner.z;
  }
  const Vec3<Real> areas = cross(Vec3<Real>{x[0], x[1], x[2]}, Vec3<Real>{y[0], y[1], y[2]});
  const Real area = areas.x + areas.y + areas.z;
  // The triangle is that of the nearest pixel of the depth buffer, so the cell's center may be just outside it.
  const auto limit_weight = [&](Real opposite_area) ALWAYS_INLINE { return max(opposite_area / area, Real(-0.25f)); };
  Vec3<Real> weights{limit_weight(areas.x), limit_weight(areas.y), limit_weight(areas.z)};
  weights = (1.f / (weights.x + weights.y + weights.z)) * weights;
  const Float4Pack u = gather_atlas_member(&kernel.atlas_triangles->u, index);
  const Float4Pack v = gather_atlas_member(&kernel.atlas_triangles->v, index);
  const Real cell_x = dot(weights, Vec3<Real>{u.x, u.y, u.z}) * (1.f / cell_size) - 0.5f;
  const Real cell_y = (dot(weights, Vec3<Real>{v.x, v.y, v.z}) + to_real(to_bits(u.w))) * (1.f / cell_size) - 0.5f;

  const Int cell = load_pixels(kernel.reliable_cells, at);
  const Vec3<Real> color = apply_gain(kernel.gain, unpack_color(cell));
  const Vec3<Real> residual = sample_bilinear(kernel.consensus, cell_x, cell_y).color - color;
  const Mask is_front_face = area < 0.f;
  store_residuals(kernel.residuals, at, mask_to_real(is_covered && is_front_face && shift_right(cell, 24) > 0),
                  residual, {compute_intensity(residual), compute_intensity(color)});
}

DEVICE void run(const texturing::WeightResiduals& kernel, const Lanes& at) {
  // Vignetting and changes of the light stay below this color distance; other objects usually exceed it.
  constexpr float inlier_distance = 30;
  const Vec3<Real> residual = load_mean_color(kernel.blurred_residuals, at);
  const Real reliability = get_channel(load_pixels(kernel.reliable_cells, at), 3) * (1.f / 255);
  const Real weight = square(reliability / (1.f + dot(residual, residual) * (1 / square(inlier_distance))));
  const auto compute_detail_energy = [&](int plane) ALWAYS_INLINE {
    return square(load_plane(kernel.residuals, plane, at) - load_plane(kernel.blurred_residuals, plane, at) /
                                                                (load_plane(kernel.blurred_residuals, 3, at) + 1e-12f));
  };
  store_residuals(kernel.residuals, at, weight * load_plane(kernel.residuals, 3, at), residual,
                  {compute_detail_energy(4), compute_detail_energy(5)});
}

DEVICE Sums<2> run(const texturing::StoreCorrections& kernel, const Lanes& at) {
  // At this color distance from the consensus, a leveled view has a quarter of its weight.
  constexpr float outlier_distance = 25;
  // Misregistered detail is no outlier, so its energy widens that distance.
  constexpr float detail_error_factor = 4;
  const FloatPlanes& sums = kernel.smooth_residuals;
  const Real inverse_weight = 1.f / (load_plane(sums, 3, at) + 1e-12f);
  const Real detail_error = inverse_weight * load_plane(sums, 4, at);
  const Vec3<Real> offset = load_mean_color(sums, at), error = load_mean_color(kernel.residuals, at) - offset;
  const Real reliability = get_channel(load_pixels(kernel.reliable_cells, at), 3);
  const Real inlier_reliability =
      reliability / sqrt(1.f + dot(error, error) / (square(outlier_distance) + detail_error_factor * detail_error));
  store_pixels(kernel.corrections, at,
               pack_color_with_alpha(Vec3<Real>{128.f, 128.f, 128.f} + Real(texturing::correction_scale) * offset,
                                     max(inlier_reliability, min(reliability, 1.f))));

  // Detail with a lower energy is mostly noise.
  constexpr float min_detail_energy = 4;
  const Real detail_energy = inverse_weight * load_plane(sums, 5, at);
  const Real weight = select(detail_energy > min_detail_energy, load_plane(sums, 3, at), Real(0.f));
  return {{weight * min(detail_error / detail_energy, 1.f), weight}};
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_KERNEL(texturing::GatherClusters);
RAYKNIT_KERNEL(texturing::CopyPhoto);
RAYKNIT_KERNEL(texturing::UnpackDepths);
RAYKNIT_KERNEL(texturing::FindCellTriangles);
RAYKNIT_KERNEL(texturing::ReducePhoto);
RAYKNIT_KERNEL(texturing::ComputeReliability);
RAYKNIT_KERNEL(texturing::BlurPlanes);
RAYKNIT_KERNEL(texturing::StoreReliability);
RAYKNIT_KERNEL(texturing::MeasureTriangles);
RAYKNIT_KERNEL(texturing::ComputeResiduals);
RAYKNIT_KERNEL(texturing::WeightResiduals);
RAYKNIT_KERNEL(texturing::StoreCorrections);
