#pragma once

#include <span>

#include "rayknit/geometry/pose.h"

namespace rayknit {

/// Estimates the unit vector that opposes gravity, in the world frame, from the orientations of cameras that were not
/// rolled. `world_from_cameras` must not be empty.
Vec3d fit_up_direction(std::span<const Rotation> world_from_cameras);

/// Returns fit_up_direction(), or the coordinate axis that is within 5 degrees of it.
Vec3d estimate_up_direction(std::span<const Rotation> world_from_cameras);

}  // namespace rayknit
