#pragma once

#include "rayknit/geometry/pose.h"

namespace rayknit {

struct IcpResult {
  Pose model_from_frame;
  /// Fraction of the frame's pixels with a valid normal that project onto the model.
  double overlap = 0;
  /// Fraction of the same pixels that are inliers: near the model, and with a similar normal.
  double agreement = 0;
  /// Number of directions of motion, from 0 to 6, that neither geometry nor colour constrains. The pose keeps its
  /// initial value in those directions.
  int weak_directions = 0;
};

}  // namespace rayknit
