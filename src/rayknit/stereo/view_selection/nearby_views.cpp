#include "rayknit/stereo/view_selection/nearby_views.h"

#include <algorithm>
#include <array>
#include <span>

namespace rayknit::mvs {
namespace {

struct KdNode {
  Vec3d center, optical_axis;
  int view_index;
  /// The coordinate at which this node splits its subtree.
  double Vec3d::* split_coordinate = nullptr;
};

/// Reorders `nodes` into an implicit k-d tree: the middle node of each range splits it along its longest side.
void build_kd_tree(std::span<KdNode> nodes) {
  if (nodes.empty()) return;
  const auto compute_extent = [&](double Vec3d::* coordinate) {
    const auto [low, high] =
        std::ranges::minmax_element(nodes, {}, [&](const KdNode& node) { return node.center.*coordinate; });
    return high->center.*coordinate - low->center.*coordinate;
  };
  const auto split_coordinate = std::ranges::max(std::array{&Vec3d::x, &Vec3d::y, &Vec3d::z}, {}, compute_extent);
  const std::size_t middle = nodes.size() / 2;
  std::ranges::nth_element(nodes, nodes.begin() + std::ssize(nodes) / 2, {},
                           [&](const KdNode& node) { return node.center.*split_coordinate; });
  nodes[middle].split_coordinate = split_coordinate;
  build_kd_tree(nodes.first(middle));
  build_kd_tree(nodes.subspan(middle + 1));
}

struct NearestViewSearch {
  const KdNode& query;
  double min_distance;
  std::size_t max_count;
  /// A max-heap of weighted distances and view indices.
  std::vector<std::pair<double, int>> heap = {};

  void visit_subtree(std::span<const KdNode> nodes) {
    constexpr double min_cosine = 0.3;
    if (nodes.empty()) return;
    const std::size_t middle = nodes.size() / 2;
    const KdNode& node = nodes[middle];
    const double distance = norm(node.center - query.center);
    const double cosine = dot(node.optical_axis, query.optical_axis);
    if (distance > min_distance && cosine > min_cosine) {
      heap.emplace_back(distance * (1 + 4 * max(1 - cosine, 0.)), node.view_index);
      std::ranges::push_heap(heap);
      if (heap.size() > max_count) {
        std::ranges::pop_heap(heap);
        heap.pop_back();
      }
    }
    const double split_offset = query.center.*node.split_coordinate - node.center.*node.split_coordinate;
    const std::span low = nodes.first(middle), high = nodes.subspan(middle + 1);
    visit_subtree(split_offset < 0 ? low : high);
    if (heap.size() < max_count || abs(split_offset) <= heap.front().first)
      visit_subtree(split_offset < 0 ? high : low);
  }
};

}  // namespace

std::vector<std::vector<int>> find_nearby_views(const Threads& threads, const std::vector<StereoView>& views,
                                                std::size_t max_count) {
  std::vector<KdNode> nodes;
  double extent = 0;
  for (const StereoView& view : views) {
    const Vec3d center = view.camera_from_world.centre();
    nodes.push_back({.center = center,
                     .optical_axis = view.camera_from_world.rotation.inverse() * Vec3d{0, 0, 1},
                     .view_index = static_cast<int>(nodes.size())});
    extent = max(extent, max(norm(center - nodes.front().center), 1e-6 * norm(center)));
  }
  build_kd_tree(nodes);
  std::vector<std::vector<int>> nearby_views(views.size());
  threads.for_each(nodes.size(), [&](std::size_t i) {
    NearestViewSearch search{.query = nodes[i], .min_distance = 1e-6 * extent, .max_count = max_count};
    search.visit_subtree(nodes);
    std::ranges::sort_heap(search.heap);
    for (const auto& [distance, view_index] : search.heap) nearby_views[nodes[i].view_index].push_back(view_index);
  });
  return nearby_views;
}

}  // namespace rayknit::mvs
