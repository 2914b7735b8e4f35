#pragma once

#include "rayknit/stereo/streaming/view_set.h"

namespace rayknit::mvs {

/// Computes the geometry of a batch's reference views at one pyramid level, and returns it in device memory.
Buffer<ReferenceView> upload_reference_views(const ViewSet& view_set, const Batch& batch, int level_index);

}  // namespace rayknit::mvs
