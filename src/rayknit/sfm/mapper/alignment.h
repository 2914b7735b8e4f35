#pragma once

#include "rayknit/sfm/mapper/reconstruction.h"

namespace rayknit::mapping {

/// Transforms the poses to the frame of the GPS positions, if those determine the scale. Otherwise, and about the axes
/// that they leave undetermined, the cameras' orientations make the z axis point up. A model without GPS has its
/// centers within 5 units of the origin.
void align_reconstruction(const Problem& problem, Reconstruction& reconstruction);

}  // namespace rayknit::mapping
