#include "rayknit/track/video/calibration.h"

#include <fmt/format.h>

#include <algorithm>

#include "rayknit/core/error.h"
#include "rayknit/track/video/global_adjustment.h"
#include "rayknit/track/video/zoom.h"

namespace rayknit::video {
namespace {

/// The standard deviations of a prior: of the logarithm of the focal length, of the principal point as a fraction of
/// the image size, and of the relative displacement that k1 or k2 causes at a corner of the image. Zero fixes a
/// parameter.
struct IntrinsicsDeviations {
  double focal_length, principal_point, k1, k2;
};
constexpr IntrinsicsDeviations calibrated_deviations{0.02, 0, 0.02, 0.02};
constexpr IntrinsicsDeviations estimated_deviations{0.5, 0.01, 0.05, 0.02};

/// The errors of the observations are systematic rather than independent, so the prior grows with their number. An
/// error of one standard deviation costs this much per observation. An observation's own cost is about 1.
constexpr double prior_cost_per_observation = 0.001;
/// A short graph shows few kinds of motion, so its prior is as strong as if it had this many more keyframes.
constexpr double prior_keyframe_count = 30;

// The intrinsics and the readout are refined during tracking only within these keyframe counts.
constexpr int intrinsics_keyframe_limit = 512;
constexpr int min_readout_keyframe_count = 6;
constexpr int readout_keyframe_limit = 256;

// These return the keyframe count from which a refinement may run again, given the count at its previous run. The
// intervals grow with the graph, so that the amortized time per frame is constant.
int schedule_intrinsics_refinement(int previous_count) { return 3 + previous_count * 3 / 2; }
int schedule_readout_refinement(int previous_count) { return previous_count * 5 / 4 + 1; }

double get_first_focal_length(const KeyframeGraph& graph) { return graph.camera.fx * graph.frames.front().zoom; }

/// Returns the squared radius that the ray of an image corner would have without distortion.
double compute_squared_corner_radius(const KeyframeGraph& graph, double focal_length) {
  return (square(1. * graph.camera.width) + square(1. * graph.camera.height)) / square(2 * focal_length);
}

void validate_graph_intrinsics(const KeyframeGraph& graph, const Camera& input_camera) {
  // These focal lengths, in units of the longer side, give a field of view of 136 and of 1 degree.
  constexpr double min_relative_focal_length = 0.2;
  constexpr double max_relative_focal_length = 50;
  constexpr double max_calibration_ratio = 2;
  constexpr std::string_view causes = "a large moving object, an overlay, a fisheye lens or digital stabilization";
  if (graph.focal_length_mode == FocalLengthMode::fixed) return;
  const double focal_length = get_first_focal_length(graph), ratio = focal_length / graph.initial_camera.fx;
  const double input_px = input_camera.paraxial().fx;
  const double relative_focal_length = focal_length / max(graph.camera.width, graph.camera.height);
  if (graph.focal_length_mode == FocalLengthMode::calibrated) {
    if (max(ratio, 1 / ratio) > max_calibration_ratio) {
      throw InputError(fmt::format(
          "the video indicates a focal length of {:.0f} pixels, but the calibration has {:.0f}. Check that it is for "
          "frames of {} x {}; otherwise the cause is {}. `fixed_focal_length` keeps the calibration",
          ratio * input_px, input_px, input_camera.width, input_camera.height, causes));
    }
  } else if (relative_focal_length < min_relative_focal_length || relative_focal_length > max_relative_focal_length) {
    throw InputError(
        fmt::format("the estimated focal length of {:.0f} pixels is implausible for frames of {} x {}. The "
                    "likely cause is {}; give `calibration` or `masks`",
                    ratio * input_px, input_camera.width, input_camera.height, causes));
  }
  // The corners may lie beyond the monotonic range of a wide lens, but the middle of each edge must not.
  const FrameIntrinsics intrinsics = graph.make_intrinsics(graph.frames.front().zoom);
  const double max_radius =
      sqrt(intrinsics.max_squared_radius) * graph.distortion.compute_factor(intrinsics.max_squared_radius);
  if (max_radius < 0.5 / relative_focal_length) {
    throw InputError(
        fmt::format("the estimated distortion (k1 = {:.3f}, k2 = {:.3f}, at a focal length of {:.0f} pixels) "
                    "is not invertible within the frame. The likely cause is {}; give `calibration` or `masks`",
                    graph.distortion.k1, graph.distortion.k2, ratio * input_px, causes));
  }
}

}  // namespace

void enable_calibration(KeyframeGraph& graph, const VideoCamera& camera) {
  // The extrinsics of a stereo pair are valid only for the intrinsics of their calibration.
  if (camera.second || camera.camera.model == CameraModel::equirectangular) return;
  graph.focal_length_mode = camera.knows_focal_length ? FocalLengthMode::calibrated : FocalLengthMode::estimated;
  // A zoom would invalidate the distortion with which the pyramids are built.
  graph.can_zoom = camera.camera.is_pinhole();
}

SharedIntrinsics make_intrinsics_unknowns(const KeyframeGraph& graph) {
  const IntrinsicsDeviations& deviations =
      graph.focal_length_mode == FocalLengthMode::calibrated ? calibrated_deviations : estimated_deviations;
  const double focal_length = get_first_focal_length(graph);
  const double squared_radius = compute_squared_corner_radius(graph, focal_length);
  const double strength =
      2 * prior_cost_per_observation * (1 + prior_keyframe_count / static_cast<double>(graph.keyframes.size()));
  SharedIntrinsics unknowns;
  // The prior is a Cauchy distribution, so that strong evidence can overrule it. This is its weight at `value`.
  const auto add_unknown = [&](int index, double value, double mean, double deviation) {
    if (deviation == 0) return;
    unknowns.step_scales.at(index) = static_cast<float>(index == 2 || index == 3 ? focal_length : 1);
    unknowns.prior_means.at(index) = static_cast<float>(mean);
    unknowns.prior_weights.at(index) = static_cast<float>(strength / (square(deviation) + square(value - mean)));
  };
  const PinholeIntrinsics current = to_intrinsics(graph.camera), initial = to_intrinsics(graph.initial_camera);
  add_unknown(0, std::log(focal_length), std::log(graph.initial_camera.fx), deviations.focal_length);
  add_unknown(2, current.cx, initial.cx, deviations.principal_point * graph.get_image_size_px());
  add_unknown(3, current.cy, initial.cy, deviations.principal_point * graph.get_image_size_px());
  add_unknown(4, graph.distortion.k1, 0, deviations.k1 / squared_radius);
  add_unknown(5, graph.distortion.k2, 0, deviations.k2 / square(squared_radius));
  return unknowns;
}

void refine_intrinsics(const Context& context, KeyframeGraph& graph) {
  constexpr int max_round_count = 4;
  // After a larger decrease of the cost, the prior's weights are updated and the adjustment continues.
  constexpr double max_converged_decrease = 0.02;
  if (graph.focal_length_mode == FocalLengthMode::fixed) return;
  for (int round = 0; round < max_round_count; ++round) {
    const GraphAdjustment::Costs costs = adjust_all_keyframes(
        context, graph, {{Loss::cauchy, 1.5f, 4}}, {.unknowns = GlobalUnknowns::intrinsics, .is_sampled = true});
    if (costs.get_decrease() < max_converged_decrease) break;
  }
}

void update_camera_model(const Context& context, KeyframeGraph& graph, const std::function<void()>& close_loops) {
  update_zoom(context, graph);
  const int keyframe_count = static_cast<int>(graph.keyframes.size());
  if (graph.focal_length_mode != FocalLengthMode::fixed && keyframe_count < intrinsics_keyframe_limit &&
      keyframe_count >= schedule_intrinsics_refinement(graph.keyframe_count_at_intrinsics)) {
    close_loops();
    refine_intrinsics(context, graph);
    graph.keyframe_count_at_intrinsics = keyframe_count;
  }
  if (keyframe_count >= min_readout_keyframe_count && keyframe_count < readout_keyframe_limit &&
      keyframe_count >= schedule_readout_refinement(graph.keyframe_count_at_readout)) {
    close_loops();
    refine_readout(context, graph);
    graph.keyframe_count_at_readout = keyframe_count;
  }
}

void validate_intrinsics(std::span<const KeyframeGraph* const> graphs, std::size_t input_count,
                         const Camera& input_camera) {
  const auto get_frame_count = [](const KeyframeGraph* graph) { return graph->frames.size(); };
  std::size_t tracked_count = 0;
  for (const KeyframeGraph* graph : graphs) tracked_count += get_frame_count(graph);
  if (graphs.empty() || 3 * tracked_count < 2 * input_count) return;
  validate_graph_intrinsics(*std::ranges::max(graphs, {}, get_frame_count), input_camera);
}

}  // namespace rayknit::video
