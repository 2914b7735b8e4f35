#include "rayknit/surface/tsdf/ray_cast.h"

#include "rayknit/surface/tsdf/kernels/block_table.h"

namespace rayknit::RAYKNIT_TARGET {
namespace {

using namespace surface;

/// The distance field, interpolated trilinearly between eight voxel centres.
struct FieldSample {
  Real distance;
  Vec3<Real> gradient;
  Mask is_known;
};

/// `position` is in voxel units, as are all positions below.
DEVICE FieldSample sample_field(const Blocks& blocks, Vec3<Real> position, Mask active) {
  const Vec3<Int> low{floor_to_int(position.x), floor_to_int(position.y), floor_to_int(position.z)};
  const Vec3<Real> fraction = position - Vec3<Real>{to_real(low.x), to_real(low.y), to_real(low.z)};
  const Int base_block = find_block(blocks, {low.x >> 3, low.y >> 3, low.z >> 3}, active);
  Real v[8];
  UNROLL
  for (int i = 0; i < 8; ++i) {
    const Vec3<Int> voxel{(low.x & 7) + (i & 1), (low.y & 7) + (i >> 1 & 1), (low.z & 7) + (i >> 2)};
    const Int corner = get_neighbour_index(voxel.x, voxel.y, voxel.z);
    const Int block = i != 0 && any(corner != 0) ? gather(blocks.neighbours, 8 * base_block + corner) : base_block;
    const Int word = gather(blocks.distances, block * voxels_per_block + get_index_in_block(voxel.x, voxel.y, voxel.z));
    active = active && (word & 0xffff) != 0;
    v[i] = decode_distance(word);
  }
  const auto interpolate = [](Real a, Real b, Real t) ALWAYS_INLINE { return a + t * (b - a); };
  const Real rows[4] = {interpolate(v[0], v[1], fraction.x), interpolate(v[2], v[3], fraction.x),
                        interpolate(v[4], v[5], fraction.x), interpolate(v[6], v[7], fraction.x)};
  const Real lower_plane = interpolate(rows[0], rows[1], fraction.y);
  const Real upper_plane = interpolate(rows[2], rows[3], fraction.y);
  return {interpolate(lower_plane, upper_plane, fraction.z),
          {interpolate(interpolate(v[1] - v[0], v[3] - v[2], fraction.y),
                       interpolate(v[5] - v[4], v[7] - v[6], fraction.y), fraction.z),
           interpolate(rows[1] - rows[0], rows[3] - rows[2], fraction.z), upper_plane - lower_plane},
          active};
}

/// The ray origin + depth * direction.
struct VoxelRay {
  Vec3<Real> origin, direction;

  [[nodiscard]] DEVICE Vec3<Real> get_point(Real depth) const { return origin + depth * direction; }
};

/// Advances `depth` with nearest-voxel samples to the approximate first zero crossing of the distance. Returns the
/// lanes that found one.
DEVICE Mask march_ray(const Blocks& blocks, const VoxelRay& ray, Real& depth, float max_depth, Mask active) {
  const Real voxel_step = 1.f / norm(ray.direction);
  const auto compute_inverse = [](Real x) ALWAYS_INLINE { return 1.f / max(abs(x), Real(1e-9f)); };
  const Vec3<Real> inverse_direction{compute_inverse(ray.direction.x), compute_inverse(ray.direction.y),
                                     compute_inverse(ray.direction.z)};
  Real previous_distance = 0.f;
  Real step = 0.f;
  Mask hit = false;
  while (any(active)) {
    const Vec3<Real> position = ray.get_point(depth) + Vec3<Real>{0.5f, 0.5f, 0.5f};
    const Vec3<Int> voxel{floor_to_int(position.x), floor_to_int(position.y), floor_to_int(position.z)};
    const Int block = find_block(blocks, {voxel.x >> 3, voxel.y >> 3, voxel.z >> 3}, active);
    const Int word = gather(blocks.distances, block * voxels_per_block + get_index_in_block(voxel.x, voxel.y, voxel.z));
    const Real distance = decode_distance(word);
    const Mask is_known = (word & 0xffff) != 0;
    const Mask is_behind = active && is_known && distance <= 0.f;
    // A ray terminates at its first negative distance. That is a hit only after a positive distance, or near the
    // surface.
    hit = hit || (is_behind && (previous_distance > 0.f || distance > -0.5f));
    depth =
        select(is_behind && previous_distance > 0.f, depth + step * distance / (previous_distance - distance), depth);
    active = active && !is_behind;

    const auto compute_boundary_distance = [&](Real x, Int coordinate, Real direction) ALWAYS_INLINE {
      const Real offset = x - to_real(coordinate & ~7);
      return select(direction > 0.f, 8.f - offset, offset);
    };
    const Real exit_step =
        min(min(compute_boundary_distance(position.x, voxel.x, ray.direction.x) * inverse_direction.x,
                compute_boundary_distance(position.y, voxel.y, ray.direction.y) * inverse_direction.y),
            compute_boundary_distance(position.z, voxel.z, ray.direction.z) * inverse_direction.z);
    step = select(block == 0, exit_step + 0.5f * voxel_step,
                  voxel_step * select(is_known, max(blocks.truncation_voxels * distance, Real(1.5f)), Real(2.5f)));
    previous_distance = distance;
    depth = select(active, depth + step, depth);
    active = active && depth < max_depth;
  }
  return hit;
}

DEVICE Float4Pack cast_rays(const CastRays& kernel, Vec2<Real> pixel, float min_depth, float max_depth, Mask active) {
  const Real scale = 1 / kernel.blocks.voxel_size;
  const VoxelRay ray{scale * cast<Real>(kernel.volume_from_camera.translation),
                     scale * kernel.volume_from_camera(kernel.camera.unproject(pixel), Real(0.f))};
  Real depth = min_depth;
  Mask hit = march_ray(kernel.blocks, ray, depth, max_depth, active);
  const Real zero = 0.f;
  if (!any(hit)) return {zero, zero, zero, zero};
  // Refines the depth by two Newton steps, each limited to two voxels.
  const Real max_step = 2 * kernel.blocks.voxel_size;
  Vec3<Real> gradient{zero, zero, zero};
  for (int i = 0; i < 2; ++i) {
    const FieldSample sample = sample_field(kernel.blocks, ray.get_point(depth), hit);
    const Real slope = dot(sample.gradient, ray.direction);
    const Real step = -sample.distance / slope;
    hit = sample.is_known && slope < 0.f && (i == 0 || abs(step) < max_step);
    depth = select(hit, depth + max(min(step, max_step), -max_step), depth);
    gradient = gradient + sample.gradient;
  }
  const Vec3<Real> normal = cast<Real>(transposed(kernel.volume_from_camera.rotation)) * normalized(gradient);
  return {select(hit, normal.x, zero), select(hit, normal.y, zero), select(hit, normal.z, zero),
          select(hit, depth, zero)};
}

DEVICE int get_float_bits(float x) { return get_first_lane(to_bits(Real(x))); }

}  // namespace

DEVICE void run(const ComputeDepthRanges& kernel, const ThreadBlock& thread_block) {
  const DepthRanges& ranges = kernel.ranges;
  const float block_size = voxels_per_side * kernel.blocks.voxel_size;
  const Mat3f& rotation = kernel.camera_from_volume.rotation;
  const auto compute_half_extent = [&](float Vec3f::* axis) ALWAYS_INLINE {
    return 0.5f * block_size * (abs(rotation.x.*axis) + abs(rotation.y.*axis) + abs(rotation.z.*axis));
  };
  const Vec3f half_extent{compute_half_extent(&Vec3f::x), compute_half_extent(&Vec3f::y),
                          compute_half_extent(&Vec3f::z)};
  // On a GPU, several threads divide the tile rows of each voxel block.
  constexpr int threads_per_voxel_block = warp_size > 1 ? 4 : 1;
  for_each_index(thread_block, threads_per_voxel_block * (kernel.block_count - 1), [&](int item) ALWAYS_INLINE {
    const BlockPosition position = kernel.blocks.positions[item / threads_per_voxel_block + 1];
    constexpr float middle = (voxels_per_side - 1.f) / 2 / voxels_per_side;
    const Vec3f centre = rotation * (block_size * (cast<float>(Vec3<int>{position.x, position.y, position.z}) +
                                                   Vec3f{middle, middle, middle})) +
                         kernel.camera_from_volume.translation;
    const float min_depth = max(centre.z - half_extent.z, kernel.blocks.voxel_size);
    const float max_depth = centre.z + half_extent.z;
    if (max_depth <= min_depth) return;
    const auto compute_tile_range = [&](float x, float radius, float focal, float principal,
                                        int tile_count) ALWAYS_INLINE {
      const float a = focal * min((x - radius) / min_depth, (x - radius) / max_depth) + principal;
      const float b = focal * max((x + radius) / min_depth, (x + radius) / max_depth) + principal;
      const auto get_tile_index = [&](float pixel) ALWAYS_INLINE {
        return static_cast<int>(clamp((pixel + 0.5f) / DepthRanges::tile_size + 1, 0, tile_count + 1)) - 1;
      };
      return Vec2<int>{max(get_tile_index(min(a, b)), 0), min(get_tile_index(max(a, b)), tile_count - 1)};
    };
    const Vec2<int> columns =
        compute_tile_range(centre.x, half_extent.x, kernel.camera.fx, kernel.camera.cx, ranges.column_count);
    const Vec2<int> rows =
        compute_tile_range(centre.y, half_extent.y, kernel.camera.fy, kernel.camera.cy, ranges.row_count);
    const int near_bits = get_float_bits(1 / min_depth);
    const int far_bits = get_float_bits(max_depth);
    for (int y = rows.x + item % threads_per_voxel_block; y <= rows.y; y += threads_per_voxel_block) {
      for (int x = columns.x; x <= columns.y; ++x) {
        atomic_max(ranges.inverse_min_depths + y * ranges.column_count + x, near_bits);
        atomic_max(ranges.max_depths + y * ranges.column_count + x, far_bits);
      }
    }
  });
}

DEVICE void run(const CastRays& kernel, const ThreadBlock& thread_block) {
  const DepthRanges& ranges = kernel.ranges;
  constexpr int tile_size = DepthRanges::tile_size;
  for_each_item(thread_block, ranges.column_count * ranges.row_count, [&](int item) ALWAYS_INLINE {
    const float min_depth = 1 / get_first_lane(from_bits(Int(ranges.inverse_min_depths[item])));
    const float max_depth = get_first_lane(from_bits(Int(ranges.max_depths[item])));
    const Vec2<int> corner{item % ranges.column_count * tile_size, item / ranges.column_count * tile_size};
    for (int first = get_rank_in_block() * lane_count; first < tile_size * tile_size;
         first += get_block_thread_count() * lane_count) {
      const Int i = get_lane_indices() + first;
      const Vec2<Real> pixel{to_real((i & 7) + corner.x), to_real((i >> 3) + corner.y)};
      Float4 hits[lane_count];
      store_float4(hits, cast_rays(kernel, pixel, min_depth, max_depth, min_depth < max_depth));
      for (int lane = 0; lane < lane_count; ++lane) {
        const int x = corner.x + (first + lane) % tile_size;
        const int y = corner.y + (first + lane) / tile_size;
        if (x < kernel.width && y < kernel.height) kernel.pixels[y * kernel.width + x] = hits[lane];
      }
    }
  });
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_THREAD_BLOCK_KERNEL(surface::ComputeDepthRanges);
RAYKNIT_THREAD_BLOCK_KERNEL(surface::CastRays);
