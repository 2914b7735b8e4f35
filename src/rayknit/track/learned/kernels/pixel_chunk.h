#pragma once

// A warp's iteration over a chunk of a frame's pixels.

#include "rayknit/compute/elements.h"
#include "rayknit/compute/pixel_iterator.h"
#include "rayknit/compute/thread_block.h"
#include "rayknit/geometry/reprojection.h"
#include "rayknit/track/learned/frame_kernel_args.h"

namespace rayknit::RAYKNIT_TARGET {

/// The ratio of a point's depth in the target to that in the host above which it is valid.
inline constexpr float min_valid_depth_ratio = 0.25f;

DEVICE void check_slice(const IndexCheck& check, int slice) {
  if (slice >= check.get_slice_count()) return;
  bool are_all_valid = true;
  UNROLL_FOR_LOADS
  for (int i = 0; i < IndexCheck::slice_size; i += warp_size) {
    are_all_valid =
        check.is_valid(min(slice * IndexCheck::slice_size + i + get_rank_in_warp(), check.get_item_count() - 1)) &&
        are_all_valid;
  }
  const bool is_invalid = any_in_warp(!are_all_valid);
  if (get_rank_in_warp() == 0) atomic_store(check.statuses + slice, is_invalid ? indices_invalid : indices_valid);
}

/// The chunk of pixels that one warp processes.
struct PixelChunk {
  DEVICE PixelChunk(const learned::PixelChunks& chunks, WarpItem warp)
      : args(chunks),
        row(warp.item / chunks.chunks_per_frame),
        first(warp.item % chunks.chunks_per_frame * chunks.chunk_size),
        pixel_count(static_cast<int>(chunks.maps.disparities.shape[1] * chunks.maps.disparities.shape[2])),
        end(min(first + chunks.chunk_size, pixel_count)) {}

  [[nodiscard]] DEVICE bool has_map(std::int64_t frame) const {
    return is_in_range(frame, min(args.maps.poses.shape[0], args.maps.disparities.shape[0]));
  }
  [[nodiscard]] DEVICE bool check_indices() const {
    check_slice(args.check, row * args.chunks_per_frame + first / args.chunk_size);
    return args.check.is_valid(row);
  }

  template <class Intrinsics = PinholeIntrinsics>
  [[nodiscard]] DEVICE Intrinsics get_camera(std::int64_t frame) const {
    return Intrinsics::read(args.maps.intrinsics, frame);
  }
  [[nodiscard]] DEVICE RigidTransform get_relative_pose(std::int64_t host, std::int64_t target) const {
    return RigidTransform::from_pose_pair(FramePose::read(args.maps.poses, host),
                                          FramePose::read(args.maps.poses, target));
  }

  /// Calls body(pixel index, valid lane count, position, disparity) for each pack of the chunk in `frame`.
  DEVICE void for_each_pack(std::int64_t frame, auto body) const {
    const float* disparities = &args.maps.disparities(frame);
    PixelIterator pixels(first + get_rank_in_warp(), warp_lane_count, static_cast<int>(args.maps.disparities.shape[2]));
    UNROLL_FOR_LOADS
    for (int p = first + get_rank_in_warp(); p < end; p += warp_lane_count, pixels.advance()) {
      const int count = lane_count == 1 ? 1 : end - p;
      body(p, count, Vec2<Real>{pixels.x, pixels.y}, load_partial(disparities + p, count));
    }
  }

  const learned::PixelChunks& args;
  int row;
  int first;
  int pixel_count;
  int end;
};

/// Calls body(i) for every i in [0, count), with one warp for each.
DEVICE void for_each_warp_item(const ThreadBlock& thread_block, int count, auto body) {
  for_each_item(thread_block, (count + get_block_warp_count() - 1) / get_block_warp_count(),
                [&](int item) ALWAYS_INLINE {
                  if (const int index = item * get_block_warp_count() + get_warp_index(); index < count) body(index);
                });
}

}  // namespace rayknit::RAYKNIT_TARGET
