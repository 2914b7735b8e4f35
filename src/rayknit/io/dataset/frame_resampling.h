#pragma once

// Converts an image of one pinhole camera to that of another at the same pose, with the same size and nearly the same
// intrinsics. If no pixel moves by a tenth of its size, the image is returned as it is.

#include "rayknit/geometry/camera.h"
#include "rayknit/scene/rgbd.h"

namespace rayknit::io {

/// Interpolates within a surface, but not across a discontinuity or a missing depth. Pixels outside `source` are zero.
SensorDepth resample_to_camera(SensorDepth depth, const Pinhole& source, const Pinhole& target);

/// Pixels outside `source` repeat its border.
Photo resample_to_camera(Photo photo, const Pinhole& source, const Pinhole& target);

}  // namespace rayknit::io
