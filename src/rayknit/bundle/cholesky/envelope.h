#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "rayknit/bundle/cholesky/ordering.h"

namespace rayknit::cholesky {

/// A small, symmetric, positive semidefinite system on the host that is factorized once and solved many times, as the
/// coarse level of a preconditioner is. Each row is stored from its first nonzero to the diagonal (Jennings 1966).
class EnvelopeSystem {
 public:
  /// Each of `node_count` nodes has `node_size` consecutive unknowns. The members of `coupled` are nodes.
  EnvelopeSystem(const Cliques& coupled, int node_count, int node_size);

  /// Returns the number of multiplications in one factorization.
  [[nodiscard]] double get_multiplication_count() const { return multiplication_count_; }

  void clear() { values_.assign(row_ends_.back(), 0.); }

  /// Returns whether the entries in the rows of `row_node` and the columns of `column_node` are stored, and not their
  /// transposes.
  [[nodiscard]] bool is_stored(int row_node, int column_node) const {
    return offsets_[column_node] <= offsets_[row_node];
  }
  /// Adds get_entry(row, column) to each entry of a stored block. Different row nodes may be written concurrently.
  void add_block(int row_node, int column_node, auto get_entry) {
    for (int row = 0; row < node_size_; ++row) {
      double* entries = &values_[get_offset(offsets_[row_node] + row, offsets_[column_node])];
      for (int column = 0; column < (row_node == column_node ? row + 1 : node_size_); ++column)
        entries[column] += get_entry(row, column);
    }
  }

  /// Replaces the matrix by its factor. An unknown that depends on the previous ones is dropped: solve() makes it zero.
  void factorize();
  /// Replaces b by the solution of A x = b.
  void solve(std::span<double> b) const;

 private:
  [[nodiscard]] std::size_t get_offset(int row, int column) const { return row_ends_[row] - (row + 1 - column); }

  int node_size_;
  /// For each node, the row of its first unknown.
  std::vector<int> offsets_;
  std::vector<int> first_columns_;
  std::vector<std::size_t> row_ends_;
  /// The factor has the reciprocals of its diagonal entries.
  std::vector<double> values_;
  double multiplication_count_ = 0;
};

}  // namespace rayknit::cholesky
