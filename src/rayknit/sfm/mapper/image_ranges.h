#pragma once

// Sequential algorithms on large problems run concurrently on disjoint ranges of images. The ranges depend only on the
// image count, so the results do not depend on the thread count.

#include <functional>
#include <vector>

#include "rayknit/sfm/mapper/problem.h"

namespace rayknit::mapping {

/// A problem of at most this many images is one range. In a larger one, each range is a compact part of the view graph.
inline constexpr int max_range_image_count = 256;

/// Gives each of `item_count` items to the smallest range that contains get_images(item), its first and last image.
/// Calls process_items(items) for each range, with ascending items, after the calls for its two halves. The items that
/// a call leaves in the list pass on to the parent range.
void process_by_image_range(const Problem& problem, int item_count, const std::function<ImagePair(int)>& get_images,
                            const std::function<void(std::vector<int>&)>& process_items);

/// Calls process_edge(index) for each edge, in order of strength within each range.
void for_each_edge_by_range(const Problem& problem, const std::function<void(int)>& process_edge);

}  // namespace rayknit::mapping
