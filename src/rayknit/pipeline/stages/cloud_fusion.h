#pragma once

#include "rayknit/pipeline/stage_runner.h"
#include "rayknit/stereo/fusion/fused_cloud.h"

namespace rayknit::pipeline {

/// Fuses `maps`, into the blob store as far as the cloud does not fit the memory budget. All ranks call it.
mvs::FusedCloud fuse_within_budget(const DepthMaps& maps);

/// Sets `data.cloud_sample`, which has points only on the root.
void sample_cloud(StageData& data, const mvs::FusedCloud& cloud);

}  // namespace rayknit::pipeline
