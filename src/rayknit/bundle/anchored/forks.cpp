#include "rayknit/bundle/anchored/forks.h"

#include <climits>
#include <utility>

#include "rayknit/bundle/anchored/solver.h"
#include "rayknit/compute/view_checks.h"
#include "rayknit/core/error.h"

namespace rayknit::anchored {
namespace {

/// Validates `terms`, and returns the frames of each.
std::vector<FramePair> download_frame_pairs(const Context& context, const PairTerms& terms,
                                            const View<float, 2>& poses) {
  const std::int64_t pair_count = terms.first.size();
  expect_at_most(terms.first.name, pair_count, INT_MAX / AddPairTerms::blocks_per_pair, "terms");
  expect_shape(terms.second, {pair_count});
  expect_shape(terms.hessians, {4 * pair_count, similarity_size, similarity_size});
  expect_shape(terms.gradients, {2 * pair_count, similarity_size});
  const std::vector<std::int64_t> first = download_indices(context, terms.first);
  const std::vector<std::int64_t> second = download_indices(context, terms.second);
  const std::int64_t frame_count = poses.shape[0];
  std::vector<FramePair> pairs(pair_count);
  for (std::int64_t i = 0; i < pair_count; ++i) {
    if (!is_in_range(first[i], frame_count) || !is_in_range(second[i], frame_count))
      expect_in_range(context, {{terms.first, frame_count, poses.name}, {terms.second, frame_count, poses.name}});
    pairs[i] = {static_cast<int>(first[i]), static_cast<int>(second[i])};
  }
  return pairs;
}

void expect_fixed_intrinsics(const Task& task) {
  if (task.layout.get_free_intrinsics() != FreeIntrinsics::none)
    throw InputError("refine_focal_length or shared_intrinsics is set, and this function requires fixed intrinsics");
}

}  // namespace

AnchoredSummary adjust_with_megasam_quirks(const Context& context, const DenseProblem& problem,
                                           const AnchoredOptions& options, View<float, 1> focal_step) {
  Task task = make_dense_task(problem, options);
  if (focal_step.data != nullptr) expect_shape(focal_step, {1});
  task.problem.link_damping = std::exchange(task.problem.relative_damping, 0);
  task.problem.unknowns.has_additive_focal_step = options.refine_focal_length;
  task.problem.focal_step = focal_step.data;
  task.updates_disparities_once = true;
  return solve_dense_task(context, std::move(task), problem, options);
}

AnchoredSummary compute_similarity_step(const Context& context, DenseProblem problem, const PairTerms& terms,
                                        AnchoredOptions options) {
  expect_shape(problem.poses, {any_extent, similarity_size + 1});
  expect_shape(problem.pose_steps, {any_extent, similarity_size});
  // The views now end before the scale, which the kernels address as one more column.
  --problem.poses.shape[1];
  --problem.pose_steps.shape[1];
  options.iterations = 1;
  options.holds_poses = true;
  Task task = make_dense_task(problem, options);
  expect_fixed_intrinsics(task);
  task.problem.has_pose_scales = true;
  task.pair_terms = terms;
  task.layout.add_scale_nodes(download_frame_pairs(context, terms, problem.poses));
  return solve_dense_task(context, std::move(task), problem, options);
}

int linearize_disparities(const Context& context, DenseProblem problem, AnchoredOptions options,
                          View<float, 3> curvatures, View<float, 3> gradients) {
  options.iterations = 0;
  options.free_poses = FrameSet::none();
  options.final_cost = false;
  // The gradients have the layout of the steps, so the same checks apply.
  problem.disparity_steps = gradients;
  Task task = make_dense_task(problem, options);
  expect_fixed_intrinsics(task);
  expect_shape(curvatures, gradients.shape);
  expect_contiguous(curvatures, 1);
  task.curvatures = {curvatures.data, curvatures.strides[0], 1};
  task.gradients = task.problem.disparity_steps;
  return solve_dense_task(context, std::move(task), problem, options).active_frames;
}

}  // namespace rayknit::anchored
