#pragma once

#include "rayknit/sfm/mapper/tracks.h"

namespace rayknit::mapping {

/// Estimates the centers of the registered images from their rotations and the rays of `tracks`, jointly with the
/// points (Pan et al. 2024). It needs no initial centers, and no directions between cameras, so collinear cameras work.
void estimate_positions(const Problem& problem, const Tracks& tracks, Reconstruction& reconstruction);

}  // namespace rayknit::mapping
