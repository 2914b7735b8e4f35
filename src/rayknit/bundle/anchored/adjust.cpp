// Validates a dense or patch problem, and converts it to the solver's common representation.

#include "rayknit/bundle/anchored/adjust.h"

#include <fmt/format.h>

#include <algorithm>
#include <climits>
#include <cmath>

#include "rayknit/bundle/anchored/solver.h"
#include "rayknit/compute/view_checks.h"
#include "rayknit/core/error.h"

namespace rayknit {
namespace anchored {
namespace {

void check_frame_set(const FrameSet& set, const char* name, const View<float, 2>& poses) {
  const std::int64_t frame_count = poses.shape[0];
  if (!set.mask.empty() && std::ssize(set.mask) != frame_count) {
    throw InputError(
        fmt::format("{} has {} entries, and {} has {} rows", name, set.mask.size(), poses.name, frame_count));
  }
  if (set.mask.empty() &&
      (set.first < 0 || set.first > set.end.value_or(frame_count) || set.end.value_or(0) > frame_count)) {
    throw InputError(fmt::format("{} are the frames from {} up to {}, which is not a range within the {} rows of {}",
                                 name, set.first, set.end.value_or(frame_count), frame_count, poses.name));
  }
}

void check_options(const AnchoredOptions& options) {
  if (!is_in_range(options.iterations, max_anchored_iterations + 1)) {
    throw InputError(fmt::format("iterations is {}, and must be 0 to {}", options.iterations, max_anchored_iterations));
  }
  const auto check_value = [](const char* name, float value, bool is_valid, const char* requirement) {
    if (!is_valid) throw InputError(fmt::format("{} is {}, and must be {}", name, value, requirement));
  };
  for (const auto& [name, value] :
       {std::pair("relative_damping", options.relative_damping), {"absolute_damping", options.absolute_damping}}) {
    check_value(name, value, std::isfinite(value), "finite");
  }
  for (const auto& [name, value] : {std::pair("disparity_damping", options.disparity_damping),
                                    {"prior_weight", options.prior_weight},
                                    {"weight_scale", options.weight_scale}}) {
    check_value(name, value, std::isfinite(value) && value >= 0, "finite and not negative");
  }
  for (const auto& [name, value] : {std::pair("loss_scale_px", options.loss_scale_px),
                                    {"min_depth_ratio", options.min_depth_ratio},
                                    {"max_error_px", options.max_error_px}}) {
    check_value(name, value, value > 0, "positive");
  }
  check_value("margin_px", options.margin_px, !std::isnan(options.margin_px), "a number");
  check_value("min_disparity", options.min_disparity, !std::isnan(options.min_disparity), "a number");
}

/// Rejects a broadcast output array, in which several results would share one address.
template <int rank>
void expect_not_broadcast(const View<float, rank>& view, int axis_count = rank) {
  for (int axis = 0; axis < axis_count; ++axis) {
    if (view.size() > 0 && view.shape[axis] > 1 && view.strides[axis] == 0) {
      throw InputError(fmt::format("{} is modified in place, so it cannot be broadcast: pass a copy", view.name));
    }
  }
}

/// Returns the row stride of an array that must have `row_count` rows, or zero if it has one row that is broadcast.
template <class T, int rank>
std::int64_t get_row_stride(const View<T, rank>& view, std::int64_t row_count) {
  if (view.shape[0] == 1) return 0;
  if (view.shape[0] != row_count) {
    throw InputError(fmt::format("{} has {} rows, and must have 1 or {}", view.name, view.shape[0], row_count));
  }
  return view.strides[0];
}

/// Validates the options that free the intrinsics, and the arrays that they modify.
void check_free_intrinsics(PointType points, const AnchoredFrames& frames, const AnchoredOptions& options) {
  const auto& shared = options.shared_intrinsics;
  const int mode_count =
      (options.refine_focal_length ? 1 : 0) + (shared ? 1 : 0) + (options.free_focal_lengths ? 1 : 0);
  if (mode_count > 1)
    throw InputError("at most one of refine_focal_length, shared_intrinsics and free_focal_lengths may be set");
  if (mode_count > 0) expect_not_broadcast(frames.intrinsics);
  if (frames.distortion.data != nullptr) {
    expect_shape(frames.distortion, {2});
    expect_not_broadcast(frames.distortion);
    if (!shared && !options.free_focal_lengths)
      throw InputError("distortion is set, so shared_intrinsics or free_focal_lengths must be set too");
  }
  for (int i = 0; shared && i < node_size; ++i) {
    const float scale = shared->step_scales.at(i), mean = shared->prior_means.at(i);
    const float weight = shared->prior_weights.at(i);
    if (!std::isfinite(scale + mean + weight) || weight < 0) {
      throw InputError(
          fmt::format("parameter {} of shared_intrinsics has the step scale {}, the prior mean {} and the "
                      "prior weight {}; they must be finite, and the weight not negative",
                      i, scale, mean, weight));
    }
    if (i >= 4 && scale != 0 && frames.distortion.data == nullptr)
      throw InputError(fmt::format("shared_intrinsics frees k{}, so distortion must be set", i - 3));
  }
  if (!options.free_focal_lengths) return;
  check_frame_set(*options.free_focal_lengths, "free_focal_lengths", frames.poses);
  expect_shape(frames.intrinsics, {frames.poses.shape[0], 4});
  if (points == PointType::pixels || options.second_from_first)
    throw InputError("free_focal_lengths requires a patch problem without second_from_first");
}

Task make_task(PointType points, const AnchoredFrames& frames, const float* prior, const AnchoredOptions& options) {
  check_options(options);
  expect_shape(frames.poses, {any_extent, 7});
  expect_not_broadcast(frames.poses);
  const std::int64_t frame_count = frames.poses.shape[0];
  expect_at_most(frames.poses.name, frame_count, max_anchored_frames, "frames");
  expect_shape(frames.intrinsics, {any_extent, 4});
  get_row_stride(frames.intrinsics, frame_count);
  check_free_intrinsics(points, frames, options);
  expect_at_most(frames.hosts.name, frames.hosts.size(), max_anchored_edges, "edges");
  expect_shape(frames.targets, {frames.hosts.size()});
  check_frame_set(options.free_poses, "free_poses", frames.poses);
  check_frame_set(options.free_disparities, "free_disparities", frames.poses);
  Task task{.points = points, .problem = {}, .layout = {static_cast<int>(frame_count), options}, .build = {}};
  if (frames.pose_steps.data != nullptr) expect_shape(frames.pose_steps, {task.layout.get_pose_count(), node_size});
  if (frames.prior_scale_shift.data != nullptr) {
    expect_shape(frames.prior_scale_shift, {frame_count, 2});
    expect_not_broadcast(frames.prior_scale_shift);
    if (prior == nullptr)
      throw InputError(fmt::format("{} is set, so prior must be set too", frames.prior_scale_shift.name));
  }

  task.build.hosts = frames.hosts;
  task.build.targets = frames.targets;
  task.build.host_limit = task.build.target_limit = static_cast<int>(frame_count);
  Problem& arguments = task.problem;
  arguments.poses = frames.poses;
  arguments.intrinsics = frames.intrinsics;
  arguments.distortion = frames.distortion;
  if (const auto& shared = options.shared_intrinsics) {
    std::ranges::copy(shared->step_scales, arguments.unknowns.step_scales);
    std::ranges::copy(shared->prior_means, arguments.unknowns.prior_means);
    std::ranges::copy(shared->prior_weights, arguments.unknowns.prior_weights);
  }
  arguments.prior_scale_shift = frames.prior_scale_shift;
  arguments.pose_steps = frames.pose_steps;
  arguments.first_free = static_cast<int>(options.free_disparities.first);
  arguments.end_free = static_cast<int>(options.free_disparities.end.value_or(frame_count));
  arguments.relative_damping = options.relative_damping;
  arguments.absolute_damping = options.absolute_damping;
  arguments.disparity_damping = options.disparity_damping;
  arguments.prior_weight = options.prior_weight;
  arguments.weight_scale = options.weight_scale;
  arguments.loss = options.loss;
  arguments.loss_scale_px = options.loss_scale_px;
  arguments.has_second_camera = options.second_from_first.has_value();
  arguments.second_from_first = options.second_from_first.value_or(FramePose{});
  arguments.min_depth_ratio = options.min_depth_ratio;
  arguments.max_squared_error = square(options.max_error_px);
  arguments.margin_px = options.margin_px;
  arguments.min_disparity = options.min_disparity;
  arguments.holds_poses = options.holds_poses;
  arguments.droid_quirks = options.quirks == Quirks::droid && points == PointType::pixels;
  arguments.dpvo_quirks = options.quirks == Quirks::dpvo && points == PointType::patches;
  return task;
}

/// Throws an InputError that names the first edge that gives a patch a second host.
[[noreturn]] void throw_host_conflict(const Context& context, const PatchProblem& problem) {
  const std::vector<std::int64_t> hosts = download_indices(context, problem.hosts);
  const std::vector<std::int64_t> patches = download_indices(context, problem.patch_of_edge);
  std::vector<std::int64_t> patch_hosts(problem.patches.shape[0], -1);
  std::size_t edge = 0;
  for (; edge + 1 < hosts.size(); ++edge) {
    std::int64_t& host = patch_hosts.at(patches[edge]);
    if (host >= 0 && host != hosts[edge]) break;
    host = hosts[edge];
  }
  throw InputError(fmt::format("{}[{}] is {}, but an earlier edge gives patch {} the host {}: a patch has one host",
                               problem.hosts.name, edge, hosts[edge], patches[edge], patch_hosts.at(patches[edge])));
}

AnchoredSummary adjust_patches(const Context& context, const PatchProblem& problem, const AnchoredOptions& options) {
  Task task = make_task(PointType::patches, problem, problem.prior.data, options);
  const View<float, 4>& patches = problem.patches;
  const std::int64_t patch_count = patches.shape[0];
  const std::int64_t side = patches.shape[3];
  expect_shape(patches, {patch_count, 3, max(side, std::int64_t{1}), max(side, std::int64_t{1})});
  expect_not_broadcast(patches, 2);
  expect_shape(problem.patch_of_edge, {problem.hosts.size()});
  task.build.patches = problem.patch_of_edge;
  task.build.patch_limit = static_cast<int>(patch_count);

  Problem& arguments = task.problem;
  const auto make_patch_field = []<class T>(T* data, std::int64_t stride) {
    return Field<T>{data, patches_per_group * stride, stride};
  };
  // DPVO uses cell (1, 1) as the centre, regardless of the patch size.
  const std::int64_t centre = arguments.dpvo_quirks ? min(side - 1, std::int64_t{1}) : side / 2;
  const float* centres = patches.data + centre * (patches.strides[2] + patches.strides[3]);
  arguments.x = make_patch_field(centres, patches.strides[0]);
  arguments.y = make_patch_field(centres + patches.strides[1], patches.strides[0]);
  arguments.disparities = make_patch_field(centres + 2 * patches.strides[1], patches.strides[0]);
  arguments.cells = make_patch_field(patches.data + 2 * patches.strides[1], patches.strides[0]);
  arguments.side = static_cast<int>(side);
  arguments.cell_strides[0] = patches.strides[2];
  arguments.cell_strides[1] = patches.strides[3];
  const auto make_edge_field = [&](const View<const float, 2>& view) {
    expect_shape(view, {problem.hosts.size(), 2});
    expect_at_most(view.name, view.shape[0] * std::abs(view.strides[0]), INT_MAX, "elements from its start to its end");
    return EdgeField{view.data, view.strides[0], view.strides[1]};
  };
  arguments.positions = make_edge_field(problem.positions);
  arguments.weights = make_edge_field(problem.weights);
  if (problem.damping.data != nullptr)
    arguments.damping = make_patch_field(problem.damping.data, get_row_stride(problem.damping, patch_count));
  if (problem.prior.data != nullptr) {
    expect_shape(problem.prior, {patch_count});
    arguments.prior = make_patch_field(problem.prior.data, problem.prior.strides[0]);
  }

  Solution solution = solve(context, std::move(task), options);
  if (solution.status == SolverStatus::invalid_index) {
    const std::int64_t pose_count = problem.poses.shape[0];
    expect_in_range(context, {{problem.hosts, pose_count, problem.poses.name},
                              {problem.targets, pose_count, problem.poses.name},
                              {problem.patch_of_edge, patch_count, patches.name}});
  }
  if (solution.status == SolverStatus::host_conflict) throw_host_conflict(context, problem);
  solution.summary.active_frames = 0;
  return solution.summary;
}

}  // namespace

Task make_dense_task(const DenseProblem& problem, const AnchoredOptions& options) {
  Task task = make_task(PointType::pixels, problem, problem.prior.data, options);
  const View<float, 3>& disparities = problem.disparities;
  const auto [frame_count, height, width] = disparities.shape;
  expect_shape(disparities, {frame_count, height, width});
  expect_at_most(disparities.name, height * width, max_extent, "pixels in a frame");
  if (height * width == 0)
    throw InputError(
        fmt::format("{} has frames of {} x {} pixels, and needs at least one pixel", disparities.name, width, height));
  expect_contiguous(disparities, 1);
  expect_not_broadcast(disparities);
  if (frame_count < task.layout.get_end_frame()) {
    throw InputError(fmt::format("{} has {} rows, and frame {} is free", disparities.name, frame_count,
                                 task.layout.get_end_frame() - 1));
  }
  BuildGraph& build = task.build;
  build.host_limit = static_cast<int>(min(frame_count, problem.poses.shape[0]));
  build.free_frame_count = task.layout.get_pose_count();
  const std::int64_t max_active_frame_count =
      min(problem.hosts.size() + build.free_frame_count, std::int64_t{build.host_limit});
  expect_at_most(disparities.name,
                 max_active_frame_count * (height * width / get_chunk_size(PointType::pixels, Processor::gpu) + 1),
                 INT_MAX / 2, "chunks of 128 active pixels");

  Problem& arguments = task.problem;
  arguments.width = static_cast<int>(width);
  arguments.pixel_count = static_cast<int>(height * width);
  arguments.disparities = {disparities.data, disparities.strides[0], 1};
  arguments.cells = {disparities.data, disparities.strides[0], 1};
  const auto make_edge_field = [&](const View<const float, 4>& view) {
    expect_shape(view, {problem.hosts.size(), 2, disparities.shape[1], disparities.shape[2]});
    expect_contiguous(view, 2);
    return EdgeField{view.data, view.strides[0], view.strides[1]};
  };
  arguments.positions = make_edge_field(problem.positions);
  arguments.weights = make_edge_field(problem.weights);
  const auto make_frame_field = [&]<class T>(const View<T, 3>& view, std::int64_t row_count) {
    if (view.data == nullptr) return Field<T>{};
    expect_shape(view, {row_count, disparities.shape[1], disparities.shape[2]});
    expect_contiguous(view, 1);
    return Field<T>{view.data, view.strides[0], 1};
  };
  arguments.prior = make_frame_field(problem.prior, frame_count);
  arguments.damping = make_frame_field(problem.damping, any_extent);
  if (arguments.damping.data != nullptr) {
    const std::int64_t row_count = problem.damping.shape[0];
    arguments.damping.group_stride = get_row_stride(problem.damping, arguments.droid_quirks ? row_count : frame_count);
    if (arguments.droid_quirks && row_count != 1)
      build.expected_strip_count = row_count > 0 ? static_cast<int>(row_count) : -1;
  }
  arguments.disparity_steps = make_frame_field(problem.disparity_steps, any_extent);
  const std::int64_t step_row_count =
      build.expected_strip_count != 0 ? build.expected_strip_count : max_active_frame_count;
  if (arguments.disparity_steps.data != nullptr && problem.disparity_steps.shape[0] < step_row_count) {
    throw InputError(fmt::format("{} has {} rows, and must have at least {}", problem.disparity_steps.name,
                                 problem.disparity_steps.shape[0], step_row_count));
  }
  return task;
}

AnchoredSummary solve_dense_task(const Context& context, Task task, const DenseProblem& problem,
                                 const AnchoredOptions& options) {
  const Solution solution = solve(context, std::move(task), options);
  if (solution.status == SolverStatus::invalid_index) {
    const std::int64_t pose_count = problem.poses.shape[0];
    expect_in_range(context, {{problem.hosts, pose_count, problem.poses.name},
                              {problem.hosts, problem.disparities.shape[0], problem.disparities.name},
                              {problem.targets, pose_count, problem.poses.name}});
  }
  if (solution.status == SolverStatus::wrong_row_count) {
    throw InputError(fmt::format("{} has {} rows, and must have 1, or {}: one for each frame that is in {} or free",
                                 problem.damping.name, problem.damping.shape[0], solution.summary.active_frames,
                                 problem.hosts.name));
  }
  return solution.summary;
}

}  // namespace anchored

AnchoredSummary adjust(const Context& context, const DenseProblem& problem, const AnchoredOptions& options) {
  return anchored::solve_dense_task(context, anchored::make_dense_task(problem, options), problem, options);
}

AnchoredSummary adjust(const Context& context, const PatchProblem& problem, const AnchoredOptions& options) {
  return anchored::adjust_patches(context, problem, options);
}

}  // namespace rayknit
