#pragma once

// The solids and the camera path of each kind of scene.

#include "rayknit/synthetic/options.h"
#include "rayknit/synthetic/world.h"

namespace rayknit::synthetic {

World make_world(const SyntheticOptions& options);

/// Returns the camera_from_world of a view.
Pose compute_camera_pose(const SyntheticOptions& options, int view_index);

}  // namespace rayknit::synthetic
