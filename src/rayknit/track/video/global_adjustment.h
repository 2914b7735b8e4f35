#pragma once

// Bundle adjustment of a whole graph.

#include "rayknit/track/video/adjustment.h"

namespace rayknit::video {

/// The unknowns of a global adjustment besides the poses and the disparities.
enum class GlobalUnknowns { none, intrinsics, zooms };

struct GlobalAdjustmentOptions {
  /// `zooms` frees that of every keyframe, whether or not it is zooming.
  GlobalUnknowns unknowns = GlobalUnknowns::none;
  /// Whether a large graph uses only a part of each keyframe's patches. The others follow their keyframe's scale.
  bool is_sampled = false;
  SolutionUse solution_use = SolutionUse::apply;
};

GraphAdjustment::Costs adjust_all_keyframes(const Context& context, KeyframeGraph& graph,
                                            std::initializer_list<AdjustmentPass> passes,
                                            const GlobalAdjustmentOptions& options = {});

/// Runs enough iterations on all keyframes to close a loop.
void run_coarse_adjustment(const Context& context, KeyframeGraph& graph);

/// Estimates the rolling shutter's readout, and adjusts the graph if that changes.
void refine_readout(const Context& context, KeyframeGraph& graph);

/// Adjusts the keyframes and the camera model to convergence, and then the pose of every other frame.
void run_final_adjustment(const Context& context, KeyframeGraph& graph);

}  // namespace rayknit::video
