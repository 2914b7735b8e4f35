#pragma once

#include <span>
#include <vector>

#include "rayknit/track/video/patch.h"

namespace rayknit::video {

struct RelativePoseHypothesis {
  /// The translation has unit length.
  Pose target_from_host;
  /// The truncated Cauchy loss of the distances from the epipolar lines.
  double cost;
};

/// Samples the translation direction, and fits a rotation to each sample, starting at `initial_rotation` (Bruss and
/// Horn, 1983). Returns up to three hypotheses with distinct directions, by ascending cost. The sign of each
/// translation puts most patches in front of the cameras.
std::vector<RelativePoseHypothesis> find_relative_poses(const Pinhole& camera, std::span<const Patch> patches,
                                                        std::span<const PatchObservation> observations,
                                                        const Rotation& initial_rotation);

}  // namespace rayknit::video
