#pragma once

#include "rayknit/scene/cloud.h"
#include "rayknit/stereo/depth_maps.h"

namespace rayknit {

/// Merges the filtered depth maps into one point cloud, on the device that holds them. A surface point on which several
/// views agree appears once, as their mean, in the part of the view that samples it most densely. The cloud has one
/// part for each view, in the order of the views. Throws InputError if no two views agree on any point.
Cloud fuse(const DepthMaps& maps);

}  // namespace rayknit
