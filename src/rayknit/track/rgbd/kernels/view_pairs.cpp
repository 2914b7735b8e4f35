#include "rayknit/compute/pixel_iterator.h"
#include "rayknit/compute/thread_block.h"
#include "rayknit/track/rgbd/kernels/displacements.h"
#include "rayknit/track/rgbd/kernels/residuals.h"
#include "rayknit/track/rgbd/view_kernel_args.h"

namespace rayknit::RAYKNIT_TARGET {
namespace {

using namespace rgbd;

/// Intensity change per pixel above which a gradient counts as texture rather than noise.
constexpr float texture_gradient = 0.02f;

/// A source point in the target's frame, where the target's sensor would measure it.
struct TransformedPoint {
  DEVICE TransformedPoint(Vec3<Real> point, Mask is_valid)
      : position(point),
        in_front(is_valid && point.z > 1e-3f),
        inverse_z(select(in_front, 1.f / point.z, Real(0.f))),
        ray{point.x * inverse_z, point.y * inverse_z} {}

  Vec3<Real> position;
  Mask in_front;
  Real inverse_z;
  Vec2<Real> ray;
};

template <int parameter_count>
DEVICE TransformedPoint transform_point(const LinearizePairs<parameter_count>& kernel, const ViewPair& pair,
                                        Vec2<Real> ray, Real depth, Mask is_valid) {
  const RigidTransform& motion = pair.target_from_source;
  Vec3<Real> point = depth * motion(ray, Real(0.f)) + cast<Real>(motion.translation);
  if constexpr (parameter_count > 0) {
    point = point + cast<Real>(motion.rotation) *
                        SensorDisplacements(pair.source.velocity, ray, depth).combine(kernel.correction);
    // Far outside the image the correction is meaningless, and could move a point into it.
    const Vec2<Real> true_ray = compute_clamped_ray(point);
    is_valid = is_valid && dot(true_ray, true_ray) < 3.f;
    const Vec3<Real> estimate = refine_measured_point(kernel.correction, pair.target.velocity, point, point);
    point = refine_measured_point(kernel.correction, pair.target.velocity, point, estimate);
  }
  return {point, is_valid};
}

/// Returns the part of `gradient` that is tangent to the surface, which is the same from every viewpoint. Its length
/// saturates at one, so that a few strong edges do not dominate a sum.
DEVICE Vec3<Real> normalize_gradient(Vec3<Real> gradient, Vec3<Real> normal, Real pixel_width) {
  const Vec3<Real> tangent = pixel_width * (gradient - dot(gradient, normal) * normal);
  return 1.f / sqrt(dot(tangent, tangent) + square(texture_gradient)) * tangent;
}

template <int parameter_count>
DEVICE void add_source_pack(const LinearizePairs<parameter_count>& kernel, const ViewPair& pair, int index,
                            Vec2<Real> pixel, Real* sums) {
  const Float4Pack source = load_float4(pair.source.geometry + index);
  const Mask is_valid = source.w > 0.f;
  if (!any(is_valid)) return;
  Real* const statistics = sums + kernel.statistics_offset;
  statistics[source_pixel_count] += mask_to_real(is_valid);
  const Real zero = 0.f;
  const PinholeIntrinsics& camera = kernel.camera;
  const Vec2<Real> source_ray = camera.unproject(pixel);
  const TransformedPoint point = transform_point(kernel, pair, source_ray, source.w, is_valid);
  Vec2<Real> offset = camera.to_pixel(point.ray);
  const Float4Pack target =
      sample_nearest(pair.target.geometry, kernel.width, kernel.height, kernel.width, offset, point.in_front);
  const Mask overlaps = target.w > 0.f;
  if (!any(overlaps)) return;

  const Mat3<Real> rotation = cast<Real>(pair.target_from_source.rotation);
  const Vec2<Real> ray{select(overlaps, point.ray.x, zero), select(overlaps, point.ray.y, zero)};
  const auto add_residual = [&](Vec3<Real> direction, Real error, Real weight) ALWAYS_INLINE {
    const Vec3<Real> moment = cross(point.position, direction);
    Real row[6 + parameter_count] = {direction.x, direction.y, direction.z, moment.x, moment.y, moment.z};
    if constexpr (parameter_count > 0) {
      const SensorDisplacements in_source(pair.source.velocity, source_ray, source.w);
      const SensorDisplacements in_target(pair.target.velocity, ray, point.position.z);
      const Vec3<Real> source_direction = transposed(rotation) * direction;
      UNROLL
      for (int i = 0; i < parameter_count; ++i)
        row[6 + i] = dot(source_direction, in_source.values[i]) - dot(direction, in_target.values[i]);
    }
    add_row(sums, row, error, weight);
  };

  const Vec3<Real> target_normal{target.x, target.y, target.z};
  const Vec3<Real> source_normal = rotation * Vec3<Real>{source.x, source.y, source.z};
  const Real cosine = dot(target_normal, source_normal);
  // The mean normal makes the residual symmetric, and exact on a surface of constant curvature (Rusinkiewicz 2019).
  const Vec3<Real> normal = Real(0.5f) * (target_normal + source_normal);
  const Vec3<Real> difference = unproject_nearest(camera, ray, offset, target.w) - point.position;
  const Real error = dot(normal, difference);
  const Real max_depth = max(source.w, target.w);
  const Real noise = compute_relative_noise(max_depth);
  const Mask is_matched = overlaps && abs(difference.z) < kernel.error_limit * noise && cosine > min_inlier_cosine;
  const Real radial_weight = surface::compute_radial_weight(source_ray, 2) * surface::compute_radial_weight(ray, 2);
  add_residual(normal, error,
               select(is_matched && cosine > min_residual_cosine,
                      radial_weight / (square(noise) + square(error * (1 / kernel.error_scale))), zero));
  // Two views that are far apart in time differ by the systematic errors of both.
  const Real tolerance = 1.5f * compute_inlier_tolerance(max_depth);
  const Mask is_inlier = is_matched && abs(error) < tolerance;
  statistics[overlapping_pixel_count] += mask_to_real(overlaps);
  statistics[inlier_pixel_count] += mask_to_real(is_inlier);
  statistics[free_space_pixel_count] += mask_to_real(overlaps && dot(target_normal, difference) < -2.f * tolerance);

  const Float4Pack source_sample = load_float4(pair.source.photometric + index);
  const Mask has_intensity = is_matched && source_sample.w > 0.f;
  if (!any(has_intensity)) return;
  offset = camera.to_pixel(point.ray);
  const Float4Pack sample =
      sample_nearest(pair.target.photometric, kernel.width, kernel.height, kernel.width, offset, has_intensity);
  const Vec3<Real> gradient = compute_spatial_gradient(camera, sample, ray, point.inverse_z);
  const Real intensity_error = source_sample.x - (sample.x + sample.y * offset.x + sample.z * offset.y);
  add_residual(
      gradient, intensity_error,
      select(sample.w > 0.f,
             kernel.photometric_weight * radial_weight / (1.f + square(intensity_error * (1 / intensity_scale))),
             zero));
  if constexpr (parameter_count == 0) {
    const Mask is_counted = is_inlier && sample.w > 0.f;
    const Real pixel_width = select(is_counted, max_depth * (1 / abs(camera.fx)), zero);
    const Vec3<Real> source_gradient =
        compute_spatial_gradient(camera, source_sample, source_ray, select(is_counted, 1.f / source.w, zero));
    const Vec3<Real> a = normalize_gradient(rotation * source_gradient, target_normal, pixel_width);
    const Vec3<Real> b = normalize_gradient(gradient, target_normal, pixel_width);
    statistics[gradient_pixel_count] += mask_to_real(is_counted);
    statistics[gradient_product] += dot(a, b);
    statistics[source_gradient_energy] += dot(a, a);
    statistics[target_gradient_energy] += dot(b, b);
  }
}

}  // namespace

DEVICE void run(const StoreView& kernel, const Lanes& lanes) {
  const PyramidLevel& level = kernel.level;
  const int index = lanes.y * level.pitch + lanes.first;
  const int output_index = lanes.y * level.width + lanes.first;
  const int count = min(level.width - lanes.first, lane_count);
  const Vec3<Real> normal{load(level.normals[0] + index), load(level.normals[1] + index),
                          load(level.normals[2] + index)};
  const Real depth = load(level.depths + index);
  store_float4(kernel.geometry + output_index,
               {normal.x, normal.y, normal.z, select(dot(normal, normal) > 0.5f, depth, -depth)}, count);
  if (kernel.photometric != nullptr)
    store_float4(kernel.photometric + output_index, load_float4(level.photometric + index), count);
}

template <int parameter_count>
DEVICE void run(const LinearizePairs<parameter_count>& kernel, const ThreadBlock& thread_block) {
  using Kernel = LinearizePairs<parameter_count>;
  auto* warp_sums = reinterpret_cast<float*>(thread_block.scratch);
  for_each_item(thread_block, kernel.pair_count * kernel.items_per_pair, [&](int item) ALWAYS_INLINE {
    const ViewPair pair = kernel.pairs[item / kernel.items_per_pair];
    Real sums[Kernel::value_count];
    UNROLL
    for (Real& sum : sums) sum = 0.f;
    const int begin = item % kernel.items_per_pair * kernel.pixels_per_item;
    const int end = min(begin + kernel.pixels_per_item, kernel.width * kernel.height);
    const int first = begin + get_rank_in_block() * lane_count;
    const int step = get_block_thread_count() * lane_count;
    PixelIterator pixel(first, step, kernel.width);
    for (int i = first; i < end; i += step, pixel.advance()) add_source_pack(kernel, pair, i, {pixel.x, pixel.y}, sums);
    store_warp_sums(sums, warp_sums + Kernel::warp_stride * get_warp_index());
    sync_block();
    for (int i = get_rank_in_block(); i < Kernel::value_count; i += get_block_thread_count()) {
      float sum = 0;
      for (int warp = 0; warp < get_block_warp_count(); ++warp) sum += warp_sums[Kernel::warp_stride * warp + i];
      kernel.sums[item * Kernel::value_count + i] = sum;
    }
    sync_block();
  });
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_KERNEL(rgbd::StoreView);
RAYKNIT_THREAD_BLOCK_KERNEL(rgbd::LinearizePairs<0>);
RAYKNIT_THREAD_BLOCK_KERNEL(rgbd::LinearizePairs<rgbd::sensor_parameter_count>);
