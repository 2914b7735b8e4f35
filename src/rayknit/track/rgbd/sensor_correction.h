#pragma once

// The systematic errors of a depth sensor that the global adjustment estimates.

#include "rayknit/geometry/vector.h"

namespace rayknit::rgbd {

/// The true position of a measured point P = z (x, y, 1) is P plus the sum of each parameter times its displacement
/// below. None of them rotates the camera's frame, so the poses also suit the uncorrected depths.
enum SensorParameter {
  /// y (v + w x P) for the camera's velocities v and w: a rolling shutter, in seconds per unit of y.
  row_delay,
  /// z (x, y, 0): an error of the focal length.
  ray_scale,
  /// z (0, 0, x) and z (0, 0, y): what remains of an error of the principal point after a rotation.
  principal_point_x,
  principal_point_y,
  /// z (x² + y²) (x, y, 0).
  radial_distortion,
  /// z P times x, y and x² + y²: errors of the disparity that vary across the image.
  disparity_slope_x,
  disparity_slope_y,
  disparity_curvature,
  sensor_parameter_count
};

struct SensorCorrection {
  float values[sensor_parameter_count] = {};
};

/// A camera's velocities in its own frame, per second.
struct CameraVelocity {
  Vec3f linear{0, 0, 0};
  Vec3f angular{0, 0, 0};
};

/// What the correction of one frame's depths needs.
struct FrameCorrection {
  SensorCorrection sensor = {};
  CameraVelocity velocity = {};
};

}  // namespace rayknit::rgbd
