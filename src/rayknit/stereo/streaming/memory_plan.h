#pragma once

// The division of the device's memory between the solver, the slots of the current batch and the image cache.

#include <vector>

#include "rayknit/compute/context.h"
#include "rayknit/stereo/streaming/batches.h"
#include "rayknit/stereo/streaming/layout.h"
#include "rayknit/stereo/streaming/storage.h"

namespace rayknit::mvs {

/// Returns the layout of level 0.
Layout compute_full_layout(const std::vector<StereoView>& views);

/// Returns the bytes of device memory that stereo needs for one of `views` and its sources. Throws InputError if the
/// views are invalid.
std::size_t compute_min_stereo_memory(const std::vector<StereoView>& views, bool on_gpu = false);

struct MemoryPlan {
  /// If false, all views have a slot at every level, and their images never move.
  bool is_streamed = false;
  /// The number of pixels that one launch of the solver may process.
  std::size_t group_pixel_count = 0;
  /// The size of a batch at each level.
  std::vector<BatchLimits> batch_limits = {};
  std::size_t cache_bytes = 0;
};

/// Throws InputError if the views are invalid, or if one view and its sources exceed the memory budget.
MemoryPlan plan_device_memory(const Context& context, const std::vector<StereoView>& views, const Storage& storage);

}  // namespace rayknit::mvs
