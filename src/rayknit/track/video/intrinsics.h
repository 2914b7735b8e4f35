#pragma once

// Changes of a graph's camera model, and its conversion to a camera of the input frames.

#include <functional>

#include "rayknit/track/video/graph.h"

namespace rayknit::video {

/// Calls `change`, and converts the stored positions and weights so that their pixels stay the same. `change` may
/// modify the zoom and the angular velocity of the frames from `first_frame_index` on. If that is zero, it may also
/// modify the graph's camera, distortion and readout.
void change_camera_model(const Threads& threads, KeyframeGraph& graph, std::size_t first_frame_index,
                         const std::function<void()>& change);

/// Converts observations in a frame whose model changes from `previous` to `current`.
void convert_observations(const RollingShutter& previous, const RollingShutter& current, Edge& edge);

void set_intrinsics(const Threads& threads, KeyframeGraph& graph, const Pinhole& camera, RadialDistortion distortion);

/// Returns the camera of the graph's first input frame. `input_camera` is the one with which the pyramids were
/// built. If it has distortion, the result is a fit with the same model; otherwise it is exact.
Camera compute_refined_camera(const KeyframeGraph& graph, const Camera& input_camera);

Camera scale_focal_length(Camera camera, double factor);

}  // namespace rayknit::video
