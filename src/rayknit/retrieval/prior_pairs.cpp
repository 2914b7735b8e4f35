#include "rayknit/retrieval/prior_pairs.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

namespace rayknit::retrieval {
namespace {

/// A node of an implicit k-d tree: the middle element of a range splits it along its `axis`.
struct PositionNode {
  std::array<double, 3> position;
  int image_index;
  int axis = 0;
};

void build_position_tree(std::span<PositionNode> nodes) {
  if (nodes.size() < 2) return;
  std::array<double, 3> extents{};
  for (int axis = 0; axis < 3; ++axis) {
    const auto [low, high] =
        std::ranges::minmax(nodes, {}, [&](const PositionNode& node) { return node.position[axis]; });
    extents[axis] = high.position[axis] - low.position[axis];
  }
  const auto axis = static_cast<int>(std::ranges::max_element(extents) - extents.begin());
  const std::size_t middle = nodes.size() / 2;
  std::ranges::nth_element(nodes, nodes.begin() + middle, {},
                           [&](const PositionNode& node) { return std::pair(node.position[axis], node.image_index); });
  nodes[middle].axis = axis;
  build_position_tree(nodes.first(middle));
  build_position_tree(nodes.subspan(middle + 1));
}

/// Updates `nearest`, the ascending squared distances and image indices of at most `count` neighbors of `query`.
void search_position_tree(std::span<const PositionNode> nodes, const PositionNode& query, std::size_t count,
                          std::vector<std::pair<double, int>>& nearest) {
  if (nodes.empty()) return;
  const std::size_t middle = nodes.size() / 2;
  const PositionNode& node = nodes[middle];
  // Among equal positions, as from a receiver without a fix, the search descends towards the query's own index.
  const bool is_before =
      std::pair(query.position[node.axis], query.image_index) < std::pair(node.position[node.axis], node.image_index);
  search_position_tree(is_before ? nodes.first(middle) : nodes.subspan(middle + 1), query, count, nearest);
  const auto is_improvement = [&](double squared_distance) {
    return nearest.size() < count || squared_distance < nearest.back().first;
  };
  std::pair candidate(0., node.image_index);
  for (int axis = 0; axis < 3; ++axis) candidate.first += square(query.position[axis] - node.position[axis]);
  if (node.image_index != query.image_index && is_improvement(candidate.first)) {
    nearest.insert(std::ranges::upper_bound(nearest, candidate), candidate);
    if (nearest.size() > count) nearest.pop_back();
  }
  if (is_improvement(square(query.position[node.axis] - node.position[node.axis])))
    search_position_tree(is_before ? nodes.subspan(middle + 1) : nodes.first(middle), query, count, nearest);
}

}  // namespace

std::vector<ImagePair> find_position_pairs(const Threads& threads, std::span<const ImagePrior> priors,
                                           int neighbor_count) {
  std::vector<PositionNode> nodes;
  for (int i = 0; i < std::ssize(priors); ++i) {
    const std::optional<Vec3d>& position = priors[i].position;
    if (position && std::isfinite(dot(*position, *position)))
      nodes.push_back({{position->x, position->y, position->z}, i});
  }
  if (nodes.size() < 2 || neighbor_count == 0) return {};
  build_position_tree(nodes);
  const std::size_t count = std::min<std::size_t>(neighbor_count, nodes.size() - 1);
  std::vector<ImagePair> pairs(nodes.size() * count);
  threads.for_each(nodes.size(), [&](std::size_t i) {
    std::vector<std::pair<double, int>> nearest;
    search_position_tree(nodes, nodes[i], count, nearest);
    for (std::size_t j = 0; j < count; ++j) pairs[i * count + j] = {nodes[i].image_index, nearest[j].second};
  });
  return pairs;
}

std::vector<ImagePair> find_sequence_pairs(std::span<const ImagePrior> priors, int neighbor_count) {
  std::vector<std::pair<double, int>> sequence;
  for (int i = 0; i < std::ssize(priors); ++i) {
    if (priors[i].capture_order && std::isfinite(*priors[i].capture_order))
      sequence.emplace_back(*priors[i].capture_order, i);
  }
  std::ranges::sort(sequence);
  std::vector<ImagePair> pairs;
  for (std::size_t i = 0; i < sequence.size(); ++i) {
    for (std::size_t j = i + 1; j < std::min(sequence.size(), i + 1 + neighbor_count); ++j)
      pairs.emplace_back(sequence[i].second, sequence[j].second);
  }
  return pairs;
}

}  // namespace rayknit::retrieval
