#pragma once

// Adapts stereo's maps to the images that texturing reads.

#include "rayknit/pipeline/stage_runner.h"
#include "rayknit/pipeline/stages/texture_views.h"

namespace rayknit::pipeline {

/// Returns the device memory that the maps, if there are any, leave.
std::size_t get_remaining_device_memory(const Context& context, const StageData& data);

/// Returns readers of the runner's maps. If those leave too little memory for a stage that needs `required_bytes`, they
/// are released, after their depths have been copied to the blob store. All ranks call it.
MapReaders open_texture_maps(StageRunner& runner, std::size_t required_bytes);

}  // namespace rayknit::pipeline
