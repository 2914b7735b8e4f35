#include "rayknit/bundle/cholesky/envelope.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace rayknit::cholesky {
namespace {

/// transform_reduce() keeps several partial sums, which hides the latency of the additions.
double sum_products(const double* a, const double* b, int count) { return std::transform_reduce(a, a + count, b, 0.); }

}  // namespace

EnvelopeSystem::EnvelopeSystem(const Cliques& coupled, int node_count, int node_size)
    : node_size_(node_size), offsets_(node_count) {
  const std::vector<int> order = compute_banded_order(coupled, node_count);
  for (int i = 0; i < node_count; ++i) offsets_[order[i]] = node_size * i;
  std::vector<int> first_offsets = offsets_;
  for (int i = 0; i < coupled.size(); ++i) {
    int first_offset = node_size * node_count;
    for (const int node : coupled[i]) first_offset = std::min(first_offset, offsets_[node]);
    for (const int node : coupled[i]) first_offsets[node] = std::min(first_offsets[node], first_offset);
  }
  std::size_t entry_count = 0;
  for (int row = 0; row < node_size * node_count; ++row) {
    const int length = row + 1 - first_columns_.emplace_back(first_offsets[order[row / node_size]]);
    row_ends_.push_back(entry_count += length);
    multiplication_count_ += 0.5 * length * length;
  }
}

void EnvelopeSystem::factorize() {
  // A smaller pivot, relative to its diagonal entry, is rounding error.
  constexpr double min_relative_pivot = 1e-12;
  for (int row = 0; row < std::ssize(row_ends_); ++row) {
    for (int column = first_columns_[row]; column <= row; ++column) {
      const int first = std::max(first_columns_[row], first_columns_[column]);
      double& entry = values_[get_offset(row, column)];
      const double remainder =
          entry - sum_products(&values_[get_offset(row, first)], &values_[get_offset(column, first)], column - first);
      if (column < row) {
        entry = remainder * values_[get_offset(column, column)];
      } else {
        entry = remainder > min_relative_pivot * std::abs(entry) ? 1 / std::sqrt(remainder) : 0;
      }
    }
  }
}

void EnvelopeSystem::solve(std::span<double> b) const {
  std::vector<double> x(b.size());
  for (std::size_t node = 0; node < offsets_.size(); ++node)
    std::copy_n(&b[node * node_size_], node_size_, &x[offsets_[node]]);
  for (int row = 0; row < std::ssize(x); ++row) {
    const int first = first_columns_[row];
    x[row] = (x[row] - sum_products(&values_[get_offset(row, first)], &x[first], row - first)) *
             values_[get_offset(row, row)];
  }
  for (int row = static_cast<int>(x.size()); row-- > 0;) {
    const int first = first_columns_[row];
    const double* entries = &values_[get_offset(row, first)];
    const double value = x[row] *= entries[row - first];
    for (int column = first; column < row; ++column) x[column] -= entries[column - first] * value;
  }
  for (std::size_t node = 0; node < offsets_.size(); ++node)
    std::copy_n(&x[offsets_[node]], node_size_, &b[node * node_size_]);
}

}  // namespace rayknit::cholesky
