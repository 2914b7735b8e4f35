#pragma once

#include <cstddef>
#include <numeric>
#include <vector>

namespace rayknit {

/// A partition of the indices from 0 to count - 1 (union-find with path halving).
class DisjointSets {
 public:
  explicit DisjointSets(std::size_t count) : parents_(count) { std::iota(parents_.begin(), parents_.end(), 0); }

  int find_root(int index) {
    while (parents_[index] != index) index = parents_[index] = parents_[parents_[index]];
    return index;
  }

  /// Merges the set of `index` into that of `target`, whose root stays. Returns whether they were different sets.
  bool merge_sets(int index, int target) {
    const int root = find_root(index);
    parents_[root] = find_root(target);
    return parents_[root] != root;
  }

 private:
  std::vector<int> parents_;
};

}  // namespace rayknit
