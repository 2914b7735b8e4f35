#pragma once

#include "rayknit/pipeline/input/posed_images.h"
#include "rayknit/stereo/depth_maps.h"
#include "rayknit/stereo/streaming/storage.h"

namespace rayknit::pipeline {

/// How the stages from photos to maps divide the context's memory.
struct MemoryBudget {
  mvs::Storage storage;
  /// The number of views whose files may be written at one time.
  int writer_thread_count = 1;
};

/// Throws InputError, with the budget that is needed, if not even one view fits with its sources, or if texturing,
/// which takes `texture_bytes` once stereo has ended, does not fit.
MemoryBudget plan_memory_budget(const Context& context, const PosedImages& images, const std::vector<StereoView>& views,
                                std::shared_ptr<BlobStore> blob_store, std::size_t texture_bytes = 0,
                                bool writes_gipuma_maps = false);

/// Returns the bytes that `maps` leave for the volume and the mesh.
std::size_t get_mesh_memory(const DepthMaps& maps);

}  // namespace rayknit::pipeline
