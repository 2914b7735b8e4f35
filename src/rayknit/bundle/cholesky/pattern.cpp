#include "rayknit/bundle/cholesky/pattern.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace rayknit::cholesky {

TilePattern::TilePattern(int size, const Cliques& coupled, double max_multiplication_count) : unknown_count(size) {
  const int row_count = TileIndex::make_dense(unknown_count).row_count;
  // Eliminating a clique's first member couples the others, so only the column of that member records them.
  std::vector<std::vector<int>> column_rows(row_count);
  for (int i = 0; i < coupled.size(); ++i) {
    if (coupled[i].empty()) continue;
    std::vector<int>& rows = column_rows[std::ranges::min(coupled[i]) / tile_side];
    for (const int unknown : coupled[i]) {
      if (rows.empty() || rows.back() != unknown / tile_side) rows.push_back(unknown / tile_side);
    }
  }

  row_starts.assign(row_count + 2, 0);
  // The depth of a column is the length of the longest chain of columns that it depends on.
  std::vector<int> depths(row_count);
  std::vector<int> last_column(row_count, -1);
  for (int column = 0; column < row_count; ++column) {
    std::vector<int>& rows = column_rows[column];
    rows.push_back(column);
    std::erase_if(rows, [&](int row) { return std::exchange(last_column[row], column) == column; });
    std::ranges::sort(rows);
    for (const int row : rows) ++row_starts[row + 2];
    if (rows.size() > 1) {
      column_rows[rows[1]].insert(column_rows[rows[1]].end(), rows.begin() + 2, rows.end());
      depths[rows[1]] = std::max(depths[rows[1]], depths[column] + 1);
    }
    multiplication_count += 0.5 * tile_side * square(tile_side * static_cast<double>(rows.size()));
    if (multiplication_count > max_multiplication_count) {
      multiplication_count = std::numeric_limits<double>::infinity();
      return;
    }
  }

  std::partial_sum(row_starts.begin(), row_starts.end(), row_starts.begin());
  columns.resize(row_starts.back());
  tile_rows.resize(row_starts.back());
  column_starts.push_back(0);
  for (int column = 0; column < row_count; ++column) {
    for (const int row : column_rows[column]) {
      const int tile = row_starts[row + 1]++;
      columns[tile] = column;
      tile_rows[tile] = row;
      tiles_by_column.push_back(tile);
    }
    column_starts.push_back(static_cast<int>(tiles_by_column.size()));
  }
  row_starts.pop_back();

  std::vector<int> order(row_count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int column) { return depths[column]; });
  for (const int column : order) {
    tasks.insert(tasks.end(), tiles_by_column.begin() + column_starts[column],
                 tiles_by_column.begin() + column_starts[column + 1]);
  }
  tasks.insert(tasks.end(), order.rbegin(), order.rend());
}

}  // namespace rayknit::cholesky
