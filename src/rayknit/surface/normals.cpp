#include "rayknit/surface/normals.h"

#include <fmt/format.h>

#include <bit>
#include <cmath>
#include <utility>

#include "rayknit/compute/launch.h"
#include "rayknit/compute/view_checks.h"
#include "rayknit/core/error.h"
#include "rayknit/surface/normals/kernel_args.h"

namespace rayknit {
namespace surface {
namespace {

/// Number of points that a CPU thread fits between two cancellation checks. It is a multiple of every pack width.
constexpr std::int64_t batch_size_per_thread = 1 << 17;

void check_options(const NormalOptions& options) {
  if (options.k < 3 || options.k > max_normal_neighbours) {
    throw InputError(fmt::format("k is {}, and must be from 3 to {}", options.k, max_normal_neighbours));
  }
  const auto [x, y, z] = options.viewpoint.value_or(Vec3d{});
  if (!std::isfinite(x) || !std::isfinite(y) || !std::isfinite(z)) {
    throw InputError(fmt::format("viewpoint is ({}, {}, {}), and must be finite", x, y, z));
  }
}

template <class Kernel>
void launch_per_index(const Context& context, std::int64_t count, const Kernel& kernel) {
  launch_thread_blocks(context, compute_thread_block_count<Kernel>(count), 0, kernel);
}

int download_int(const Context& context, const int* device_value) {
  int value = 0;
  context.backend().download(&value, device_value, sizeof value);
  return value;
}

/// Sorts `count` ids along the Hilbert curve, alternating between `ids` and `scratch_ids`, and returns the array that
/// holds the result. Each round shrinks an overfull run's box by a factor of 1024, so there are few rounds.
template <class T>
const std::int32_t* sort_along_hilbert_curve(const Context& context, View<const T, 2> points, int count,
                                             std::int32_t* ids, std::int32_t* scratch_ids) {
  constexpr int digit_count = 1 << HilbertOrder::digit_bits;
  using Phase = SortHilbertRuns::Phase;
  Backend& backend = context.backend();
  Scratch scratch(context.get_arena());
  SortHilbertRuns sort{.phase = {},
                       .order = {.count = count,
                                 .ids = ids,
                                 .runs = scratch.allocate_zeroed<std::int32_t>(points.shape[0]),
                                 .codes = scratch.allocate<std::int32_t>(points.shape[0])},
                       .digits = scratch_ids,
                       .permutation = scratch.allocate<std::int32_t>(count),
                       .keys = scratch.allocate<std::int64_t>(count),
                       .has_overfull_run = scratch.allocate<int>(1)};
  auto* starts = scratch.allocate<std::int32_t>(max(count, digit_count) + 1);
  const std::size_t bound_count = std::size_t{6} * (count / HilbertOrder::max_cell_points + 1);
  auto* bounds = scratch.allocate<std::uint64_t>(bound_count);

  const auto run_phase = [&](Phase phase) {
    sort.phase = phase;
    launch_per_index(context, count, sort);
  };
  const auto sort_by = [&](Phase digits, int key_count) {
    run_phase(digits);
    backend.order_by_key(sort.digits, 1, count, key_count, sort.permutation, starts);
    run_phase(Phase::permute);
    std::swap(sort.order.ids, sort.digits);
  };
  for (bool is_first_round = true; is_first_round || download_int(context, sort.has_overfull_run) != 0;
       is_first_round = false) {
    backend.clear(bounds, bound_count * sizeof *bounds);
    backend.clear(sort.has_overfull_run, sizeof(int));
    for (const auto phase :
         {ComputeHilbertCodes<T>::Phase::compute_bounds, ComputeHilbertCodes<T>::Phase::compute_codes}) {
      launch_per_index(context, count, ComputeHilbertCodes<T>{phase, points, sort.order, bounds});
    }
    sort_by(Phase::low_digits, digit_count);
    sort_by(Phase::high_digits, digit_count);
    if (!is_first_round) sort_by(Phase::run_digits, count);
    run_phase(Phase::join_keys);
    run_phase(Phase::split);
  }
  return sort.order.ids;
}

template <class T>
PointTree<T> build_tree(const Context& context, Scratch& scratch, View<const T, 2> points, const std::int32_t* ids,
                        int count) {
  using Tree = PointTree<T>;
  const int used_leaf_count = (count + Tree::leaf_size - 1) / Tree::leaf_size;
  const int leaf_count = static_cast<int>(std::bit_ceil(static_cast<unsigned>(used_leaf_count)));
  const Tree tree{count, leaf_count, scratch.allocate<Vec3<T>>(used_leaf_count * Tree::leaf_size),
                  scratch.allocate<typename Tree::Box>(2 * leaf_count)};
  for (int level = leaf_count; level > 0; level /= 2)
    launch_per_index(context, level, BuildPointTree<T>{points, ids, tree, level});
  return tree;
}

template <class T>
NormalSummary compute_normals(const Context& context, View<const T, 2> points, View<float, 2> normals,
                              View<float, 1> curvatures, const NormalOptions& options) {
  check_options(options);
  expect_shape(points, {any_extent, 3});
  expect_at_most(points.name, points.shape[0], max_extent, "points");
  const int point_count = static_cast<int>(points.shape[0]);
  expect_shape(normals, {point_count, 3});
  if (curvatures.data != nullptr) expect_shape(curvatures, {point_count});
  if (point_count == 0) return {};

  Scratch scratch(context.get_arena());
  auto* is_finite = scratch.allocate<std::int32_t>(point_count);
  auto* finite_ids = scratch.allocate<std::int32_t>(point_count);
  launch_per_index(context, point_count, MarkFinitePoints<T>{points, is_finite, normals, curvatures});
  const int count = context.backend().find_nonzero(is_finite, point_count, finite_ids);
  if (count == 0) return {.not_finite = point_count};
  const std::int32_t* ids = sort_along_hilbert_curve(context, points, count, finite_ids, is_finite);

  FitNormals<T> fit{.tree = build_tree(context, scratch, points, ids, count),
                    .ids = ids,
                    .begin = 0,
                    .end = 0,
                    .k = min(options.k, count),
                    .has_viewpoint = options.viewpoint.has_value(),
                    .viewpoint = options.viewpoint.value_or(Vec3d{}),
                    .normals = normals,
                    .curvatures = curvatures,
                    .degenerate_count = scratch.allocate_zeroed<int>(1)};
  const int lanes_per_block = context.on_gpu() ? FitNormals<T>::warp_count * gpu_warp_size : max_lane_count;
  const std::int64_t batch_size = context.on_gpu() ? count : batch_size_per_thread * context.threads().count();
  for (; fit.begin < count; fit.begin = fit.end) {
    context.report_progress("normals", static_cast<double>(fit.begin) / count);
    fit.end = static_cast<int>(min<std::int64_t>(fit.begin + batch_size, count));
    launch_thread_blocks(context, compute_thread_block_count<FitNormals<T>>(fit.end - fit.begin),
                         sizeof(std::int32_t) * fit.k * lanes_per_block, fit);
  }
  return {.not_finite = point_count - count, .degenerate = download_int(context, fit.degenerate_count)};
}

}  // namespace
}  // namespace surface

NormalSummary estimate_normals(const Context& context, View<const float, 2> points, View<float, 2> normals,
                               View<float, 1> curvatures, const NormalOptions& options) {
  return surface::compute_normals(context, points, normals, curvatures, options);
}

NormalSummary estimate_normals(const Context& context, View<const double, 2> points, View<float, 2> normals,
                               View<float, 1> curvatures, const NormalOptions& options) {
  return surface::compute_normals(context, points, normals, curvatures, options);
}

}  // namespace rayknit
