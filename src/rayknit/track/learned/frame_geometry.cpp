#include "rayknit/track/frame_geometry.h"

#include <fmt/format.h>

#include <algorithm>
#include <climits>
#include <optional>

#include "rayknit/compute/launch.h"
#include "rayknit/compute/view_checks.h"
#include "rayknit/core/error.h"
#include "rayknit/track/learned/frame_kernel_args.h"

namespace rayknit::learned {
namespace {

/// Up to this many frame pairs are each split among the warps of a block. One warp for each would leave most of a GPU
/// idle.
constexpr int max_split_pair_count = 1024;

void check_cameras(const View<const float, 2>& poses, const View<const float, 2>& intrinsics,
                   ProjectionModel model = ProjectionModel::pinhole) {
  expect_shape(poses, {any_extent, 7});
  expect_shape(intrinsics, {intrinsics.shape[0] == 1 ? 1 : poses.shape[0], model == ProjectionModel::unified ? 5 : 4});
}

/// Validates `maps`, and divides the frame of each of `row_count` output rows into chunks. Without `chunk_count`, the
/// chunks have the device's default size.
PixelChunks make_pixel_chunks(const Context& context, const DisparityMaps& maps, std::int64_t row_count,
                              const IndexCheck& check, std::optional<int> chunk_count = {}) {
  check_cameras(maps.poses, maps.intrinsics, maps.model);
  const View<const float, 3>& disparities = maps.disparities;
  expect_shape(disparities, {any_extent, any_extent, any_extent});
  expect_contiguous(disparities, 1);
  const std::int64_t pixel_count = disparities.shape[1] * disparities.shape[2];
  if (pixel_count == 0) {
    throw InputError(fmt::format("{} has no pixels: its maps are {} x {}", disparities.name, disparities.shape[1],
                                 disparities.shape[2]));
  }
  expect_at_most(disparities.name, pixel_count, max_extent, "pixels in a frame");
  const int default_chunk_size = context.on_gpu() ? gpu_warp_size : cpu_pixel_chunk_size;
  const std::int64_t chunk_size = chunk_count ? (pixel_count + *chunk_count - 1) / *chunk_count : default_chunk_size;
  const std::int64_t chunks_per_frame = chunk_count.value_or((pixel_count + chunk_size - 1) / chunk_size);
  expect_at_most("the result", row_count * chunks_per_frame, INT_MAX / 2, "chunks of pixels");
  return {.maps = maps,
          .chunk_size = static_cast<int>(chunk_size),
          .chunks_per_frame = static_cast<int>(chunks_per_frame),
          .check = check};
}

template <int rank>
void expect_contiguous_rows(const View<float, rank>& output, const std::int64_t (&shape)[rank]) {
  expect_shape(output, shape);
  expect_contiguous(output, 1);
}

IndexGuard make_index_guard(const Context& context, const DisparityMaps& maps, Indices hosts, Indices targets) {
  return {context,
          {hosts, maps.poses.shape[0], maps.poses.name},
          {hosts, maps.disparities.shape[0], maps.disparities.name},
          {targets, maps.poses.shape[0], maps.poses.name}};
}

void expect_pinhole(const DisparityMaps& maps, const char* function_name) {
  if (maps.model != ProjectionModel::pinhole)
    throw InputError(fmt::format("model is unified, and {} supports only the pinhole model", function_name));
}

template <class Intrinsics>
void compute_frame_distances(const Context& context, const DisparityMaps& maps, Indices hosts, Indices targets,
                             float beta, View<float, 1> distances) {
  using Kernel = ComputeFrameDistances<Intrinsics>;
  expect_shape(distances, {hosts.size()});
  const IndexGuard guard = make_index_guard(context, maps, hosts, targets);
  const int warp_count = get_warps_per_block<Kernel>(context);
  const PixelChunks chunks = make_pixel_chunks(context, maps, hosts.size(), guard.get_check(),
                                               hosts.size() <= max_split_pair_count ? warp_count : 1);
  // The CPU takes seconds for all pairs of a long video, so it runs batches, between which the work can be canceled.
  const std::int64_t batch_size = context.on_gpu() ? max_extent : (1 << 26) / chunks.chunk_size + max_split_pair_count;
  for (std::int64_t first = 0; first < hosts.size(); first += batch_size) {
    context.report_progress("distances", static_cast<double>(first) / static_cast<double>(hosts.size()));
    const int pair_count = static_cast<int>(min(batch_size, hosts.size() - first));
    launch_thread_blocks(context, (pair_count * chunks.chunks_per_frame + warp_count - 1) / warp_count,
                         2 * sizeof(float) * warp_count,
                         Kernel{.chunks = chunks,
                                .first_pair = static_cast<int>(first),
                                .pair_count = pair_count,
                                .hosts = hosts,
                                .targets = targets,
                                .beta = beta,
                                .distances = distances});
  }
  guard.wait_and_validate();
}

template <class Intrinsics>
void filter_depths(const Context& context, const DisparityMaps& maps, Indices frames, View<const float, 1> thresholds,
                   const std::vector<int>& offsets, View<float, 3> counts) {
  using Kernel = CountConsistentViews<Intrinsics>;
  expect_shape(thresholds, {frames.size()});
  expect_contiguous_rows(counts, {frames.size(), maps.disparities.shape[1], maps.disparities.shape[2]});
  expect_at_most("offsets", std::ssize(offsets), max_filter_neighbours, "entries");
  const IndexGuard guard = make_index_guard(context, maps, frames, frames);
  Kernel kernel{.chunks = make_pixel_chunks(context, maps, frames.size(), guard.get_check()),
                .frames = frames,
                .thresholds = thresholds,
                .counts = counts,
                .offset_count = static_cast<int>(offsets.size()),
                .offsets = {}};
  std::ranges::copy(offsets, kernel.offsets);
  const int warp_count = get_warps_per_block<Kernel>(context);
  launch_thread_blocks(context, (frames.size() * kernel.chunks.chunks_per_frame + warp_count - 1) / warp_count,
                       Kernel::neighbor_bytes * offsets.size() * warp_count, kernel);
  guard.wait_and_validate();
}

}  // namespace
}  // namespace rayknit::learned

namespace rayknit {

void frame_distance(const Context& context, const DisparityMaps& maps, Indices hosts, Indices targets, float beta,
                    View<float, 1> distances) {
  if (maps.model == ProjectionModel::unified)
    return learned::compute_frame_distances<learned::UnifiedIntrinsics>(context, maps, hosts, targets, beta, distances);
  learned::compute_frame_distances<PinholeIntrinsics>(context, maps, hosts, targets, beta, distances);
}

void compute_covisibility_distances(const Context& context, const DisparityMaps& maps, Indices frames,
                                    View<float, 1> distances) {
  using Kernel = learned::ComputeCovisibilityDistances;
  learned::expect_pinhole(maps, "compute_covisibility_distances");
  expect_shape(distances, {frames.size()});
  const IndexGuard guard = learned::make_index_guard(context, maps, frames, frames);
  const int warp_count = get_warps_per_block<Kernel>(context);
  launch_thread_blocks(
      context, frames.size(), 2 * sizeof(float) * warp_count,
      Kernel{.chunks = learned::make_pixel_chunks(context, maps, frames.size(), guard.get_check(), warp_count),
             .frames = frames,
             .distances = distances});
  guard.wait_and_validate();
}

void projmap(const Context& context, const DisparityMaps& maps, Indices hosts, Indices targets,
             View<float, 4> positions, View<float, 3> valid) {
  learned::expect_pinhole(maps, "projmap");
  const auto [frame_count, height, width] = maps.disparities.shape;
  learned::expect_contiguous_rows(positions, {hosts.size(), height, width, 3});
  learned::expect_contiguous_rows(valid, {hosts.size(), height, width});
  const IndexGuard guard = learned::make_index_guard(context, maps, hosts, targets);
  const learned::PixelChunks chunks = learned::make_pixel_chunks(context, maps, hosts.size(), guard.get_check());
  launch_warps(context, static_cast<int>(hosts.size()) * chunks.chunks_per_frame,
               learned::ProjectMaps{
                   .chunks = chunks, .hosts = hosts, .targets = targets, .positions = positions, .valid = valid});
  guard.wait_and_validate();
}

void depth_filter(const Context& context, const DisparityMaps& maps, Indices frames, View<const float, 1> thresholds,
                  const std::vector<int>& offsets, View<float, 3> counts) {
  if (maps.model == ProjectionModel::unified)
    return learned::filter_depths<learned::UnifiedIntrinsics>(context, maps, frames, thresholds, offsets, counts);
  learned::filter_depths<PinholeIntrinsics>(context, maps, frames, thresholds, offsets, counts);
}

void iproj(const Context& context, const DisparityMaps& maps, View<float, 4> points) {
  const auto [frame_count, height, width] = maps.disparities.shape;
  learned::expect_contiguous_rows(points, {frame_count, height, width, 3});
  const learned::PixelChunks chunks = learned::make_pixel_chunks(context, maps, frame_count, {});
  if (maps.poses.shape[0] < frame_count) {
    throw InputError(fmt::format("{} has {} rows, and needs one for each of the {} frames in {}", maps.poses.name,
                                 maps.poses.shape[0], frame_count, maps.disparities.name));
  }
  const int chunk_count = static_cast<int>(frame_count) * chunks.chunks_per_frame;
  if (maps.model == ProjectionModel::unified)
    return launch_warps(context, chunk_count, learned::BackProjectMaps<learned::UnifiedIntrinsics>{chunks, points});
  launch_warps(context, chunk_count, learned::BackProjectMaps<PinholeIntrinsics>{chunks, points});
}

void reproject(const Context& context, View<const float, 2> poses, View<const float, 2> intrinsics,
               View<const float, 4> patches, Indices hosts, Indices targets, Indices patch_of_edge,
               View<float, 4> positions) {
  using Kernel = learned::ReprojectPatches;
  learned::check_cameras(poses, intrinsics);
  const std::int64_t side = patches.shape[3];
  expect_shape(patches, {any_extent, 3, side, side});
  if (side == 0) throw InputError(fmt::format("{} has no pixels: its patches are 0 x 0", patches.name));
  expect_at_most(patches.name, side * side, max_extent, "pixels in a patch");
  expect_at_most("the result", hosts.size() * side * side, INT_MAX / 2, "pixels");
  learned::expect_contiguous_rows(positions, {hosts.size(), 2, side, side});
  const IndexGuard guard(context, {hosts, poses.shape[0], poses.name}, {targets, poses.shape[0], poses.name},
                         {patch_of_edge, patches.shape[0], patches.name});
  launch_warps(context, static_cast<int>(hosts.size() + Kernel::edges_per_item - 1) / Kernel::edges_per_item,
               Kernel{.poses = poses,
                      .intrinsics = intrinsics,
                      .patches = patches,
                      .hosts = hosts,
                      .targets = targets,
                      .patch_of_edge = patch_of_edge,
                      .positions = positions,
                      .check = guard.get_check()});
  guard.wait_and_validate();
}

void interpolate_grids(const Context& context, View<const float, 3> grids, View<const float, 4> positions,
                       View<float, 3> values, View<float, 5> jacobians) {
  const auto [grid_count, grid_height, grid_width] = grids.shape;
  const std::int64_t height = positions.shape[1];
  const std::int64_t width = positions.shape[2];
  expect_shape(positions, {grid_count, height, width, 2});
  expect_contiguous(positions, 1);
  if (grid_height * grid_width == 0)
    throw InputError(fmt::format("{} has no nodes: its grids are {} x {}", grids.name, grid_height, grid_width));
  expect_at_most(grids.name, grid_height * grid_width, max_extent, "nodes in a grid");
  expect_at_most(positions.name, height * width, max_extent, "positions for a grid");
  learned::expect_contiguous_rows(values, {grid_count, height, width});
  learned::expect_contiguous_rows(jacobians, {grid_count, height, width, grid_height, grid_width});
  const int chunk_size = context.on_gpu() ? gpu_warp_size : learned::cpu_pixel_chunk_size;
  const int chunks_per_grid = static_cast<int>((height * width + chunk_size - 1) / chunk_size);
  expect_at_most(positions.name, grid_count * chunks_per_grid, INT_MAX / 2, "chunks of positions");
  launch_warps(context, static_cast<int>(grid_count) * chunks_per_grid,
               learned::InterpolateGrids{.grids = grids,
                                         .positions = positions,
                                         .values = values,
                                         .jacobians = jacobians,
                                         .chunk_size = chunk_size,
                                         .chunks_per_grid = chunks_per_grid});
}

void neighbors(const Context& context, Indices groups, Indices keys, View<std::int64_t, 1> previous,
               View<std::int64_t, 1> next) {
  using Kernel = learned::LinkNeighbors;
  expect_shape(keys, {groups.size()});
  expect_shape(previous, {groups.size()});
  expect_shape(next, {groups.size()});
  Scratch scratch(context.get_arena());
  Kernel kernel{.groups = groups,
                .keys = keys,
                .previous = previous,
                .next = next,
                .pairs = scratch.allocate<KeyPair>(groups.size()),
                .heads = nullptr,
                .has_overflowed = nullptr,
                .phase = {}};
  const auto run_phase = [&](Kernel::Phase phase) {
    kernel.phase = phase;
    launch_thread_blocks(context, compute_thread_block_count<Kernel>(groups.size()), 0, kernel);
  };
  // On a GPU, hash chains avoid the many launches of a sort. On the CPU, sorting is faster than traversing them.
  if (context.on_gpu()) {
    kernel.heads = scratch.allocate_zeroed<int>(groups.size());
    kernel.has_overflowed = static_cast<int*>(context.backend().acquire_result_buffer(sizeof(int)));
    run_phase(Kernel::Phase::list);
    run_phase(Kernel::Phase::search);
    context.backend().wait();
    if (*kernel.has_overflowed == 0) return;
  }
  run_phase(Kernel::Phase::fill_pairs);
  context.backend().sort(kernel.pairs, static_cast<int>(groups.size()));
  run_phase(Kernel::Phase::read_pairs);
}

}  // namespace rayknit
