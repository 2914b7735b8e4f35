#pragma once

#include "rayknit/sfm/mapper/tracks.h"

namespace rayknit::mapping {

/// Tests the unconfirmed edges between registered images against the poses. An edge that agrees with them becomes
/// confirmed. One whose disagreement is small, relative to the path of confirmed edges between its images, becomes a
/// loop closure. Two instances of a repeated structure disagree by about the length of that path, so they stay
/// unconfirmed. Returns the number of new loop closures.
int find_loop_closures(const Problem& problem, const Tracks& tracks, Reconstruction& reconstruction);

}  // namespace rayknit::mapping
