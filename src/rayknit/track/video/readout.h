#pragma once

// Estimation of the rolling shutter's readout time.

#include "rayknit/track/video/graph.h"

namespace rayknit::video {

/// Differentiates the rotations of the frames adjacent to `frame_index`.
Vec3f compute_angular_velocity(const KeyframeGraph& graph, std::size_t frame_index);

struct ReadoutStep {
  /// The readout that takes one whole frame interval. It is along x or along y, since a video may be rotated.
  Vec2f unit;
  /// The change of the readout, in that unit, that minimizes the keyframes' errors with poses and depths fixed.
  double change;
};

ReadoutStep compute_readout_step(const KeyframeGraph& graph);

/// Sets the graph's readout, recomputes the angular velocities from the current poses, and converts all positions.
void set_readout(const Threads& threads, KeyframeGraph& graph, Vec2f readout);

}  // namespace rayknit::video
