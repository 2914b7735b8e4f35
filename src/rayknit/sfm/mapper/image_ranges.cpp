#include "rayknit/sfm/mapper/image_ranges.h"

#include <algorithm>
#include <bit>

#include "rayknit/bundle/cholesky/bisection.h"

namespace rayknit::mapping {

void process_by_image_range(const Problem& problem, int item_count, const std::function<ImagePair(int)>& get_images,
                            const std::function<void(std::vector<int>&)>& process_items) {
  const Threads& threads = problem.context.threads();
  const auto leaves = cholesky::Bisection::make_with_part_size(problem.get_image_count(), max_range_image_count);
  // The ranges are numbered as in a binary heap: range 1 has all images, and the halves of r are 2 r and 2 r + 1.
  const std::size_t leaf_count = leaves.get_part_count();
  std::vector<unsigned> item_ranges(item_count, 1);
  threads.for_each_chunk(leaf_count > 1 ? item_count : 0, 4096, [&](std::size_t begin, std::size_t end) {
    for (std::size_t item = begin; item < end; ++item) {
      const ImagePair images = get_images(static_cast<int>(item));
      const std::size_t first = leaf_count + leaves.find_part(images.first);
      item_ranges[item] = first >> std::bit_width(first ^ (leaf_count + leaves.find_part(images.second)));
    }
  });
  std::vector<std::vector<int>> range_items(2 * leaf_count);
  for (int item = 0; item < item_count; ++item) range_items[item_ranges[item]].push_back(item);
  for (std::size_t range_count = leaf_count; range_count > 0; range_count /= 2) {
    threads.for_each(range_count, [&](std::size_t i) {
      const std::size_t range = range_count + i;
      std::vector<int>& items = range_items[range];
      for (std::size_t half = 2 * range; half < min(2 * range + 2, range_items.size()); ++half)
        std::ranges::inplace_merge(items, items.insert_range(items.end(), range_items[half]));
      if (!items.empty()) process_items(items);
    });
  }
}

void for_each_edge_by_range(const Problem& problem, const std::function<void(int)>& process_edge) {
  process_by_image_range(
      problem, problem.get_edge_count(), [&](int i) { return problem.edges[i].get_images(); },
      [&](std::vector<int>& edges) {
        std::ranges::for_each(edges, process_edge);
        edges.clear();
      });
}

}  // namespace rayknit::mapping
