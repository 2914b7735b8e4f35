#pragma once

#include "rayknit/sfm/mapper/tracks.h"

namespace rayknit::mapping {

/// Returns the tracks of `points`, extended and merged by the keypoints at their projections that have the predicted
/// scale and orientation. This recovers the matches that a ratio test rejects in repeated texture, and those of pairs
/// that were not matched, without descriptors. Keypoints that all have one scale, as some databases do, are not added.
Tracks extend_tracks(const Problem& problem, const Reconstruction& reconstruction, const Tracks& points);

}  // namespace rayknit::mapping
