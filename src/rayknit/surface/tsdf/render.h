#pragma once

#include "rayknit/geometry/camera.h"
#include "rayknit/scene/image.h"
#include "rayknit/surface/tsdf/volume.h"

namespace rayknit {

struct Rendering {
  /// `depth` and `normal` have the layout of a DepthMap's.
  Image<float> depth;
  Image<float> normal;
  /// Grey Phong shading, with the light at the camera.
  Photo shaded;
};

/// Ray casts the volume's surface. Throws InputError if the camera's size is invalid or the volume is contracted.
Rendering render(const Volume& volume, const Pinhole& camera, const Pose& world_from_camera);

}  // namespace rayknit
