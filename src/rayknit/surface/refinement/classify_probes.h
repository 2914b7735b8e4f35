#pragma once

#include <span>
#include <vector>

#include "rayknit/mesh/holes/border_strip.h"
#include "rayknit/surface/tsdf/volume.h"
#include "rayknit/surface/views/surface_views.h"

namespace rayknit::surface {

/// Returns for each probe what the majority of `views` shows there, among those in which it is not occluded. The
/// probes are in the coordinates of the volume's voxel grid.
std::vector<meshing::ProbeResult> classify_probes(const Context& context, const VolumeOptions& volume,
                                                  SurfaceViews& views, std::span<const meshing::SurfaceProbe> probes);

}  // namespace rayknit::surface
