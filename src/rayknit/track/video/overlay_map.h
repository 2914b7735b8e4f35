#pragma once

#include "rayknit/scene/video.h"

namespace rayknit::video {

/// The evidence for a static overlay in each block of pyramid level 0; see overlay.h.
struct OverlayMap {
  /// Rises with each comparison that finds the block static, and falls with any other. A block is masked if it is
  /// positive.
  GreyImage scores = {};
  /// The number of comparisons, after initialization, that found the block static.
  Image<int> static_counts = {};
  int comparison_count = 0;
  int keyframe_count_at_comparison = 0;
  /// In the layout of Pyramid::masked_cells.
  GreyImage masked_cells = {};
};

}  // namespace rayknit::video
