#pragma once

#include <memory>

#include "rayknit/stereo/streaming/level.h"

namespace rayknit::mvs {

/// The contents of a DepthMaps.
struct DepthMapsState {
  std::unique_ptr<ViewSet> view_set;
  /// Level 0, with its colors and its filtered maps. It refers to `view_set`.
  std::unique_ptr<Level> level;
  /// The device memory of the points of a FusedCloud.
  std::size_t cloud_device_bytes = 0;
  /// In a streamed view set, the view that a DepthViewReader has left in slot 0, and whether with its colors.
  int last_read_index = -1;
  bool has_read_colors = false;
};

}  // namespace rayknit::mvs
