#include "rayknit/track/learned/kernels/pixel_chunk.h"

namespace rayknit::RAYKNIT_TARGET {

using namespace learned;

namespace {

/// The sums over a chunk's valid samples. Index 0 is the full motion, and index 1 the translation alone.
struct FlowSums {
  DEVICE void add(int index, Real flow, Real depth_ratio, int valid_lane_count) {
    const Mask valid = depth_ratio > min_valid_depth_ratio && get_lane_indices() < valid_lane_count;
    flows[index] = select(valid, flows[index] + flow, flows[index]);
    counts[index] = select(valid, counts[index] + 1.f, counts[index]);
  }

  Real flows[2] = {0.f, 0.f};
  Real counts[2] = {0.f, 0.f};
};

DEVICE FlowSums sum_flows(const PixelChunk& chunk, std::int64_t host, const RigidTransform& motion,
                          const PinholeIntrinsics& host_camera, const PinholeIntrinsics& target_camera) {
  // These matrices fold both cameras' intrinsics into the motion, which then maps pixels to pixels, relative to the
  // host's principal point.
  const Mat3f outer{{target_camera.fx, 0, 0},
                    {0, target_camera.fy, 0},
                    {target_camera.cx - host_camera.cx, target_camera.cy - host_camera.cy, 1}};
  const Mat3f inner{{1 / host_camera.fx, 0, 0}, {0, 1 / host_camera.fy, 0}, {0, 0, 1}};
  const RigidTransform full_motion{outer * motion.rotation * inner, outer * motion.translation};
  const Mat3f translation_only = outer * inner;

  FlowSums sums;
  chunk.for_each_pack(host, [&](int, int count, Vec2<Real> pixel, Real disparity) ALWAYS_INLINE {
    const Vec2<Real> u{pixel.x - host_camera.cx, pixel.y - host_camera.cy};
    const Vec3<Real> points[2] = {full_motion(u, disparity),
                                  Vec3<Real>{translation_only.x.x * u.x + translation_only.z.x,
                                             translation_only.y.y * u.y + translation_only.z.y, 1.f} +
                                      disparity * cast<Real>(full_motion.translation)};
    UNROLL
    for (int i = 0; i < 2; ++i) {
      const Vec2<Real> flow{points[i].x - u.x * points[i].z, points[i].y - u.y * points[i].z};
      sums.add(i, sqrt(dot(flow, flow)) / points[i].z, points[i].z, count);
    }
  });
  return sums;
}

DEVICE FlowSums sum_flows(const PixelChunk& chunk, std::int64_t host, const RigidTransform& motion,
                          const UnifiedIntrinsics& host_camera, const UnifiedIntrinsics& target_camera) {
  FlowSums sums;
  chunk.for_each_pack(host, [&](int, int count, Vec2<Real> pixel, Real disparity) ALWAYS_INLINE {
    const Vec2<Real> ray = host_camera.unproject(pixel);
    const Vec3<Real> points[2] = {motion(ray, disparity),
                                  Vec3<Real>{ray.x, ray.y, 1.f} + disparity * cast<Real>(motion.translation)};
    UNROLL
    for (int i = 0; i < 2; ++i) {
      const Vec2<Real> projection = target_camera.project(points[i]);
      const Vec2<Real> flow{projection.x - pixel.x, projection.y - pixel.y};
      sums.add(i, sqrt(dot(flow, flow)), points[i].z, count);
    }
  });
  return sums;
}

/// Adds the `sums` of the warps that share a frame. Only the warp of the frame's first chunk gets the total.
DEVICE Vec2f sum_over_chunks(const PixelChunk& chunk, const ThreadBlock& thread_block, Vec2f sums) {
  if (chunk.args.chunks_per_frame == 1) return sums;
  auto* warp_sums = reinterpret_cast<Vec2f*>(thread_block.scratch);
  if (get_rank_in_warp() == 0) warp_sums[get_warp_index()] = sums;
  sync_block();
  for (int warp = 1; warp < get_block_warp_count(); ++warp)
    sums = {sums.x + warp_sums[warp].x, sums.y + warp_sums[warp].y};
  sync_block();
  return sums;
}

/// Returns the number of the chunk's pixels that project outside both neighbors of `host`.
DEVICE float count_pixels_outside_neighbors(const PixelChunk& chunk, std::int64_t host) {
  const DisparityMaps& maps = chunk.args.maps;
  const auto height = static_cast<float>(maps.disparities.shape[1]);
  const auto width = static_cast<float>(maps.disparities.shape[2]);
  // The host replaces an absent neighbor.
  const std::int64_t targets[2] = {max(host - 1, std::int64_t{0}), min(host + 1, maps.poses.shape[0] - 1)};
  const RigidTransform motions[2] = {chunk.get_relative_pose(host, targets[0]),
                                     chunk.get_relative_pose(host, targets[1])};
  const PinholeIntrinsics cameras[2] = {chunk.get_camera(targets[0]), chunk.get_camera(targets[1])};
  const PinholeIntrinsics host_camera = chunk.get_camera(host);
  Real outside_count = 0.f;
  chunk.for_each_pack(host, [&](int, int count, Vec2<Real> pixel, Real disparity) ALWAYS_INLINE {
    const Vec2<Real> ray = host_camera.unproject(pixel);
    Mask is_outside = get_lane_indices() < count;
    UNROLL
    for (int i = 0; i < 2; ++i) {
      const Vec2<Real> p = cameras[i].project(motions[i](ray, disparity));
      is_outside = is_outside && (Mask(targets[i] == host) || p.x < 0.f || p.x >= width || p.y < 0.f || p.y >= height);
    }
    outside_count += mask_to_real(is_outside);
  });
  return sum_over_warp(sum_lanes(outside_count));
}

}  // namespace

template <class Intrinsics>
DEVICE void run(const ComputeFrameDistances<Intrinsics>& kernel, const ThreadBlock& thread_block) {
  for_each_warp_item(thread_block, kernel.pair_count * kernel.chunks.chunks_per_frame, [&](int index) ALWAYS_INLINE {
    const PixelChunk chunk(kernel.chunks, {kernel.first_pair * kernel.chunks.chunks_per_frame + index});
    if (!chunk.check_indices()) return;
    const std::int64_t host = kernel.hosts(chunk.row);
    const std::int64_t target = kernel.targets(chunk.row);
    const FlowSums sums = sum_flows(chunk, host, chunk.get_relative_pose(host, target),
                                    chunk.get_camera<Intrinsics>(host), chunk.get_camera<Intrinsics>(target));
    const auto combine = [&](const Real(&terms)[2]) ALWAYS_INLINE {
      return kernel.beta * sum_over_warp(sum_lanes(terms[0])) + (1 - kernel.beta) * sum_over_warp(sum_lanes(terms[1]));
    };
    const auto [flow, weight] = sum_over_chunks(chunk, thread_block, {combine(sums.flows), combine(sums.counts)});
    if (get_rank_in_warp() != 0 || chunk.first != 0) return;
    kernel.distances(chunk.row) = weight < 0.75f * static_cast<float>(chunk.pixel_count) ? 1000 : flow / weight;
  });
}

DEVICE void run(const ComputeCovisibilityDistances& kernel, const ThreadBlock& thread_block) {
  const int chunk_count = static_cast<int>(kernel.frames.size()) * kernel.chunks.chunks_per_frame;
  for_each_warp_item(thread_block, chunk_count, [&](int index) ALWAYS_INLINE {
    const PixelChunk chunk(kernel.chunks, {index});
    if (!chunk.check_indices()) return;
    const float outside_count =
        sum_over_chunks(chunk, thread_block, {count_pixels_outside_neighbors(chunk, kernel.frames(chunk.row)), 0}).x;
    if (get_rank_in_warp() == 0 && chunk.first == 0)
      kernel.distances(chunk.row) = outside_count / static_cast<float>(chunk.pixel_count);
  });
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_THREAD_BLOCK_KERNEL(learned::ComputeFrameDistances<rayknit::PinholeIntrinsics>);
RAYKNIT_THREAD_BLOCK_KERNEL(learned::ComputeFrameDistances<rayknit::learned::UnifiedIntrinsics>);
RAYKNIT_THREAD_BLOCK_KERNEL(learned::ComputeCovisibilityDistances);
