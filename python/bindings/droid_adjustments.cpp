// Bindings of dense adjustment with the signatures and settings of DROID-SLAM and its forks.

#include <fmt/format.h>

#include <bit>
#include <cmath>

#include "anchored.h"
#include "bindings.h"
#include "rayknit/bundle/anchored/forks.h"
#include "rayknit/compute/view_checks.h"
#include "rayknit/core/error.h"

namespace rayknit::python {
namespace {

using nb::handle;

/// The second camera of DROID-SLAM's stereo edges.
constexpr FramePose droid_second_from_first{{}, {-0.1f, 0, 0}};

AnchoredOptions make_droid_options(FrameSet free_poses, int iterations, float lm, float ep) {
  if (!std::isfinite(lm) || !std::isfinite(ep))
    throw InputError(fmt::format("lm and ep are {} and {}, and must be finite", lm, ep));
  return {.iterations = iterations,
          .free_poses = std::move(free_poses),
          .relative_damping = lm,
          .absolute_damping = ep,
          .prior_weight = 0.05f,
          .weight_scale = 0.001f,
          .min_depth_ratio = 0.25f,
          .min_disparity = -std::numeric_limits<float>::infinity(),
          .final_cost = false,
          .quirks = Quirks::droid};
}

/// Accepts any shape whose element count is a multiple of a frame's pixel count.
View<const float, 3> read_eta(ArrayCall& call, handle eta, const View<float, 3>& disps) {
  const auto values = call.get_merged_view<const float, 1>(ArrayCall::to_float32(eta, "eta"), "eta");
  const std::int64_t pixel_count = std::max<std::int64_t>(disps.shape[1] * disps.shape[2], 1);
  if (values.size() % pixel_count != 0) {
    throw InputError(fmt::format("eta has {} elements, which is not a multiple of the {} pixels of a frame",
                                 values.size(), pixel_count));
  }
  return view_of(values.data, {values.size() / pixel_count, disps.shape[1], disps.shape[2]}, "eta");
}

/// An output [row count, H W] whose row count is known only after the graph is built.
class FrameRows {
 public:
  FrameRows(ArrayCall& call, std::int64_t max_row_count, const View<float, 3>& disps)
      : result_(call.allocate_result<float>({max_row_count, disps.shape[1] * disps.shape[2]})),
        view_(view_of(result_.view.data, {max_row_count, disps.shape[1], disps.shape[2]})) {}

  [[nodiscard]] const View<float, 3>& get_view() const { return view_; }
  [[nodiscard]] nb::object get_first_rows(int row_count) const {
    return row_count == view_.shape[0] ? result_.array : nb::object(result_.array[nb::slice(row_count)]);
  }

 private:
  ArrayCall::Result<float, 2> result_;
  View<float, 3> view_;
};

/// Calls solve(context) with outputs for the last steps in `problem`, and returns them as [dx, dz]. `options` must have
/// a pose window. `disps_sens` and `eta` are read only if the disparities are free.
nb::list solve_for_steps(ArrayCall& call, const char* function_name, DenseProblem& problem, handle disps_sens,
                         handle eta, const AnchoredOptions& options, int pose_step_size, auto solve) {
  const std::int64_t pose_count = *options.free_poses.end - options.free_poses.first;
  const auto dx = call.allocate_result<float>({pose_count, pose_step_size});
  problem.pose_steps = dx.view;
  std::optional<FrameRows> dz;
  if (options.free_disparities.contains(0)) {
    problem.prior = call.get_optional_view<const float, 3>(disps_sens, "disps_sens");
    problem.damping = read_eta(call, eta, problem.disparities);
    const std::int64_t max_row_count = problem.damping.shape[0] != 1
                                           ? problem.damping.shape[0]
                                           : std::min(problem.disparities.shape[0], problem.hosts.size() + pose_count);
    problem.disparity_steps = dz.emplace(call, max_row_count, problem.disparities).get_view();
  }
  const AnchoredSummary summary = call.run(solve);
  if (summary.failed_step &&
      PyErr_WarnFormat(PyExc_RuntimeWarning, 2,
                       "%s: the reduced pose system is not positive definite, so the poses were not updated",
                       function_name) != 0) {
    throw nb::python_error();
  }
  nb::list steps;
  steps.append(options.iterations > 0 ? dx.array : nb::none());
  steps.append(options.iterations > 0 && dz ? dz->get_first_rows(summary.active_frames) : nb::none());
  return steps;
}

nb::list run_droid_ba(handle poses, handle disps, handle intrinsics, handle disps_sens, handle targets, handle weights,
                      handle eta, handle ii, handle jj, std::int64_t t0, std::int64_t t1, int iterations, float lm,
                      float ep, handle motion_only, handle depth_only, bool has_stereo_edges) {
  ArrayCall call(poses, "poses");
  DenseProblem problem = read_dense_problem(call, read_frames(call, poses, intrinsics, ii, jj, IntrinsicsMode::fixed),
                                            disps, targets, weights);
  AnchoredOptions options = make_droid_options(make_pose_window(t0, t1, problem.poses), iterations, lm, ep);
  if (has_stereo_edges) options.second_from_first = droid_second_from_first;
  if (nb::bool_(motion_only)) {
    options.free_disparities = FrameSet::none();
  } else {
    options.holds_poses = static_cast<bool>(nb::bool_(depth_only));
  }
  return solve_for_steps(call, "ba", problem, disps_sens, eta, options, 6,
                         [&](const Context& context) { return adjust(context, problem, options); });
}

/// Validates the normal equations that MegaSaM computes in Python. The solver recomputes them, so each may be None.
void check_megasam_blocks(ArrayCall& call, const nb::tuple& blocks, const DenseProblem& problem) {
  const std::int64_t edge_count = problem.hosts.size();
  const std::int64_t pixel_count = problem.disparities.shape[1] * problem.disparities.shape[2];
  std::size_t index = 0;
  const auto check_next = [&]<int rank>(const char* name, const std::int64_t (&shape)[rank]) {
    const nb::object block = blocks[index++];
    if (!block.is_none()) expect_shape(call.get_view<const float, rank>(block, name), shape);
  };
  check_next("Calib", {any_extent, 1, 1});
  check_next("CalibPose", {edge_count, 2, 1, 6});
  check_next("CalibDepth", {edge_count, pixel_count, 1});
  check_next("q_vec", {any_extent, 1});
  check_next("Hs", {4, edge_count, 6, 6});
  check_next("vs", {2, edge_count, 6});
  for (const char* name : {"Eii", "Eij"}) check_next(name, {edge_count, 6, pixel_count});
  for (const char* name : {"Cii", "wi"}) check_next(name, {edge_count, pixel_count});
}

nb::list run_megasam_ba(handle poses, handle disps, handle intrinsics, handle disps_sens, handle targets,
                        handle weights, handle eta, handle ii, handle jj, const nb::tuple& blocks, std::int64_t t0,
                        std::int64_t t1, int iterations, int model_id, float lm, float ep, handle motion_only,
                        handle optimize_intrinsics, float alpha) {
  const bool refines_focal_length = nb::bool_(optimize_intrinsics) && !nb::bool_(motion_only);
  if (model_id != 2 && (model_id != 0 || refines_focal_length)) {
    throw InputError(
        fmt::format("model_id is {}, and must be 2 (a pinhole with one unknown focal length), or 0 without "
                    "optimize_intrinsics",
                    model_id));
  }
  if (!std::isfinite(alpha) || alpha < 0)
    throw InputError(fmt::format("alpha is {}, and must be finite and not negative", alpha));
  ArrayCall call(poses, "poses");
  const IntrinsicsMode mode = refines_focal_length ? IntrinsicsMode::refined : IntrinsicsMode::fixed;
  DenseProblem problem =
      read_dense_problem(call, read_frames(call, poses, intrinsics, ii, jj, mode), disps, targets, weights);
  AnchoredOptions options = make_droid_options(make_pose_window(t0, t1, problem.poses), iterations, lm, ep);
  options.second_from_first = droid_second_from_first;
  options.prior_weight = alpha;
  if (nb::bool_(motion_only)) options.free_disparities = FrameSet::none();
  ArrayCall::Result<float, 1> focal_step{nb::none(), {}};
  if (refines_focal_length) {
    check_megasam_blocks(call, blocks, problem);
    options.refine_focal_length = true;
    // This is the limit of the Python code that computes the blocks.
    options.min_depth_ratio = 0.2f;
    focal_step = call.allocate_result<float>({1});
  }
  nb::list steps = solve_for_steps(call, "ba", problem, disps_sens, eta, options, 6, [&](const Context& context) {
    return anchored::adjust_with_megasam_quirks(context, problem, options, focal_step.view);
  });
  steps.append(iterations > 0 ? focal_step.array : nb::none());
  return steps;
}

/// HI-SLAM2's functions modify neither array, so both may be read-only. They read the first row of `intrinsics`.
AnchoredFrames read_constant_frames(ArrayCall& call, handle poses, handle intrinsics, handle ii, handle jj) {
  AnchoredFrames frames{std::bit_cast<View<float, 2>>(call.get_merged_view<const float, 2>(poses, "poses")),
                        std::bit_cast<View<float, 2>>(call.get_merged_view<const float, 2>(intrinsics, "intrinsics")),
                        call.get_indices(ii, "ii"), call.get_indices(jj, "jj")};
  frames.intrinsics.shape[0] = std::min<std::int64_t>(frames.intrinsics.shape[0], 1);
  return frames;
}

nb::list run_pgba(handle poses, handle disps, handle intrinsics, handle targets, handle weights, handle eta,
                  handle hessians, handle gradients, handle ii, handle jj, handle iip, handle jjp, std::int64_t t0,
                  std::int64_t t1, float lm, float ep) {
  ArrayCall call(poses, "poses");
  DenseProblem problem =
      read_dense_problem(call, read_constant_frames(call, poses, intrinsics, ii, jj), disps, targets, weights);
  const anchored::PairTerms terms{call.get_indices(iip, "iip"), call.get_indices(jjp, "jjp"),
                                  call.get_merged_view<const float, 3>(hessians, "Hsp"),
                                  call.get_merged_view<const float, 2>(gradients, "vsp")};
  const AnchoredOptions options = make_droid_options(make_pose_window(t0, t1, problem.poses), 1, lm, ep);
  return solve_for_steps(
      call, "pgba", problem, nb::none(), eta, options, anchored::similarity_size,
      [&](const Context& context) { return anchored::compute_similarity_step(context, problem, terms, options); });
}

nb::tuple run_proj_trans(handle poses, handle disps, handle intrinsics, handle targets, handle weights, handle ii,
                         handle jj) {
  ArrayCall call(poses, "poses");
  const DenseProblem problem{read_constant_frames(call, poses, intrinsics, ii, jj),
                             std::bit_cast<View<float, 3>>(call.get_view<const float, 3>(disps, "disps")),
                             call.get_view<const float, 4>(targets, "targets"),
                             call.get_view<const float, 4>(weights, "weights")};
  const std::int64_t max_row_count =
      std::min({problem.poses.shape[0], problem.disparities.shape[0], problem.hosts.size()});
  const FrameRows curvatures(call, max_row_count, problem.disparities);
  const FrameRows gradients(call, max_row_count, problem.disparities);
  const int row_count = call.run([&](const Context& context) {
    return anchored::linearize_disparities(context, problem, make_droid_options(FrameSet::none(), 0, 0, 0),
                                           curvatures.get_view(), gradients.get_view());
  });
  return nb::make_tuple(curvatures.get_first_rows(row_count), gradients.get_first_rows(row_count));
}

}  // namespace

void bind_droid_adjustments(nb::module_& module) {
  const auto array = make_nullable_arg;
  module.def("_droid_ba", run_droid_ba, array("poses"), array("disps"), array("intrinsics"), array("disps_sens"),
             array("targets"), array("weights"), array("eta"), array("ii"), array("jj"), nb::arg("t0"), nb::arg("t1"),
             nb::arg("iterations"), nb::arg("lm"), nb::arg("ep"), nb::arg("motion_only"), nb::arg("depth_only") = false,
             nb::arg("has_stereo_edges") = true);
  module.def("_megasam_ba", run_megasam_ba, array("poses"), array("disps"), array("intrinsics"), array("disps_sens"),
             array("targets"), array("weights"), array("eta"), array("ii"), array("jj"), nb::arg("blocks"),
             nb::arg("t0"), nb::arg("t1"), nb::arg("iterations"), nb::arg("model_id"), nb::arg("lm"), nb::arg("ep"),
             nb::arg("motion_only"), nb::arg("optimize_intrinsics"), nb::arg("alpha"));
  module.def("_pgba", run_pgba, array("poses"), array("disps"), array("intrinsics"), array("targets"), array("weights"),
             array("eta"), array("Hsp"), array("vsp"), array("ii"), array("jj"), array("iip"), array("jjp"),
             nb::arg("t0"), nb::arg("t1"), nb::arg("lm"), nb::arg("ep"));
  module.def("_proj_trans", run_proj_trans, array("poses"), array("disps"), array("intrinsics"), array("targets"),
             array("weights"), array("ii"), array("jj"));
}

}  // namespace rayknit::python
