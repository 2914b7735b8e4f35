// The conversion of finished planes to and from depth maps, and their fusion into points.

#include "rayknit/stereo/fusion/kernel_args.h"
#include "rayknit/stereo/kernels/pixels.h"

namespace rayknit::RAYKNIT_TARGET {

DEVICE Mask has_same_depth(const SourceSample& source_sample) {
  return source_sample.is_valid && abs(source_sample.residual) < agreement_px;
}

DEVICE void run(const ExportMap& kernel, const Lanes& lanes) {
  IntPair packed = load_pair(kernel.planes + (lanes.y * kernel.pitch + lanes.first));
  if (!kernel.is_filtered) packed.low &= 0x7fffffff;
  const Estimate estimate = unpack_estimate(packed, 1 / (slope_scale * kernel.intrinsics.fx));
  const Vec3<Real> normal = convert_plane_to_normal(
      kernel.intrinsics, to_real(lanes.x), Real(static_cast<float>(kernel.first_row + lanes.y)), estimate.plane);
  const Real values[] = {kernel.focal_baseline / estimate.plane.q, normal.x, normal.y, normal.z,
                         min(estimate.weight - base_weight, Real(1.f))};
  UNROLL
  for (int i = 0; i < ExportMap::channel_count; ++i) {
    const std::int64_t row = std::int64_t{i} * kernel.row_count + lanes.y;
    store(kernel.channels + row * kernel.width + lanes.first, select(estimate.plane.q > 0.f, values[i], Real(0.f)),
          lanes.inside);
  }
}

DEVICE void run(const ImportMap& kernel, const Lanes& lanes) {
  const Pixels pixels(kernel.level, lanes);
  const ReferenceView& view = pixels.view;
  const auto load_channel = [&](std::int64_t i) {
    return load(kernel.channels + (i * view.height + lanes.y) * view.width + lanes.first);
  };
  const Real q = view.focal_baseline / load_channel(0);
  const Vec3<Real> normal{load_channel(1), load_channel(2), load_channel(3)};
  const Plane<Real> plane = convert_normal_to_plane(view.intrinsics, pixels.x, pixels.y, q, normal);
  // Comparisons with NaN are false, so a pixel whose depth or normal is not finite gets no estimate.
  const Mask is_valid = pixels.inside && q > 0.f && abs(plane.gx) + abs(plane.gy) + q + dot(normal, normal) < 1e30f;
  store_pair(kernel.output + pixels.slot_index, pack_estimate({plane, base_weight + 1}, view, is_valid));
}

// Among the views that agree on a point, the one with the highest priority writes it. A view's priority is the
// logarithm of its pixel density on the surface, minus a constant of the view. Priorities are totally ordered, so no
// point is lost in a cycle of views.
DEVICE void run(const SelectPoints& kernel, const Lanes& lanes) {
  const Pixels pixels(kernel.level, lanes);
  const ReferenceView& view = pixels.view;
  const Plane<Real> plane = pixels.load_previous_estimate().plane;
  Mask is_selected = plane.q > 0.f;
  Int consistent_views = 0, close_views = 0;
  NO_UNROLL
  for (int source = 0; source < view.source_count; ++source) {
    if (!any(is_selected)) break;
    const SourceProjection projection = project_to_source(view, source, pixels.x, pixels.y, plane.q);
    const SourceSample source_sample = sample_source(kernel.level, view, source, projection);
    const Mask is_consistent = has_same_depth(source_sample);
    const Mask is_close =
        source_sample.is_valid && abs(source_sample.residual) < rough_depth_tolerance * projection.point.disparity;
    close_views |= select(is_close, Int(1 << source), Int(0));
    consistent_views |= select(is_consistent, Int(1 << source), Int(0));
    is_selected = is_selected && !(is_consistent && compute_affine_warp(projection.point, plane).compute_area() >
                                                        view.max_source_area[source]);
  }
  // On a rough surface, no two views have quite the same point.
  consistent_views = select(consistent_views != 0, consistent_views, close_views);
  store(kernel.consistent_views + lanes.y * view.width + lanes.first, select(is_selected, consistent_views, Int(0)),
        lanes.inside);
}

DEVICE void run(const WritePoints& kernel, const Lanes& lanes) {
  const LevelView& level = kernel.level;
  const ReferenceView& view = level.references[0];
  const int first_point = lanes.y * WritePoints::row_size + lanes.first;
  const Mask is_point = get_lane_indices() + first_point < kernel.point_count;
  if (!any(is_point)) return;
  const Int pixel_index = select(is_point, load(kernel.pixel_indices + first_point), Int(0));
  const Int consistent_views = select(is_point, gather(kernel.consistent_views, pixel_index), Int(0));
  // The floating-point quotient differs from the row by at most one.
  Int row = to_int(to_real(pixel_index) * (1.f / static_cast<float>(view.width)));
  row += select(row * view.width > pixel_index, Int(-1), select((row + 1) * view.width > pixel_index, Int(0), Int(1)));
  const Int column = pixel_index - row * view.width;
  const Real x = to_real(column);
  const Real y = to_real(row);
  const Int index = level.first_slot * level.layer_size + row * level.pitch + column;

  const Plane<Real> plane =
      unpack_estimate(gather_pair(level.maps, index), 1 / (slope_scale * view.intrinsics.fx)).plane;
  Real q_sum = plane.q;
  const Vec3<Real> own_normal = convert_plane_to_normal(view.intrinsics, x, y, plane);
  Vec3<Real> normal_sum = own_normal;
  Vec3<Real> color_sum = unpack_color(gather(level.colors, index));
  Real view_count = 1.f;
  NO_UNROLL
  for (int source = 0; source < view.source_count; ++source) {
    const Mask is_consistent = (consistent_views & 1 << source) != 0;
    if (!any(is_consistent)) continue;
    const SourceProjection projection = project_to_source(view, source, x, y, plane.q);
    const SourceSample source_sample = sample_source(level, view, source, projection);
    const Plane<Real> source_plane = transform_plane(projection.point, plane.q, source_sample.estimate.plane);
    const Vec3<Real> source_normal = convert_plane_to_normal(view.intrinsics, x, y, source_plane);
    // A plane that is edge-on in the reference view intersects the ray far from the point, and one across a crease
    // would round the crease off. Neither is used.
    constexpr float min_cosine = 0.7f;
    const Mask is_used = is_consistent && abs(source_plane.q - plane.q) < 2 * agreement_px && source_plane.q > 0.f &&
                         dot(source_normal, own_normal) > min_cosine;
    const Real weight = mask_to_real(is_consistent);
    q_sum += weight * select(is_used, source_plane.q, plane.q);
    normal_sum = normal_sum + weight * Vec3<Real>{select(is_used, source_normal.x, own_normal.x),
                                                  select(is_used, source_normal.y, own_normal.y),
                                                  select(is_used, source_normal.z, own_normal.z)};
    color_sum = color_sum + weight * unpack_color(gather(level.colors, source_sample.index));
    view_count += weight;
  }
  const Mat3<Real> rotation = cast<Real>(view.world_from_camera);
  const Vec3<Real> position =
      rotation * (view.focal_baseline * view_count / q_sum * compute_ray(view.intrinsics, x, y));
  const Vec3<Real> normal = rotation * normalized(normal_sum);
  constexpr int word_count = WritePoints::word_count;
  const Int words[word_count] = {to_bits(position.x),
                                 to_bits(position.y),
                                 to_bits(position.z),
                                 to_bits(normal.x),
                                 to_bits(normal.y),
                                 to_bits(normal.z),
                                 pack_color(1.f / view_count * color_sum),
                                 consistent_views << 1 | 1};
  UNROLL
  for (int i = 0; i < word_count; ++i) {
    scatter(kernel.points + std::int64_t{first_point} * word_count + i, get_lane_indices() * word_count, words[i],
            is_point);
  }
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_KERNEL(mvs::ExportMap);
RAYKNIT_KERNEL(mvs::ImportMap);
RAYKNIT_KERNEL(mvs::SelectPoints);
RAYKNIT_KERNEL(mvs::WritePoints);
