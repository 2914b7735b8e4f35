#include "rayknit/sfm/mapper/block_matrix.h"

#include <algorithm>

namespace rayknit::mapping {

BlockMatrix::BlockMatrix(std::span<const std::vector<int>> columns) : upper_entries_(columns.size()) {
  for (int row = 0; row < std::ssize(columns); ++row) {
    for (const int column : columns[row]) {
      if (column < row) upper_entries_[column].push_back({row, static_cast<int>(columns_.size())});
      columns_.push_back(column);
    }
    row_starts_.push_back(static_cast<int>(columns_.size()));
  }
  blocks_ = Array<Mat3d>(columns_.size());
}

void BlockMatrix::clear_row(int row) {
  std::fill(blocks_.begin() + row_starts_[row], blocks_.begin() + row_starts_[row + 1], Mat3d{});
}

Mat3d& BlockMatrix::get_block(int row, int column) {
  const auto entry =
      std::lower_bound(columns_.begin() + row_starts_[row], columns_.begin() + row_starts_[row + 1], column);
  return blocks_[entry - columns_.begin()];
}

}  // namespace rayknit::mapping
