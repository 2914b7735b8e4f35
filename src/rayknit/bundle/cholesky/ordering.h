#pragma once

// Elimination orders that keep a Cholesky factor sparse.

#include <span>
#include <vector>

namespace rayknit::cholesky {

/// Sets of indices whose members are all coupled with each other, such as the frames that observe one host frame.
class Cliques {
 public:
  /// Appends `member` to the current clique.
  void add_member(int member) { members_.push_back(member); }
  /// Ends the current clique and starts an empty one.
  void finish_clique() { starts_.push_back(static_cast<int>(members_.size())); }
  void add_pair(int first, int second) {
    add_member(first);
    add_member(second);
    finish_clique();
  }

  [[nodiscard]] int size() const { return static_cast<int>(starts_.size()) - 1; }
  std::span<const int> operator[](int i) const {
    return std::span(members_).subspan(starts_[i], starts_[i + 1] - starts_[i]);
  }

 private:
  std::vector<int> starts_{0};
  std::vector<int> members_;
};

/// Returns the nodes 0 to node_count - 1 in reverse Cuthill-McKee order, which keeps coupled nodes close together.
std::vector<int> compute_banded_order(const Cliques& cliques, int node_count);

/// Returns the nodes in nested dissection order (George 1973): two halves that can be factorized in parallel, then
/// their separator. The size of each half is a multiple of `alignment`, so that the halves share no tile.
std::vector<int> compute_dissection_order(const Cliques& cliques, int node_count, int alignment);

}  // namespace rayknit::cholesky
