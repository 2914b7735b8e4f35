#pragma once

// Color renderings of depth maps and normal maps. A pixel without an estimate is black.

#include "rayknit/scene/image.h"

namespace rayknit {

/// Maps each component of a normal from [-1, 1] to a channel value in [0, 255].
Photo colorize_normals(const Image<float>& normals);

/// Maps depths to a color ramp, from yellow at the 5th percentile to violet at the 95th.
Photo colorize_depth(const Image<float>& depth);

}  // namespace rayknit
