#include "rayknit/bundle/anchored/kernels/exact_sums.h"
#include "rayknit/bundle/cholesky/kernels/dense.h"

namespace rayknit::RAYKNIT_TARGET {
namespace {

using namespace anchored;

static_assert(node_size == cholesky::block_side && cholesky::tile_side % node_size == 0);

/// A step with a larger component, or with a NaN, has failed.
constexpr double max_step = 1e12;

/// Solves a block-diagonal system, with one thread per block. It arises if the hosts and disparities are fixed.
DEVICE bool solve_block_diagonal(const cholesky::Trapezoid& a, int block_count, double* solution) {
  bool is_definite = true;
  for (int block = get_rank_in_block(); block < block_count; block += get_block_thread_count()) {
    Pivot pivot{};
    is_definite =
        pivot.factorize(a.get_block_origin(block) + cholesky::block_side * block, a.get_stride(block)) && is_definite;
    double x[cholesky::block_side];
    UNROLL
    for (int j = 0; j < cholesky::block_side; ++j)
      x[j] = a.get_block_origin(block)[j * a.get_stride(block) + cholesky::block_side * block_count];
    pivot.solve_lower(x);
    pivot.solve_upper(x);
    UNROLL
    for (int j = 0; j < cholesky::block_side; ++j) solution[cholesky::block_side * block + j] = x[j];
  }
  sync_block();
  return is_definite;
}

/// Solves the reduced system in the scratch memory that follows `solution`. Returns false on at least one thread if the
/// system is not positive definite.
DEVICE bool solve_window(const UpdateNodes& kernel, double* solution) {
  const int block_count = kernel.nodes.count;
  const int unknown_count = node_size * block_count;
  const cholesky::Trapezoid a{solution + unknown_count + cholesky::pivot_size * block_count,
                              unknown_count + lane_count};
  auto* pivots = reinterpret_cast<Pivot*>(solution + unknown_count);
  const ExactSums& sums = kernel.sums;
  bool is_coupled = false;
  // Each thread processes one row of a block column, and reads all of it before it writes.
  for (int block = get_warp_index(); block < block_count; block += get_block_warp_count()) {
    const int column = node_size * block;
    for (int row = column + get_rank_in_warp(); row < a.height; row += warp_size) {
      const std::ptrdiff_t offset =
          row < unknown_count ? sums.index.get_entry_offset(row, column) : sums.index.get_rhs_offset() + column;
      const int stride = row < unknown_count ? cholesky::tile_side : 1;
      double values[node_size];
      UNROLL
      for (int j = 0; j < node_size; ++j) values[j] = row <= unknown_count ? read_sum(sums, offset + j * stride) : 0;
      UNROLL
      for (int j = 0; j < node_size; ++j) {
        is_coupled = is_coupled || (row >= column + node_size && row < unknown_count && values[j] != 0);
        if (row <= unknown_count) clear_sum(sums, offset + j * stride);
        a.get_block_origin(block)[j * a.get_stride(block) + row] =
            row == column + j ? cholesky::compute_damped_diagonal(values[j], kernel.problem.relative_damping,
                                                                  kernel.problem.absolute_damping)
                              : values[j];
      }
    }
  }
  if (!any_in_block(is_coupled)) return solve_block_diagonal(a, block_count, solution);
  const bool is_definite = factorize_trapezoid(a, block_count, unknown_count + 1, 0, pivots);
  if (get_warp_index() == 0) substitute_back(a, block_count, pivots, solution);
  sync_block();
  return is_definite;
}

DEVICE void update_intrinsics(const Problem& problem, int row, const double* step) {
  const PinholeIntrinsics camera =
      problem.unknowns.apply_step({PinholeIntrinsics::read(problem.intrinsics, row), {}}, step, 1.).pinhole;
  problem.intrinsics(row, 0) = camera.fx;
  problem.intrinsics(row, 1) = camera.fy;
  problem.intrinsics(row, 2) = camera.cx;
  problem.intrinsics(row, 3) = camera.cy;
}

DEVICE void update_node(const UpdateNodes& kernel, int node, const double* solution, bool failed) {
  const Problem& problem = kernel.problem;
  const Nodes::Owner owner = kernel.nodes.get_owner(node);
  double x[node_size];
  NodeUpdate update{};
  UNROLL
  for (int i = 0; i < node_size; ++i) {
    x[i] = failed ? 0 : solution[node_size * node + i];
    // DROID-SLAM omits the first free pose's step from the disparities' step.
    update.step[i] = problem.droid_quirks && owner.rank == 0 ? 0.f : static_cast<float>(x[i]);
  }
  if (owner.kind == Nodes::Owner::pose) {
    update.previous_pose = FramePose::read(problem.poses, owner.frame);
    if (!failed && !problem.holds_poses)
      update.previous_pose.apply_twist({x[0], x[1], x[2]}, {x[3], x[4], x[5]}).write(problem.poses, owner.frame);
    UNROLL
    for (int i = 0; i < node_size; ++i) {
      if (problem.pose_steps.data != nullptr) problem.pose_steps(owner.rank, i) = static_cast<float>(x[i]);
    }
  } else if (owner.kind == Nodes::Owner::prior) {
    problem.prior_scale_shift(owner.frame, 0) += update.step[0];
    problem.prior_scale_shift(owner.frame, 1) += update.step[1];
  } else if (owner.kind == Nodes::Owner::frame_focal) {
    update_intrinsics(problem, owner.frame, x);
  } else if (owner.kind == Nodes::Owner::scales) {
    UNROLL
    for (int i = 0; i < node_size; ++i) {
      if (owner.rank + i < kernel.nodes.pose_count)
        problem.pose_steps(owner.rank + i, node_size) = static_cast<float>(x[i]);
    }
  } else if (problem.focal_step != nullptr) {
    *problem.focal_step = update.step[0];
  } else if (problem.distortion.data != nullptr) {
    const RadialDistortion distortion =
        problem.unknowns.apply_step({{}, {problem.distortion(0), problem.distortion(1)}}, x, 1.).distortion;
    problem.distortion(0) = distortion.k1;
    problem.distortion(1) = distortion.k2;
  }
  kernel.updates[node] = update;
}

}  // namespace

DEVICE void run(const ApplyDamping& kernel, const ThreadBlock& thread_block) {
  const cholesky::TileIndex& index = kernel.sums.index;
  const auto move_sum = [&](std::ptrdiff_t offset, bool on_diagonal) ALWAYS_INLINE {
    const double sum = read_sum(kernel.sums, offset);
    clear_sum(kernel.sums, offset);
    kernel.values[offset] =
        on_diagonal ? cholesky::compute_damped_diagonal(sum, kernel.relative_damping, kernel.absolute_damping) : sum;
  };
  for_each_item(thread_block, index.tile_count, [&](int tile) ALWAYS_INLINE {
    const int column = index.columns[tile];
    const bool on_diagonal = tile + 1 == index.row_starts[column + 1];
    for (int i = get_rank_in_block(); i < cholesky::tile_area; i += get_block_thread_count()) {
      move_sum(std::ptrdiff_t{tile} * cholesky::tile_area + i, on_diagonal && i % (cholesky::tile_side + 1) == 0);
    }
    for (int i = get_rank_in_block(); on_diagonal && i < cholesky::tile_side; i += get_block_thread_count()) {
      move_sum(index.get_rhs_offset() + column * cholesky::tile_side + i, false);
    }
  });
}

DEVICE void run(const UpdateNodes& kernel, const ThreadBlock& thread_block) {
  const Graph::Counts counts = *kernel.graph.counts;
  const bool is_reporting_thread = get_rank_in_block() == get_block_thread_count() - 1;
  const double cost = is_reporting_thread ? read_sum(kernel.sums, kernel.sums.get_cost_offset()) : 0;
  const double observation_count = is_reporting_thread ? read_sum(kernel.sums, kernel.sums.get_cost_offset() + 1) : 0;
  const bool has_update = counts.status == 0 && kernel.nodes.count > 0;
  auto* scratch = reinterpret_cast<double*>(thread_block.scratch);
  const double* solution = kernel.solution != nullptr ? kernel.solution : scratch;
  bool failed = false;
  if (has_update) {
    failed = kernel.solution != nullptr ? *kernel.indefinite != 0 : !solve_window(kernel, scratch);
    for (int i = get_rank_in_block(); i < node_size * kernel.nodes.count; i += get_block_thread_count()) {
      failed = failed || !(abs(solution[i]) < max_step);
    }
    failed = any_in_block(failed);
  }
  if (is_reporting_thread) {
    clear_sum(kernel.sums, kernel.sums.get_cost_offset());
    clear_sum(kernel.sums, kernel.sums.get_cost_offset() + 1);
    // DROID-SLAM continues after a failed step, with unchanged poses.
    if (failed && !kernel.problem.droid_quirks)
      kernel.graph.counts->status = static_cast<int>(SolverStatus::failed_step);
    kernel.result->get_iterations()[kernel.iteration] = {cost, observation_count, failed ? 1 : 0};
    if (kernel.is_last) {
      kernel.result->counts = counts;
      publish_flag_to_host(&kernel.result->is_complete);
    }
  }
  if (!has_update) return;
  for (int node = get_rank_in_block(); node < kernel.nodes.count; node += get_block_thread_count()) {
    update_node(kernel, node, solution, failed);
  }
  if (failed || kernel.nodes.focal == no_node) return;
  for (int row = get_rank_in_block(); row < kernel.problem.intrinsics.shape[0]; row += get_block_thread_count())
    update_intrinsics(kernel.problem, row, solution + node_size * kernel.nodes.focal);
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_THREAD_BLOCK_KERNEL(anchored::ApplyDamping);
RAYKNIT_THREAD_BLOCK_KERNEL(anchored::UpdateNodes);
