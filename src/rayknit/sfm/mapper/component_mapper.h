#pragma once

#include <vector>

#include "rayknit/sfm/mapper/tracks.h"

namespace rayknit::mapping {

/// Returns the models of a connected problem, and records in its log why images are unregistered.
std::vector<Model> map_component(const Problem& problem);

/// Returns the points of all confirmed edges' matches that agree with the poses.
Tracks triangulate_matches(const Problem& problem, const Reconstruction& reconstruction);

}  // namespace rayknit::mapping
