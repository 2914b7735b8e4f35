#pragma once

#include "rayknit/track/video/kernel_args.h"

namespace rayknit::video {

/// Compares the gradients of two images in each block. A work item is a block. Blocks start at pixel (1, 1).
struct CompareBlocks {
  static constexpr const char* name = "compare blocks";
  static constexpr int grain_size = 256;
  static constexpr int block_width = 16;
  static constexpr int block_height = 8;
  /// `undecided` is for a block without texture, or with an unchanged straight edge, which may move along itself.
  enum Result : std::uint8_t { undecided, changed, unchanged };

  const Texel* first;
  const Texel* second;
  Level level;
  int column_count;
  std::uint8_t* results;
};

}  // namespace rayknit::video
