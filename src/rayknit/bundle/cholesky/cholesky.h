#pragma once

#include <span>

#include "rayknit/bundle/cholesky/pattern.h"
#include "rayknit/compute/context.h"
#include "rayknit/compute/scratch.h"
#include "rayknit/core/array.h"

namespace rayknit::cholesky {

/// Solves a symmetric system in device memory, in double precision. Its arrays are allocated from `scratch`, which must
/// outlive it.
class TiledCholesky {
 public:
  TiledCholesky(const Context& context, Scratch& scratch, const TilePattern& pattern);

  [[nodiscard]] const TileIndex& get_index() const { return kernel_.index; }
  /// Returns the device array that kernels fill: every entry of every tile, then b, which solve() replaces by x.
  [[nodiscard]] double* get_values() const { return kernel_.values; }
  /// Returns a device flag that is nonzero after solve() if the matrix was not positive definite.
  [[nodiscard]] const int* get_indefinite_flag() const { return &kernel_.state->is_indefinite; }

  void solve() const;
  /// Solves the system and downloads the solution to `x`. Returns whether the matrix was positive definite.
  [[nodiscard]] bool solve(std::span<double> x) const;

 private:
  const Context& context_;
  SolveTiles kernel_;
};

/// A symmetric system that is assembled on the host and solved on the device.
class HostSystem {
 public:
  explicit HostSystem(TilePattern pattern) : pattern_(std::move(pattern)) {}

  [[nodiscard]] double get_multiplication_count() const { return pattern_.multiplication_count; }

  /// Sets all entries to zero.
  void clear() { values_.assign(pattern_.get_index().size(), 0.); }

  /// Returns all entries, in an order that depends only on the pattern.
  [[nodiscard]] std::span<double> get_values() { return values_; }

  /// Returns an entry of the pattern. Requires row >= column.
  double& at(int row, int column) {
    const std::pair position(row / tile_side, column / tile_side);
    if (position != last_position_) last_tile_ = pattern_.get_index().find_tile(position.first, position.second);
    last_position_ = position;
    return values_[TileIndex::get_offset_in_tile(last_tile_, row, column)];
  }

  /// Replaces b by the solution of A x = b. Returns false if A is not positive definite.
  bool solve(const Context& context, std::span<double> b);

 private:
  TilePattern pattern_;
  Array<double> values_;
  std::pair<int, int> last_position_{0, 0};
  int last_tile_ = 0;
};

}  // namespace rayknit::cholesky
