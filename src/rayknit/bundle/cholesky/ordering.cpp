#include "rayknit/bundle/cholesky/ordering.h"

#include <algorithm>
#include <numeric>

#include "rayknit/bundle/cholesky/bisection.h"

namespace rayknit::cholesky {
namespace {

class NodeOrderer {
 public:
  NodeOrderer(const Cliques& cliques, int node_count)
      : cliques_(cliques),
        node_starts_(node_count + 2),
        is_unvisited_(node_count),
        last_search_(cliques.size()),
        order_(node_count) {
    for (int i = 0; i < cliques.size(); ++i) {
      for (const int node : cliques[i]) ++node_starts_[node + 2];
    }
    std::partial_sum(node_starts_.begin(), node_starts_.end(), node_starts_.begin());
    node_cliques_.resize(node_starts_.back());
    for (int i = 0; i < cliques.size(); ++i) {
      for (const int node : cliques[i]) node_cliques_[node_starts_[node + 1]++] = i;
    }
    std::iota(order_.begin(), order_.end(), 0);
  }

  /// An `alignment` of zero disables dissection.
  std::vector<int> compute_order(int alignment) && {
    dissect(order_, alignment);
    return std::move(order_);
  }

  std::vector<int> compute_order(Bisection bisection) && {
    for (Bisection level{bisection.node_count, 0}; level.depth < bisection.depth; ++level.depth) {
      for (int part = 0; part < level.get_part_count(); ++part) {
        const std::span nodes(order_.begin() + level.get_start(part), order_.begin() + level.get_start(part + 1));
        sort_from_periphery(nodes);
        std::ranges::reverse(nodes);
      }
    }
    return std::move(order_);
  }

 private:
  /// Sorts `nodes` in breadth-first order. Returns neighbor_ends: the neighbors of the first i nodes are among the
  /// first neighbor_ends[i] nodes.
  std::vector<int> sort_breadth_first(std::span<int> nodes) {
    const std::vector<int> seeds(nodes.begin(), nodes.end());
    for (const int node : nodes) is_unvisited_[node] = 1;
    ++search_count_;
    int visited_count = 0;
    const auto visit = [&](int node) {
      if (is_unvisited_[node] != 0) nodes[visited_count++] = node;
      is_unvisited_[node] = 0;
    };
    std::vector<int> neighbor_ends{0};
    int next = 0;
    for (const int start : seeds) {
      for (visit(start); next < visited_count; ++next) {
        for (int i = node_starts_[nodes[next]]; i < node_starts_[nodes[next] + 1]; ++i) {
          if (last_search_[node_cliques_[i]] != search_count_) std::ranges::for_each(cliques_[node_cliques_[i]], visit);
          last_search_[node_cliques_[i]] = search_count_;
        }
        neighbor_ends.push_back(visited_count);
      }
    }
    return neighbor_ends;
  }

  /// The second search starts where the first ended, which is a pseudo-peripheral node.
  std::vector<int> sort_from_periphery(std::span<int> nodes) {
    sort_breadth_first(nodes);
    std::ranges::reverse(nodes);
    return sort_breadth_first(nodes);
  }

  void dissect(std::span<int> nodes, int alignment) {
    const std::vector<int> neighbor_ends = sort_from_periphery(nodes);

    // Elimination takes one sequential step for each node of the larger half and of the separator. A cut adds fill-in,
    // so it must reduce the step count by at least 30%.
    const int size = static_cast<int>(nodes.size());
    int min_step_count = size * 7 / 10;
    int left_size = 0;
    int right_size = 0;
    for (int cut = alignment; alignment > 0 && cut < size; cut += alignment) {
      const int remainder_size = (size - neighbor_ends[cut]) / alignment * alignment;
      const int step_count = std::max(cut, remainder_size) + (size - cut - remainder_size) * 5 / 4;
      if (step_count >= min_step_count || remainder_size <= 0) continue;
      min_step_count = step_count;
      left_size = cut;
      right_size = remainder_size;
    }
    if (left_size == 0) {
      std::ranges::reverse(nodes);
      return;
    }
    std::rotate(nodes.begin() + left_size, nodes.end() - right_size, nodes.end());
    dissect(nodes.first(left_size), alignment);
    dissect(nodes.subspan(left_size, right_size), alignment);
  }

  const Cliques& cliques_;
  /// The cliques that contain each node, in compressed sparse row form.
  std::vector<int> node_starts_;
  std::vector<int> node_cliques_;
  /// Nonzero for each node that belongs to the current search and has not been visited.
  std::vector<char> is_unvisited_;
  std::vector<int> last_search_;
  int search_count_ = 0;
  std::vector<int> order_;
};

}  // namespace

std::vector<int> compute_banded_order(const Cliques& cliques, int node_count) {
  return NodeOrderer(cliques, node_count).compute_order(0);
}

std::vector<int> compute_dissection_order(const Cliques& cliques, int node_count, int alignment) {
  return NodeOrderer(cliques, node_count).compute_order(alignment);
}

std::vector<int> compute_bisection_order(const Cliques& cliques, Bisection bisection) {
  return NodeOrderer(cliques, bisection.node_count).compute_order(bisection);
}

}  // namespace rayknit::cholesky
