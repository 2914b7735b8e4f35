#include "rayknit/track/video/global_adjustment.h"

#include <algorithm>
#include <utility>

#include "rayknit/track/video/calibration.h"
#include "rayknit/track/video/intrinsics.h"
#include "rayknit/track/video/readout.h"
#include "rayknit/track/video/zoom.h"

namespace rayknit::video {
namespace {

/// Adjusts the poses of those `frames` that are not keyframes and for which TrackedFrame::is_zooming equals
/// `is_zooming`, and in that case their zooms.
void adjust_frame_batch(const Context& context, KeyframeGraph& graph, std::span<TrackedFrame> frames, bool is_zooming) {
  struct FreeFrame {
    TrackedFrame* frame;
    Pose camera_from_world;
    float zoom;
  };
  std::vector<FreeFrame> free_frames;
  for (TrackedFrame& frame : frames) {
    if (!frame.edges.empty() && frame.is_zooming == is_zooming)
      free_frames.push_back({&frame, graph.get_camera_from_world(frame), frame.zoom});
  }
  GraphAdjustment adjustment(context, graph, frames.front().keyframe_index);
  if (is_zooming) adjustment.free_zooms();
  for (auto& [frame, pose, zoom] : free_frames) adjustment.add_frame(pose, frame->edges, &zoom);
  adjustment.solve({{Loss::huber, 2, 4}, {Loss::cauchy, 2, 4}});
  for (const auto& [frame, pose, zoom] : free_frames) {
    frame->camera_from_keyframe = pose * graph.keyframes[frame->keyframe_index].camera_from_world.inverse();
    if (!is_zooming) continue;
    const RollingShutter previous = graph.make_shutter(frame->angular_velocity, std::exchange(frame->zoom, zoom));
    for (Edge& edge : frame->edges)
      convert_observations(previous, graph.make_shutter(frame->angular_velocity, zoom), edge);
  }
}

void adjust_non_keyframes(const Context& context, KeyframeGraph& graph) {
  // The solver's fastest path handles this many poses.
  constexpr std::size_t batch_size = 30;
  for (std::size_t first = 0; first < graph.frames.size(); first += batch_size) {
    const std::span frames = std::span(graph.frames).subspan(first, min(batch_size, graph.frames.size() - first));
    for (const bool is_zooming : {false, true}) adjust_frame_batch(context, graph, frames, is_zooming);
  }
}

void remove_loop_outliers(KeyframeGraph& graph) {
  for (Keyframe& keyframe : graph.keyframes) {
    for (Edge& edge : keyframe.edges) {
      if (!edge.is_loop) continue;
      const PatchReprojector reprojector(graph.camera, graph.get_target_from_host(edge));
      const std::vector<Patch>& patches = graph.keyframes[edge.host].patches;
      std::erase_if(edge.observations, [&](const PatchObservation& observation) {
        return !reprojector.is_inlier(patches[observation.patch_index], observation);
      });
    }
  }
}

bool has_loop(const Keyframe& keyframe) { return std::ranges::any_of(keyframe.edges, &Edge::is_loop); }

/// Uses the loop edges only of keyframes that are at least `loop_stride` apart, which keeps an isolated loop.
GraphAdjustment::Costs adjust_with_loop_stride(const Context& context, KeyframeGraph& graph,
                                               std::initializer_list<AdjustmentPass> passes,
                                               const GlobalAdjustmentOptions& options, int loop_stride) {
  // A sample has about this many patches, but at least one of the solver's groups per keyframe.
  constexpr int sampled_patch_count = 8192;
  constexpr int group_size = 32;
  // A change of the camera model changes the scale over many keyframes, which the default damping would prevent.
  constexpr float camera_damping_factor = 0.01f;
  GraphAdjustment adjustment(context, graph, graph.get_last_keyframe_index() / 2);
  if (options.is_sampled)
    adjustment.limit_patch_count(group_size *
                                 (1 + sampled_patch_count / group_size / static_cast<int>(graph.keyframes.size())));
  adjustment.free_keyframes(0);
  if (options.unknowns == GlobalUnknowns::intrinsics) adjustment.free_intrinsics(make_intrinsics_unknowns(graph));
  if (options.unknowns == GlobalUnknowns::zooms) adjustment.free_zooms(FreeZooms::all);
  if (options.unknowns != GlobalUnknowns::none) adjustment.scale_damping(camera_damping_factor);
  for (int i = 0, next_loop_index = 0; i <= graph.get_last_keyframe_index(); ++i) {
    const bool uses_loops = i >= next_loop_index && has_loop(graph.keyframes[i]);
    if (uses_loops) next_loop_index = i + loop_stride;
    for (const Edge& edge : graph.keyframes[i].edges) {
      if (!edge.is_loop || uses_loops) adjustment.add_edge(edge);
    }
  }
  GraphAdjustment::Costs costs;
  const Pose first_from_world = graph.keyframes.front().camera_from_world;
  apply_pose_corrections(graph, [&] { costs = adjustment.solve(passes, options.solution_use); });
  if (options.unknowns != GlobalUnknowns::zooms || options.solution_use == SolutionUse::discard) return costs;
  // Keyframe 0 was free, so the world is moved to restore its pose.
  const Pose adjusted_from_previous = graph.keyframes.front().camera_from_world.inverse() * first_from_world;
  for (Keyframe& keyframe : graph.keyframes)
    keyframe.camera_from_world = keyframe.camera_from_world * adjusted_from_previous;
  graph.keyframes.front().camera_from_world = first_from_world;
  return costs;
}

}  // namespace

GraphAdjustment::Costs adjust_all_keyframes(const Context& context, KeyframeGraph& graph,
                                            std::initializer_list<AdjustmentPass> passes,
                                            const GlobalAdjustmentOptions& options) {
  // Loops cause fill in the factorization, whose time grows with up to the cube of their number. A long video that
  // revisits its places has thousands, so they are thinned to between one and two times this count.
  constexpr int sufficient_loop_count = 128;
  const int loop_keyframe_count = static_cast<int>(std::ranges::count_if(graph.keyframes, has_loop));
  // The solver throws, and changes nothing, if the fill exceeds the memory budget.
  for (int loop_stride = max(loop_keyframe_count / sufficient_loop_count, 1);; loop_stride *= 4) {
    try {
      return adjust_with_loop_stride(context, graph, passes, options, loop_stride);
    } catch (const InputError&) {
      if (loop_stride > graph.get_last_keyframe_index()) throw;
    }
  }
}

void run_coarse_adjustment(const Context& context, KeyframeGraph& graph) {
  adjust_all_keyframes(context, graph, {{Loss::huber, 2, 3}, {Loss::cauchy, 2, 3}});
}

void refine_readout(const Context& context, KeyframeGraph& graph) {
  // Both limits are fractions of the frame interval. A smaller readout is set to zero, and a smaller change is skipped.
  constexpr double min_readout_fraction = 0.2;
  constexpr double min_readout_change = 0.08;
  if (!graph.has_depth || graph.second_from_first) return;
  // Poses and depths absorb most of each error, so the step is too short. The secant method estimates the factor.
  double step_factor = 10;
  ReadoutStep step = compute_readout_step(graph);
  for (int iteration = 0; iteration < 3; ++iteration) {
    const double previous_fraction = graph.get_readout_fraction();
    double fraction = clamp(previous_fraction + clamp(step_factor * step.change, -0.5, 0.5), -1, 1);
    if (abs(fraction) < min_readout_fraction) fraction = 0;
    if (!(abs(fraction - previous_fraction) > min_readout_change)) return;
    set_readout(context.threads(), graph,
                {static_cast<float>(fraction * step.unit.x), static_cast<float>(fraction * step.unit.y)});
    run_coarse_adjustment(context, graph);
    const double previous_change = std::exchange(step, compute_readout_step(graph)).change;
    step_factor = 1 / clamp((previous_change - step.change) / (fraction - previous_fraction), 0.08, 1.);
  }
}

void run_final_adjustment(const Context& context, KeyframeGraph& graph) {
  // Until now, the angular velocity of a keyframe was computed from the preceding frame alone.
  if (graph.get_readout_fraction() != 0) set_readout(context.threads(), graph, graph.readout);
  run_coarse_adjustment(context, graph);
  refine_readout(context, graph);
  if (graph.has_depth) remove_loop_outliers(graph);
  refine_intrinsics(context, graph);
  refine_zooms(context, graph);
  const bool is_fixed = graph.focal_length_mode == FocalLengthMode::fixed;
  adjust_all_keyframes(context, graph, {{Loss::cauchy, 1.5f, 3}},
                       {.unknowns = is_fixed ? GlobalUnknowns::none : GlobalUnknowns::intrinsics});
  adjust_non_keyframes(context, graph);
}

}  // namespace rayknit::video
