#include "rayknit/mesh/texture/rectangle_packing.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <set>
#include <tuple>
#include <utility>

namespace rayknit::texturing {
namespace {

/// The upper outline of the occupied part of a page.
class Skyline {
 public:
  struct Segment {
    int x, y, width;
  };

  explicit Skyline(int width) : segments_{{0, 0, width}} {}

  /// Selects the lowest segment for the other methods, and returns it.
  Segment select_lowest_segment() {
    selected_index_ = std::ranges::min_element(segments_, {}, &Segment::y) - segments_.begin();
    return segments_[selected_index_];
  }

  /// Raises the first `width` columns of the selected segment to `y`.
  void raise_columns(int width, int y) {
    const Segment previous = std::exchange(segments_[selected_index_], {segments_[selected_index_].x, y, width});
    if (width < previous.width)
      segments_.insert(segments_.begin() + selected_index_ + 1,
                       {previous.x + width, previous.y, previous.width - width});
    for (const std::ptrdiff_t index : {selected_index_ + 1, selected_index_}) {
      if (index == 0 || index == std::ssize(segments_) || segments_[index - 1].y != segments_[index].y) continue;
      segments_[index - 1].width += segments_[index].width;
      segments_.erase(segments_.begin() + index);
    }
  }

  /// Raises the selected segment to its lower neighbor. Returns false if it has none.
  bool close_gap() {
    if (segments_.size() == 1) return false;
    const std::ptrdiff_t left = selected_index_ == 0 ? 1 : selected_index_ - 1;
    const std::ptrdiff_t right = selected_index_ + 1 == std::ssize(segments_) ? left : selected_index_ + 1;
    raise_columns(segments_[selected_index_].width, min(segments_[left].y, segments_[right].y));
    return true;
  }

 private:
  std::vector<Segment> segments_;
  std::ptrdiff_t selected_index_ = 0;
};

/// The width, height and index of each rectangle that has no position yet.
using PendingRectangles = std::set<std::tuple<int, int, std::size_t>, std::greater<>>;

/// Appends a page, by putting the widest rectangle that fits into the lowest gap (Burke, Kendall and Whitwell 2004).
void fill_page(PendingRectangles& pending, int max_height, int alignment, RectanglePacking& packing) {
  Skyline skyline(packing.page_width);
  int page_height = 0;
  while (!pending.empty()) {
    const auto [x, y, gap_width] = skyline.select_lowest_segment();
    auto rectangle = pending.lower_bound({gap_width, max_height - y, SIZE_MAX});
    while (rectangle != pending.end() && std::get<1>(*rectangle) > max_height - y)
      rectangle = pending.lower_bound({std::get<0>(*rectangle), max_height - y, SIZE_MAX});
    if (rectangle == pending.end()) {
      if (skyline.close_gap()) continue;
      break;
    }
    const auto [width, height, index] = pending.extract(rectangle).value();
    packing.rectangles[index] = {static_cast<int>(packing.page_heights.size()), x, y};
    skyline.raise_columns(width, y + height);
    page_height = max(page_height, y + height);
  }
  packing.page_heights.push_back((page_height + alignment - 1) / alignment * alignment);
}

}  // namespace

RectanglePacking pack_rectangles(std::span<const Vec2<int>> sizes, int max_side, int alignment) {
  double total_area = 0;
  int max_width = 0;
  for (const auto [width, height] : sizes) {
    total_area += 1. * width * height;
    max_width = max(max_width, width);
  }
  // A single page is about square, with an allowance for gaps.
  const int width = max(max_width, static_cast<int>(min(1.1 * std::sqrt(total_area), 1. * max_side)));
  RectanglePacking packing{
      std::vector<PackedRectangle>(sizes.size()), (width + alignment - 1) / alignment * alignment, {}};
  PendingRectangles pending;
  for (std::size_t next_index = 0; next_index < sizes.size() || !pending.empty();) {
    double pending_area = 0;
    for (const auto& [pending_width, pending_height, index] : pending)
      pending_area += 1. * pending_width * pending_height;
    for (; next_index < sizes.size() && pending_area < 1. * packing.page_width * max_side; ++next_index) {
      pending.emplace(sizes[next_index].x, sizes[next_index].y, next_index);
      pending_area += 1. * sizes[next_index].x * sizes[next_index].y;
    }
    fill_page(pending, max_side, alignment, packing);
  }
  return packing;
}

}  // namespace rayknit::texturing
