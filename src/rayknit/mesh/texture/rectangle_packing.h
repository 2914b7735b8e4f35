#pragma once

#include <span>
#include <vector>

#include "rayknit/geometry/vector.h"

namespace rayknit::texturing {

struct PackedRectangle {
  int page_index, x, y;
};

struct RectanglePacking {
  /// In the order of the input.
  std::vector<PackedRectangle> rectangles;
  int page_width = 0;
  std::vector<int> page_heights;
};

/// Packs rectangles of the given sizes into pages of at most `max_side` x `max_side`, whose sides are multiples of
/// `alignment`. That divides `max_side`, and no rectangle exceeds it. Consecutive rectangles mostly share a page.
RectanglePacking pack_rectangles(std::span<const Vec2<int>> sizes, int max_side, int alignment);

}  // namespace rayknit::texturing
