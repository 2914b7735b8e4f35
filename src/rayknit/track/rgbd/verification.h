#pragma once

// Decides whether a relative pose of two views is correct. An alignment converges to some minimum from any initial
// pose, so these tests use evidence that it does not optimize: free space, the correlation of texture, and features.

#include "rayknit/track/rgbd/coarse_view.h"

namespace rayknit::rgbd {

/// Returns whether nothing contradicts a pose. That suffices for one that continuous motion has predicted.
bool is_pose_consistent(const PairLinearization& pair);

/// Returns whether the evidence identifies a pose without a motion prior. `backward` compares the views with their
/// roles exchanged. `feature_count` is the number of feature matches that are consistent with the pose.
bool is_pose_confirmed(const PairLinearization& forward, const PairLinearization& backward, int feature_count);

/// Returns the linearization of `pair` at its pose, if is_pose_confirmed() holds there.
std::optional<PairLinearization> confirm_pose(const PairAligner& aligner, const PosedPair& pair, int feature_count = 0);

}  // namespace rayknit::rgbd
