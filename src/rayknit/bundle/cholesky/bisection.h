#pragma once

// The division of a graph into compact parts of equal size.

#include <cstdint>
#include <vector>

#include "rayknit/bundle/cholesky/ordering.h"

namespace rayknit::cholesky {

/// The 2^depth ranges that repeated halving of the indices from 0 to node_count - 1 gives.
struct Bisection {
  int node_count = 0;
  int depth = 0;

  /// Returns the shallowest bisection whose parts have at most `max_part_size` nodes, or that of `max_depth`.
  static Bisection make_with_part_size(int node_count, int max_part_size, int max_depth = 30) {
    int depth = 0;
    while (depth < max_depth && std::int64_t{max_part_size} << depth < node_count) ++depth;
    return {node_count, depth};
  }

  [[nodiscard]] int get_part_count() const { return 1 << depth; }
  /// Returns the first index of `part`, which may also be get_part_count().
  [[nodiscard]] int get_start(int part) const { return static_cast<int>(std::int64_t{part} * node_count >> depth); }
  [[nodiscard]] int find_part(int index) const {
    return static_cast<int>((((index + std::int64_t{1}) << depth) - 1) / node_count);
  }
};

/// Returns the nodes in an order in which each part of `bisection`, and of each shallower one, is compact: it is one
/// half of a breadth-first search across its parent. A chain stays in its order or its reverse.
std::vector<int> compute_bisection_order(const Cliques& cliques, Bisection bisection);

}  // namespace rayknit::cholesky
