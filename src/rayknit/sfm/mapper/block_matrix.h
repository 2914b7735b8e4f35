#pragma once

#include <span>
#include <vector>

#include "rayknit/core/array.h"
#include "rayknit/geometry/vector.h"

namespace rayknit::mapping {

/// A sparse, symmetric matrix of 3 x 3 blocks with a fixed pattern, of which the lower triangle is stored.
class BlockMatrix {
 public:
  /// `columns` has, for each row, the ascending columns of its blocks in the lower triangle, which end with the
  /// diagonal.
  explicit BlockMatrix(std::span<const std::vector<int>> columns);

  [[nodiscard]] int get_row_count() const { return static_cast<int>(row_starts_.size()) - 1; }

  /// Different rows may be written concurrently.
  void clear_row(int row);
  /// Returns a block of the pattern.
  Mat3d& get_block(int row, int column);
  [[nodiscard]] const Mat3d& get_diagonal_block(int row) const { return blocks_[row_starts_[row + 1] - 1]; }

  /// Calls body(column, block) for the blocks of a row up to the diagonal.
  void for_each_lower_block(int row, auto body) const {
    for (int i = row_starts_[row]; i < row_starts_[row + 1]; ++i) body(columns_[i], blocks_[i]);
  }
  /// Calls body(column, block) for all blocks of a row.
  void for_each_block(int row, auto body) const {
    for_each_lower_block(row, body);
    for (const auto [column, index] : upper_entries_[row]) body(column, transposed(blocks_[index]));
  }

 private:
  struct UpperEntry {
    int column;
    /// The index of its transpose in `blocks_`.
    int index;
  };

  std::vector<int> row_starts_{0};
  std::vector<int> columns_;
  std::vector<std::vector<UpperEntry>> upper_entries_;
  Array<Mat3d> blocks_;
};

}  // namespace rayknit::mapping
