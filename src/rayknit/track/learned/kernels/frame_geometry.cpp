#include "rayknit/track/learned/kernels/pixel_chunk.h"

namespace rayknit::RAYKNIT_TARGET {

using namespace learned;

namespace {

/// The ratio of a point's depth in the target to that in the host below which it has no projection.
constexpr float min_projected_depth_ratio = 0.01f;

DEVICE void store_triples(float* destination, Vec3<Real> values, int count) {
  store_partial(destination, values.x, count, 3);
  store_partial(destination + 1, values.y, count, 3);
  store_partial(destination + 2, values.z, count, 3);
}

template <class Intrinsics>
struct Neighbor {
  RigidTransform target_from_host;
  Intrinsics camera;
  /// The host replaces an absent frame, so that a GPU can overlap the loads of all neighbors without a branch.
  int frame;
  bool is_present;
};

template <class Intrinsics>
DEVICE void count_consistent_views(const CountConsistentViews<Intrinsics>& kernel, const PixelChunk& chunk,
                                   Neighbor<Intrinsics>* neighbors) {
  static_assert(sizeof(Neighbor<Intrinsics>) == CountConsistentViews<Intrinsics>::neighbor_bytes);
  const std::int64_t host = kernel.frames(chunk.row);
  const int height = static_cast<int>(kernel.chunks.maps.disparities.shape[1]);
  const int width = static_cast<int>(kernel.chunks.maps.disparities.shape[2]);
  const float threshold = kernel.thresholds(chunk.row);
  const auto host_camera = chunk.get_camera<Intrinsics>(host);
  for (int i = get_rank_in_warp(); i < kernel.offset_count; i += warp_size) {
    const bool is_present = chunk.has_map(host + kernel.offsets[i]);
    const std::int64_t target = is_present ? host + kernel.offsets[i] : host;
    neighbors[i] = {chunk.get_relative_pose(host, target), chunk.get_camera<Intrinsics>(target),
                    static_cast<int>(target), is_present};
  }
  sync_warp();
  chunk.for_each_pack(host, [&](int p, int count, Vec2<Real> pixel, Real disparity) ALWAYS_INLINE {
    const Vec2<Real> ray = host_camera.unproject(pixel);
    const Real host_depth = 1.f / disparity;
    Real consistent_count = 0.f;
    UNROLL_FOR_LOADS
    for (int i = 0; i < (min(width, height) > 1 ? kernel.offset_count : 0); ++i) {
      const Neighbor<Intrinsics>& neighbor = neighbors[i];
      const Vec3<Real> point = neighbor.target_from_host(ray, disparity);
      const Vec2<Real> projection = neighbor.camera.project(point);
      const Int x = floor_to_int(projection.x);
      const Int y = floor_to_int(projection.y);
      const Mask inside = x > -1 && x < width - 1 && y > -1 && y < height - 1;
      const Int corner = select(inside, y, Int(0)) * width + select(inside, x, Int(0));
      const Real depth = point.z * host_depth;
      Mask is_consistent(false);
      UNROLL
      for (int k = 0; k < 4; ++k) {
        const Real other = gather(&kernel.chunks.maps.disparities(neighbor.frame) + k / 2 * width + k % 2, corner);
        // |depth - 1 / other| < threshold, without the division.
        const Mask is_near = abs(depth * other - 1.f) < threshold * abs(other);
        is_consistent = is_consistent || is_near;
      }
      consistent_count += mask_to_real(Mask(neighbor.is_present) && inside && is_consistent);
    }
    store_partial(&kernel.counts(chunk.row) + p, consistent_count, count);
  });
  sync_warp();
}

}  // namespace

DEVICE void run(const ProjectMaps& kernel, WarpItem warp) {
  const PixelChunk chunk(kernel.chunks, warp);
  const std::int64_t host = kernel.hosts(chunk.row);
  const std::int64_t target = kernel.targets(chunk.row);
  if (!chunk.check_indices()) return;
  const PinholeIntrinsics host_camera = chunk.get_camera(host);
  const PinholeIntrinsics target_camera = chunk.get_camera(target);
  const RigidTransform target_from_host = chunk.get_relative_pose(host, target);
  chunk.for_each_pack(host, [&](int p, int count, Vec2<Real> pixel, Real disparity) ALWAYS_INLINE {
    const Vec3<Real> point = target_from_host(host_camera.unproject(pixel), disparity);
    const Vec2<Real> projection = target_camera.project(point);
    const Mask in_front = point.z > min_projected_depth_ratio;
    store_triples(&kernel.positions(chunk.row) + std::ptrdiff_t{3} * p,
                  {select(in_front, projection.x, pixel.x), select(in_front, projection.y, pixel.y), 0.f}, count);
    store_partial(&kernel.valid(chunk.row) + p, mask_to_real(point.z > min_valid_depth_ratio), count);
  });
}

template <class Intrinsics>
DEVICE void run(const CountConsistentViews<Intrinsics>& kernel, const ThreadBlock& thread_block) {
  auto* neighbors =
      reinterpret_cast<Neighbor<Intrinsics>*>(thread_block.scratch) + get_warp_index() * kernel.offset_count;
  for_each_warp_item(thread_block, static_cast<int>(kernel.frames.size()) * kernel.chunks.chunks_per_frame,
                     [&](int index) ALWAYS_INLINE {
                       const PixelChunk chunk(kernel.chunks, {index});
                       if (chunk.check_indices()) count_consistent_views(kernel, chunk, neighbors);
                     });
}

template <class Intrinsics>
DEVICE void run(const BackProjectMaps<Intrinsics>& kernel, WarpItem warp) {
  const PixelChunk chunk(kernel.chunks, warp);
  const auto camera = chunk.get_camera<Intrinsics>(chunk.row);
  const RigidTransform transform = RigidTransform::from_pose(FramePose::read(kernel.chunks.maps.poses, chunk.row));
  chunk.for_each_pack(chunk.row, [&](int p, int count, Vec2<Real> pixel, Real disparity) ALWAYS_INLINE {
    store_triples(&kernel.points(chunk.row) + std::ptrdiff_t{3} * p,
                  1.f / disparity * transform(camera.unproject(pixel), disparity), count);
  });
}

DEVICE void run(const ReprojectPatches& kernel, WarpItem warp) {
  check_slice(kernel.check, warp.item);
  // On a GPU, three threads share an edge, as its patch has three rows.
  constexpr int threads_per_edge = warp_size > 1 ? warp_size / ReprojectPatches::edges_per_item : 1;
  const View<const float, 4>& patches = kernel.patches;
  const int side = static_cast<int>(patches.shape[3]);
  // The CPU merges contiguous rows into one.
  const int row_count = threads_per_edge == 1 && patches.strides[2] == side * patches.strides[3] ? 1 : side;
  const int row_length = row_count == 1 ? side * side : side;
  const int end = min((warp.item + 1) * ReprojectPatches::edges_per_item, kernel.check.get_item_count());
  for (int edge = warp.item * ReprojectPatches::edges_per_item + get_rank_in_warp() / threads_per_edge; edge < end;
       edge += warp_size) {
    if (!kernel.check.is_valid(edge)) continue;
    const std::int64_t host = kernel.hosts(edge);
    const std::int64_t target = kernel.targets(edge);
    const float* patch = &patches(kernel.patch_of_edge(edge));
    const PinholeIntrinsics host_camera = PinholeIntrinsics::read(kernel.intrinsics, host);
    const PinholeIntrinsics target_camera = PinholeIntrinsics::read(kernel.intrinsics, target);
    const RigidTransform target_from_host =
        RigidTransform::from_pose_pair(FramePose::read(kernel.poses, host), FramePose::read(kernel.poses, target));
    for (int row = get_rank_in_warp() % threads_per_edge; row < row_count; row += threads_per_edge) {
      for (int i = 0; i < row_length; i += lane_count) {
        const auto load_channel = [&](int channel) ALWAYS_INLINE {
          return load_partial(patch + channel * patches.strides[1] + row * patches.strides[2] + i * patches.strides[3],
                              row_length - i, patches.strides[3]);
        };
        const Vec2<Real> projection = target_camera.project(
            target_from_host(host_camera.unproject(Vec2<Real>{load_channel(0), load_channel(1)}), load_channel(2)));
        store_partial(&kernel.positions(edge, 0) + row * row_length + i, projection.x, row_length - i);
        store_partial(&kernel.positions(edge, 1) + row * row_length + i, projection.y, row_length - i);
      }
    }
  }
}

DEVICE void run(const InterpolateGrids& kernel, WarpItem warp) {
  const int grid = warp.item / kernel.chunks_per_grid;
  const int first = warp.item % kernel.chunks_per_grid * kernel.chunk_size;
  const int end = min(first + kernel.chunk_size, static_cast<int>(kernel.values.shape[1] * kernel.values.shape[2]));
  const int height = static_cast<int>(kernel.grids.shape[1]);
  const int width = static_cast<int>(kernel.grids.shape[2]);
  const std::int64_t node_count = height * width;
  // The weight is zero if `position` is NaN.
  const auto compute_weight = [](Real position, int node) ALWAYS_INLINE {
    const Real distance = abs(position - static_cast<float>(node));
    return select(distance < 1.f, 1.f - distance, Real(0.f));
  };
  for (std::int64_t p = first + get_rank_in_warp(); p < end; p += warp_lane_count) {
    const int count = static_cast<int>(end - p);
    const Real x = load_partial(&kernel.positions(grid) + 2 * p, count, 2);
    const Real y = load_partial(&kernel.positions(grid) + 2 * p + 1, count, 2);
    float* jacobian = &kernel.jacobians(grid) + node_count * p;
    Real value = 0.f;
    for (int row = 0; row < height; ++row) {
      for (int column = 0; column < width; ++column) {
        const Real weight = compute_weight(x, column) * compute_weight(y, row);
        value = select(weight > 0.f, value + weight * kernel.grids(grid, row, column), value);
        store_partial(jacobian++, weight, count, node_count);
      }
    }
    store_partial(&kernel.values(grid) + p, value, count);
  }
}

DEVICE void run(const LinkNeighbors& kernel, const ThreadBlock& thread_block) {
  using Phase = LinkNeighbors::Phase;
  const int count = static_cast<int>(kernel.groups.size());
  for_each_index(thread_block, count, [&](int i) ALWAYS_INLINE {
    KeyPair* pair = kernel.pairs + i;
    if (kernel.phase == Phase::read_pairs) {
      kernel.previous(pair->index) = i > 0 && pair[-1].major == pair->major ? pair[-1].index : -1;
      kernel.next(pair->index) = i + 1 < count && pair[1].major == pair->major ? pair[1].index : -1;
      return;
    }
    const KeyPair entry{kernel.groups(i), kernel.keys(i), i};
    if (kernel.phase == Phase::fill_pairs) {
      *pair = entry;
      return;
    }
    int* head = kernel.heads + static_cast<std::uint64_t>(entry.major) % count;
    if (kernel.phase == Phase::list) {
      *pair = {entry.major, entry.minor, atomic_exchange(head, i + 1)};
      return;
    }
    KeyPair before{0, 0, -1};
    KeyPair after{0, 0, -1};
    for (int list_index = *head - 1, step_count = 0; list_index >= 0; ++step_count) {
      if (step_count == LinkNeighbors::max_list_length) return atomic_store(kernel.has_overflowed, 1);
      KeyPair other = kernel.pairs[list_index];
      const int next_index = static_cast<int>(other.index) - 1;
      other.index = list_index;
      list_index = next_index;
      if (other.major != entry.major) continue;
      if (other < entry && (before.index < 0 || before < other)) before = other;
      if (entry < other && (after.index < 0 || other < after)) after = other;
    }
    kernel.previous(i) = before.index;
    kernel.next(i) = after.index;
  });
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_KERNEL(learned::ProjectMaps);
RAYKNIT_THREAD_BLOCK_KERNEL(learned::CountConsistentViews<rayknit::PinholeIntrinsics>);
RAYKNIT_THREAD_BLOCK_KERNEL(learned::CountConsistentViews<rayknit::learned::UnifiedIntrinsics>);
RAYKNIT_KERNEL(learned::BackProjectMaps<rayknit::PinholeIntrinsics>);
RAYKNIT_KERNEL(learned::BackProjectMaps<rayknit::learned::UnifiedIntrinsics>);
RAYKNIT_KERNEL(learned::InterpolateGrids);
RAYKNIT_KERNEL(learned::ReprojectPatches);
RAYKNIT_THREAD_BLOCK_KERNEL(learned::LinkNeighbors);
