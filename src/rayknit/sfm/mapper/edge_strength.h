#pragma once

#include "rayknit/sfm/mapper/problem.h"

namespace rayknit::mapping {

/// Sets Edge::strength from the image area that the matches cover, from the features that should be visible in both
/// images but are unmatched (Roberts et al. 2011), and from the capture times and GPS positions.
void compute_edge_strengths(Problem& problem);

}  // namespace rayknit::mapping
