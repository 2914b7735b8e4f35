#pragma once

// Estimation of the focal length and the distortion, under a prior at the camera with which tracking started.

#include <functional>
#include <span>

#include "rayknit/track/video/adjustment.h"

namespace rayknit::video {

/// Lets a new graph refine the intrinsics of `camera`, unless they are those of a stereo pair.
void enable_calibration(KeyframeGraph& graph, const VideoCamera& camera);

/// Returns the unknowns and the prior for GraphAdjustment::free_intrinsics(). The graph's focal length mode must not be
/// `fixed`.
SharedIntrinsics make_intrinsics_unknowns(const KeyframeGraph& graph);

/// Adjusts all keyframes together with the intrinsics, on a sample of the patches. Does nothing if the graph's focal
/// length mode is `fixed`.
void refine_intrinsics(const Context& context, KeyframeGraph& graph);

/// Runs the refinements of the zoom, the intrinsics and the readout that are due after a new keyframe. It calls
/// `close_loops` before it adjusts all keyframes.
void update_camera_model(const Context& context, KeyframeGraph& graph, const std::function<void()>& close_loops);

/// Throws InputError if the intrinsics of the longest graph are implausible. Does nothing if over a third of the
/// `input_count` frames were lost, since the intrinsics are then a symptom.
void validate_intrinsics(std::span<const KeyframeGraph* const> graphs, std::size_t input_count,
                         const Camera& input_camera);

}  // namespace rayknit::video
