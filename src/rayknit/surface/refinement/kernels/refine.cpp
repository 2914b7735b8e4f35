// Photometric refinement. A pass takes one Gauss-Newton step on the variance, among the views that see a vertex, of the
// normalized intensity at its projection. The variance needs only sums over single views, and no pairs of views.

#include "rayknit/image/kernels/color.h"
#include "rayknit/mesh/raster/kernels/triangles.h"
#include "rayknit/surface/refinement/kernel_args.h"
#include "rayknit/surface/views/kernels/view_batch.h"

namespace rayknit::RAYKNIT_TARGET {
namespace {

using surface::RefinementPass;

// Distances are in voxels.

/// The fraction of the way to its neighbors' centroid that a vertex moves within its tangent plane, in each pass.
constexpr float tangential_rate = 0.5f;
/// A photo is sampled at the level at which a voxel spans from this number of pixels to twice as many.
constexpr float min_voxel_px = 2;
/// A more oblique view shows too little of the texture.
constexpr float min_view_cosine = 0.5f;
/// A view sees a vertex if its depth map is this close to the tangent plane.
constexpr float max_support_distance = 2;
/// The variance of the normalized intensities that remains at the correct surface. Vertices with more, at highlights
/// and occlusions, get less weight.
constexpr float min_intensity_variance = 0.05f;
/// The weight of the differences between adjacent displacements. It averages the photos over about 20 vertices.
constexpr float stiffness = 100;
/// The weight of the displacements themselves.
constexpr float damping = 0.5f;
/// The step of thin-plate smoothing, which fades where the surface bends by more than `crease_height`.
constexpr float smoothing_rate = 0.5f;
constexpr float crease_height = 0.2f;

DEVICE std::ptrdiff_t get_first_item(const Lanes& lanes) {
  return std::ptrdiff_t{lanes.y} * surface::item_row_size + lanes.first;
}

DEVICE Vec3<Real> to_vector(const Float4Pack& values) { return {values.x, values.y, values.z}; }

/// Calls body(i, is_valid) for the entries i of each lane's fan, and returns one over their count, or one if there are
/// none.
DEVICE Real for_each_fan_entry(const surface::VertexFans& fans, std::ptrdiff_t first_vertex, auto body) {
  const Int begin = load(fans.starts + first_vertex), end = load(fans.starts + first_vertex + 1);
  for (Int i = begin; any(i < end); i += 1) body(select(i < end, i, Int(0)), i < end);
  return 1.f / max(to_real(end - begin), Real(1.f));
}

/// Returns the extent of the voxel at `point` along the unit vector `direction`.
DEVICE Real compute_voxel_extent(const surface::VoxelGrid& grid, Vec3<Real> point, Vec3<Real> direction) {
  // This is the square of the tangential scale, and the radial scale.
  const Real scale = grid.contraction.compute_voxel_scale(point);
  const Real squared_cosine = square(dot(point, direction)) / max(dot(point, point), Real(square(grid.voxel_size)));
  return grid.voxel_size * sqrt(scale / (1.f - squared_cosine * (1.f - 1.f / scale)));
}

/// Returns the bilinear sample, in bytes, of the level whose words start at `offset`.
DEVICE Real interpolate_intensity(const surface::IntensityPyramid& pyramid, Int offset, Int pitch, Real x, Real y) {
  const Int column = to_int(x), row = to_int(y);
  const Int word = gather(pyramid.words, offset + row * pitch + column);
  const auto interpolate_row = [&](int left) ALWAYS_INLINE {
    return get_channel(word, left) + (x - to_real(column)) * (get_channel(word, left + 1) - get_channel(word, left));
  };
  const Real top = interpolate_row(0);
  return top + (y - to_real(row)) * (interpolate_row(2) - top);
}

struct IntensitySample {
  Real value;
  /// The derivative along the pixel's motion.
  Real derivative;
  Mask is_valid;
};

/// Samples the level at which a voxel spans a few pixels, so that the vertices do not alias its detail.
DEVICE IntensitySample sample_intensity(const surface::ViewImages& images, Vec2<Real> pixel, Vec2<Real> motion,
                                        Real voxel_px, Mask is_valid) {
  const surface::IntensityPyramid& pyramid = images.pyramid;
  Real scale = 1.f;
  Int offset = 0, pitch = pyramid.pitch;
  UNROLL
  for (int level = 1; level < surface::PyramidLayout::level_count; ++level) {
    const Mask is_coarser = voxel_px > min_voxel_px * static_cast<float>(1 << level);
    scale = select(is_coarser, Real(1.f / static_cast<float>(1 << level)), scale);
    offset = select(is_coarser, Int(pyramid.level_offsets[level]), offset);
    pitch = select(is_coarser, Int(pyramid.pitch >> level), pitch);
  }
  const Real x = (pixel.x + 0.5f) * scale - 0.5f, y = (pixel.y + 0.5f) * scale - 0.5f;
  is_valid = is_valid && min(x, y) > 1.f && x + 3.f < scale * static_cast<float>(images.image.width) &&
             y + 3.f < scale * static_cast<float>(images.image.height);
  // The two samples are one pixel of the level apart.
  const Real speed = sqrt(dot(motion, motion) + 1e-12f);
  const Vec2<Real> step = scale_vector(0.5f / speed, motion);
  const Real zero = 0.f;
  const auto sample_at = [&](float sign) ALWAYS_INLINE {
    return interpolate_intensity(pyramid, select(is_valid, offset, Int(0)), pitch,
                                 select(is_valid, x + sign * step.x, zero), select(is_valid, y + sign * step.y, zero));
  };
  const Real ahead = sample_at(1), behind = sample_at(-1);
  constexpr float unit = surface::IntensityPyramid::unit;
  return {0.5f * unit * (ahead + behind - 256.f), unit * speed * scale * (ahead - behind), is_valid};
}

struct VertexFrame {
  Vec3<Real> position, normal;
  /// The unit of displacement, and the width of a voxel relative to an uncontracted one.
  Real unit, voxel_scale;
};

DEVICE void accumulate_view(const surface::DeviceView& view, const VertexFrame& vertex,
                            Real (&sums)[RefinementPass::sum_count]) {
  const meshing::MeshProjection& projection = view.projection;
  const Vec3<Real> to_camera = cast<Real>(projection.camera_position) - vertex.position;
  const Real height = dot(vertex.normal, to_camera), squared_distance = dot(to_camera, to_camera);
  Mask is_visible = height * abs(height) > square(min_view_cosine) * squared_distance;
  if (!any(is_visible)) return;
  const Vec3<Real> projected = projection.apply(vertex.position);
  const Real inverse_depth = 1.f / projected.z, zero = 0.f;
  const Vec2<Real> pixel{projected.x * inverse_depth, projected.y * inverse_depth};
  const Real voxel_px = view.voxel_px * inverse_depth * vertex.voxel_scale;
  is_visible = is_visible && voxel_px > surface::min_visible_voxel_px && min(pixel.x, pixel.y) > 0.f &&
               pixel.x < static_cast<float>(projection.width - 1) &&
               pixel.y < static_cast<float>(projection.height - 1);
  if (!any(is_visible)) return;

  const Real depth =
      gather(view.images.image.depths, round_to_int(select(is_visible, pixel.y, zero)) * projection.width +
                                           round_to_int(select(is_visible, pixel.x, zero)));
  // The distance of the map's point behind the tangent plane.
  const Real distance = (depth * inverse_depth - 1.f) * height;
  is_visible = is_visible && depth > 0.f && abs(distance) < max_support_distance * vertex.unit;
  if (!any(is_visible)) return;

  const Vec3<Real> velocity = vertex.unit * inverse_depth * (cast<Real>(projection.matrix) * vertex.normal);
  const IntensitySample sample = sample_intensity(
      view.images, pixel, {velocity.x - pixel.x * velocity.z, velocity.y - pixel.y * velocity.z}, voxel_px, is_visible);
  // An oblique or distant view blurs the detail that the others show.
  const Real weight = square(height * min(voxel_px * (1 / min_voxel_px), Real(1.f))) / squared_distance;
  const auto add = [&](RefinementPass::Sum sum, Real value)
                       ALWAYS_INLINE { sums[sum] += select(sample.is_valid, value, zero); };
  add(RefinementPass::w, weight);
  add(RefinementPass::wi, weight * sample.value);
  add(RefinementPass::wg, weight * sample.derivative);
  add(RefinementPass::wii, weight * sample.value * sample.value);
  add(RefinementPass::wig, weight * sample.value * sample.derivative);
  add(RefinementPass::wgg, weight * sample.derivative * sample.derivative);
}

}  // namespace

DEVICE void run(const surface::ListFanEdges& kernel, const Lanes& lanes) {
  const std::ptrdiff_t first = get_first_item(lanes);
  const Mask is_valid = get_lane_indices() + static_cast<int>(first) < kernel.corner_count;
  const Int corner = select(is_valid, load(kernel.fans.next + first), Int(0));
  // Multiplying by the inverse of 3 modulo 2^32 maps the remainders 0, 2 and 1 to the thirds of the unsigned range.
  const Int third = shift_right(multiply(corner, static_cast<int>(0xaaaaaaab)), 1);
  const Mask is_first = third < 0x2aaaaaab, is_last = !is_first && third < 0x55555555;
  store(kernel.fans.next + first, gather(kernel.corners, corner + select(is_last, Int(-2), Int(1))));
  store(kernel.fans.previous + first, gather(kernel.corners, corner + select(is_first, Int(2), Int(-1))));
}

DEVICE void run(const surface::ComputeVertexFrames& kernel, const Lanes& lanes) {
  const RefinementPass& pass = kernel.pass;
  const std::ptrdiff_t first = get_first_item(lanes);
  const Vec3<Real> position = to_vector(load_float4(pass.vertices + first)), zero{0.f, 0.f, 0.f};
  const Real inverse_size = 1 / pass.grid.voxel_size;
  Vec3<Real> area_vector = zero, offset_sum = zero;
  Real area = 0.f;
  Int unpaired_neighbors = 0;
  const Real inverse_count = for_each_fan_entry(pass.fans, first, [&](Int i, Mask is_valid) ALWAYS_INLINE {
    const Int next = gather(pass.fans.next, i), previous = gather(pass.fans.previous, i);
    const auto get_offset = [&](Int vertex) ALWAYS_INLINE {
      return select_vector(is_valid, inverse_size * (to_vector(gather_float4(pass.vertices, vertex)) - position), zero);
    };
    const Vec3<Real> offset = get_offset(next), triangle_vector = cross(offset, get_offset(previous));
    area_vector = area_vector + triangle_vector;
    area += norm(triangle_vector);
    offset_sum = offset_sum + offset;
    // In a closed fan, each neighbor is once the next and once the previous vertex.
    unpaired_neighbors += select(is_valid, next - previous, Int(0));
  });
  const Real projected_area = norm(area_vector);
  const Vec3<Real> normal = 1.f / max(projected_area, Real(1e-12f)) * area_vector;
  const Vec3<Real> laplacian =
      select(unpaired_neighbors == 0, pass.grid.voxel_size * inverse_count, Real(0.f)) * offset_sum;
  const Real height = dot(laplacian, normal), unit = compute_voxel_extent(pass.grid, position, normal);
  // Tangential smoothing evens out the slivers of marching cubes. It would erode creases, so it fades there.
  const Real flatness = square(square(square(projected_area / max(area, Real(1e-12f)))));
  const Vec3<Real> point = position + tangential_rate * flatness * (laplacian - height * normal);
  store_float4(pass.points + first, {point.x, point.y, point.z, unit});
  store_float4(pass.normals + first, {normal.x, normal.y, normal.z, height / unit});
  UNROLL
  for (int i = 0; i < RefinementPass::sum_count; ++i) store(pass.sums[i] + first, Real(0.f));
}

DEVICE void run(const surface::AccumulateViews& kernel, const Lanes& lanes) {
  const RefinementPass& pass = kernel.pass;
  const BatchItems items(kernel.batch, lanes);
  if (items.begin == items.end) return;
  const Float4Pack point = load_float4(pass.points + items.first);
  const VertexFrame vertex{to_vector(point), to_vector(load_float4(pass.normals + items.first)), point.w,
                           sqrt(pass.grid.contraction.compute_voxel_scale(to_vector(point)))};
  Real sums[RefinementPass::sum_count];
  UNROLL
  for (int i = 0; i < RefinementPass::sum_count; ++i) sums[i] = load(pass.sums[i] + items.first);
  NO_UNROLL
  for (int i = items.begin; i < items.end; ++i)
    accumulate_view(kernel.batch.views[kernel.batch.view_indices[i]], vertex, sums);
  UNROLL
  for (int i = 0; i < RefinementPass::sum_count; ++i) store(pass.sums[i] + items.first, sums[i]);
}

DEVICE void run(const surface::FormDisplacementSystem& kernel, const Lanes& lanes) {
  const RefinementPass& pass = kernel.pass;
  const std::ptrdiff_t first = get_first_item(lanes);
  const auto get_sum = [&](RefinementPass::Sum sum) ALWAYS_INLINE { return load(pass.sums[sum] + first); };
  const Real inverse_weight = 1.f / max(get_sum(RefinementPass::w), Real(1e-6f));
  const Real wi = get_sum(RefinementPass::wi), wg = get_sum(RefinementPass::wg);
  const Real variance = max(get_sum(RefinementPass::wii) - wi * wi * inverse_weight, Real(0.f)) * inverse_weight;
  const Real robust_weight = 1.f / (variance + min_intensity_variance);
  const Real gradient = robust_weight * (get_sum(RefinementPass::wig) - wi * wg * inverse_weight);
  const Real hessian = robust_weight * max(get_sum(RefinementPass::wgg) - wg * wg * inverse_weight, Real(0.f));

  Real height_sum = 0.f;
  const Real inverse_count = for_each_fan_entry(pass.fans, first, [&](Int i, Mask is_valid) ALWAYS_INLINE {
    height_sum += select(is_valid, gather_float4(pass.normals, gather(pass.fans.next, i)).w, Real(0.f));
  });
  const Real bending = load_float4(pass.normals + first).w - height_sum * inverse_count;
  const Real smoothing = smoothing_rate * bending / (1.f + square(bending / crease_height));
  const Real inverse_diagonal = 1.f / (hessian + stiffness + damping);
  store(kernel.system.offsets + first, (stiffness * smoothing - gradient) * inverse_diagonal);
  store(kernel.system.couplings + first, stiffness * inverse_diagonal);
}

DEVICE void run(const surface::RelaxDisplacements& kernel, const Lanes& lanes) {
  const std::ptrdiff_t first = get_first_item(lanes);
  Real sum = 0.f;
  const Real inverse_count = for_each_fan_entry(kernel.fans, first, [&](Int i, Mask is_valid) ALWAYS_INLINE {
    sum += select(is_valid, gather(kernel.input, gather(kernel.fans.next, i)), Real(0.f));
  });
  store(kernel.output + first,
        load(kernel.system.offsets + first) + load(kernel.system.couplings + first) * inverse_count * sum);
}

DEVICE void run(const surface::DisplaceVertices& kernel, const Lanes& lanes) {
  constexpr float max_displacement = 0.5f;
  const RefinementPass& pass = kernel.pass;
  const std::ptrdiff_t first = get_first_item(lanes);
  const Float4Pack point = load_float4(pass.points + first);
  const Real displacement = clamp(load(kernel.displacements + first), -max_displacement, max_displacement);
  const Vec3<Real> position = to_vector(point) + displacement * point.w * to_vector(load_float4(pass.normals + first));
  store_float4(pass.vertices + first, {position.x, position.y, position.z, load_float4(pass.vertices + first).w});
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_KERNEL(surface::ListFanEdges);
RAYKNIT_KERNEL(surface::ComputeVertexFrames);
RAYKNIT_KERNEL(surface::AccumulateViews);
RAYKNIT_KERNEL(surface::FormDisplacementSystem);
RAYKNIT_KERNEL(surface::RelaxDisplacements);
RAYKNIT_KERNEL(surface::DisplaceVertices);
