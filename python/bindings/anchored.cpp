// Bindings of dense and patch bundle adjustment: the native interface, and the settings of DPVO.

#include "anchored.h"

#include <bit>

#include "keywords.h"
#include "rayknit/compute/view_checks.h"

namespace rayknit::python {
namespace {

using nb::handle;

void read_frame_set(KeywordReader& keywords, const char* name, FrameSet& set) {
  const nb::object value = keywords.get_object(name);
  if (value.is_none()) return;
  if (value.type().is(handle(reinterpret_cast<PyObject*>(&PyRange_Type)))) {
    if (const auto step = nb::cast<std::int64_t>(value.attr("step")); step != 1) {
      throw InputError(fmt::format("{} is a range with step {}, and must have step 1", name, step));
    }
    set = {nb::cast<std::int64_t>(value.attr("start")), nb::cast<std::int64_t>(value.attr("stop"))};
    return;
  }
  const auto mask = nb::cast<HostArray<bool>>(to_numpy(value, name, "bool", 1));
  set = FrameSet::none();
  set.mask.assign(mask.data(), mask.data() + mask.size());
}

void read_second_camera(KeywordReader& keywords, AnchoredOptions& options) {
  std::optional<float> baseline;
  keywords.read_value("baseline", baseline);
  if (baseline) options.second_from_first = {{}, {-*baseline, 0, 0}};
  const nb::object pose = keywords.get_object("second_from_first");
  if (pose.is_none()) return;
  if (baseline) {
    throw InputError(fmt::format("baseline is {} and second_from_first is also set: pass only one of them", *baseline));
  }
  const auto values = nb::cast<HostArray<float>>(to_numpy(pose, "second_from_first", "float32", 1));
  expect_shape(view_of(values.data(), {values.shape_ptr()[0]}, "second_from_first"), {7});
  options.second_from_first = FramePose::read(view_of(values.data(), {1, 7}), 0);
}

AnchoredOptions read_options(KeywordReader& keywords) {
  AnchoredOptions options;
  keywords.read_value("iterations", options.iterations);
  read_frame_set(keywords, "free_poses", options.free_poses);
  read_frame_set(keywords, "free_disparities", options.free_disparities);
  bool motion_only = false;
  bool structure_only = false;
  keywords.read_value("motion_only", motion_only);
  keywords.read_value("structure_only", structure_only);
  if (motion_only && structure_only)
    throw InputError("motion_only and structure_only are both true, which leaves nothing to adjust");
  if (motion_only) options.free_disparities = FrameSet::none();
  if (structure_only) options.free_poses = FrameSet::none();
  keywords.read_value("refine_focal_length", options.refine_focal_length);
  keywords.read_value("relative_damping", options.relative_damping);
  keywords.read_value("absolute_damping", options.absolute_damping);
  keywords.read_value("disparity_damping", options.disparity_damping);
  keywords.read_value("prior_weight", options.prior_weight);
  keywords.read_value("weight_scale", options.weight_scale);
  keywords.read_choice<Loss>("loss", options.loss, loss_names);
  keywords.read_value("loss_scale_px", options.loss_scale_px);
  read_second_camera(keywords, options);
  keywords.read_value("min_depth_ratio", options.min_depth_ratio);
  keywords.read_value("max_error_px", options.max_error_px);
  keywords.read_value("margin_px", options.margin_px);
  keywords.read_value("min_disparity", options.min_disparity);
  keywords.read_value("final_cost", options.final_cost);
  return options;
}

IntrinsicsMode get_intrinsics_mode(const AnchoredOptions& options) {
  return options.refine_focal_length ? IntrinsicsMode::refined : IntrinsicsMode::fixed;
}

/// Reads the optional arrays from `keywords`, adjusts `problem`, and returns the summary as a dict.
template <int rank>
nb::dict run_adjustment(ArrayCall& call, auto problem, KeywordReader& keywords, const AnchoredOptions& options) {
  problem.damping = call.get_optional_view<const float, rank>(keywords.get_object("damping"), "damping");
  problem.prior = call.get_optional_view<const float, rank>(keywords.get_object("prior"), "prior");
  problem.prior_scale_shift =
      call.get_optional_view<float, 2>(keywords.get_object("prior_scale_shift"), "prior_scale_shift");
  keywords.reject_unknown();
  const AnchoredSummary summary = call.run([&](const Context& context) { return adjust(context, problem, options); });
  nb::list costs;
  nb::list observations;
  for (const AnchoredSummary::State& state : summary.trace) {
    costs.append(state.cost);
    observations.append(state.observations);
  }
  nb::dict result;
  result["costs"] = costs;
  result["observations"] = observations;
  result["failed_step"] = summary.failed_step;
  return result;
}

nb::dict adjust_dense(handle poses, handle disps, handle intrinsics, handle targets, handle weights, handle ii,
                      handle jj, const nb::kwargs& kwargs) {
  KeywordReader keywords(kwargs);
  const AnchoredOptions options = read_options(keywords);
  ArrayCall call(poses, "poses");
  const AnchoredFrames frames = read_frames(call, poses, intrinsics, ii, jj, get_intrinsics_mode(options));
  return run_adjustment<3>(call, read_dense_problem(call, frames, disps, targets, weights), keywords, options);
}

nb::dict adjust_patches(handle poses, handle patches, handle intrinsics, handle targets, handle weights, handle ii,
                        handle jj, handle kk, const nb::kwargs& kwargs) {
  KeywordReader keywords(kwargs);
  const AnchoredOptions options = read_options(keywords);
  ArrayCall call(poses, "poses");
  const PatchProblem problem{read_frames(call, poses, intrinsics, ii, jj, get_intrinsics_mode(options)),
                             call.get_merged_view<float, 4>(patches, "patches"), call.get_indices(kk, "kk"),
                             call.get_merged_view<const float, 2>(targets, "targets"),
                             call.get_merged_view<const float, 2>(weights, "weights")};
  return run_adjustment<1>(call, problem, keywords, options);
}

void run_dpvo_ba(handle poses, handle patches, handle intrinsics, handle target, handle weight, handle lmbda, handle ii,
                 handle jj, handle kk, std::int64_t t0, std::int64_t t1, int iterations) {
  ArrayCall call(poses, "poses");
  PatchProblem problem{read_frames(call, poses, intrinsics, ii, jj, IntrinsicsMode::fixed),
                       call.get_merged_view<float, 4>(patches, "patches"),
                       call.get_indices(kk, "kk"),
                       call.get_merged_view<const float, 2>(target, "target"),
                       call.get_merged_view<const float, 2>(weight, "weight"),
                       call.get_merged_view<const float, 1>(lmbda, "lmbda")};
  problem.intrinsics.shape[0] = std::min<std::int64_t>(problem.intrinsics.shape[0], 1);
  const AnchoredOptions options{.iterations = iterations,
                                .free_poses = make_pose_window(t0, t1, problem.poses),
                                .relative_damping = 1e-4f,
                                .absolute_damping = 1,
                                .min_depth_ratio = 0.2f,
                                .max_error_px = 128,
                                .margin_px = 64,
                                .min_disparity = 1e-4f,
                                .final_cost = false,
                                .quirks = Quirks::dpvo};
  const AnchoredSummary summary = call.run([&](const Context& context) { return adjust(context, problem, options); });
  if (summary.failed_step) {
    throw Error(
        fmt::format("step {} was not taken: its system is not positive definite. Look for negative or infinite "
                    "values in weight",
                    *summary.failed_step + 1));
  }
}

}  // namespace

AnchoredFrames read_frames(ArrayCall& call, handle poses, handle intrinsics, handle ii, handle jj,
                           IntrinsicsMode intrinsics_mode) {
  AnchoredFrames frames{
      call.get_merged_view<float, 2>(poses, "poses"), {}, call.get_indices(ii, "ii"), call.get_indices(jj, "jj")};
  if (intrinsics_mode == IntrinsicsMode::refined) {
    frames.intrinsics = call.get_merged_view<float, 2>(intrinsics, "intrinsics");
  } else {
    frames.intrinsics = std::bit_cast<View<float, 2>>(call.get_merged_view<const float, 2>(intrinsics, "intrinsics"));
  }
  return frames;
}

DenseProblem read_dense_problem(ArrayCall& call, const AnchoredFrames& frames, handle disps, handle targets,
                                handle weights) {
  return {frames, call.get_view<float, 3>(disps, "disps"), call.get_view<const float, 4>(targets, "targets"),
          call.get_view<const float, 4>(weights, "weights")};
}

FrameSet make_pose_window(std::int64_t t0, std::int64_t t1, const View<float, 2>& poses) {
  if (t0 < 0 || t0 > t1 || t1 > poses.shape[0]) {
    throw InputError(fmt::format("t0 and t1 are {} and {}, which is not a range within the {} rows of poses", t0, t1,
                                 poses.shape[0]));
  }
  return {t0, t1};
}

void bind_anchored(nb::module_& module) {
  bind_droid_adjustments(module);
  module.def("adjust_dense", adjust_dense, make_nullable_arg("poses"), make_nullable_arg("disps"),
             make_nullable_arg("intrinsics"), make_nullable_arg("targets"), make_nullable_arg("weights"),
             make_nullable_arg("ii"), make_nullable_arg("jj"), nb::arg("options"),
             R"(Bundle adjustment of poses [N, 7] and disparity maps [N, H, W], in place.

Edge e observes the pixels of frame ii[e] in frame jj[e] at targets[e], and weights[e] scales the squared errors.
Both are [E, 2, H, W]. `intrinsics` is [4] or [N, 4]. By default, the disparities and all poses but the first are free.
`AnchoredOptions` in the type stub lists the options.

Returns `costs` and `observations`, before each step and after the last, and `failed_step`: None, or the first step that
could not be solved for. That step and later ones are not taken.)");
  module.def("adjust_patches", adjust_patches, make_nullable_arg("poses"), make_nullable_arg("patches"),
             make_nullable_arg("intrinsics"), make_nullable_arg("targets"), make_nullable_arg("weights"),
             make_nullable_arg("ii"), make_nullable_arg("jj"), make_nullable_arg("kk"), nb::arg("options"),
             R"(Bundle adjustment of poses [N, 7] and patches [M, 3, p, p] of x, y and disparity, in place.

Edge e observes the center of patch kk[e] of frame ii[e] in frame jj[e] at targets[e], with weights[e].
Both are [E, 2]. The options and the result are those of `adjust_dense`.)");
  module.def("_dpvo_ba", run_dpvo_ba, make_nullable_arg("poses"), make_nullable_arg("patches"),
             make_nullable_arg("intrinsics"), make_nullable_arg("target"), make_nullable_arg("weight"),
             make_nullable_arg("lmbda"), make_nullable_arg("ii"), make_nullable_arg("jj"), make_nullable_arg("kk"),
             nb::arg("t0"), nb::arg("t1"), nb::arg("iterations"));
}

}  // namespace rayknit::python
