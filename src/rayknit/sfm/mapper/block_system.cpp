#include "rayknit/sfm/mapper/block_system.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

namespace rayknit::mapping {

BlockSystem::BlockSystem(const Context& context, std::span<const std::vector<int>> columns)
    : BlockMatrix(columns), context_(context), offsets_(columns.size()) {
  // A block takes 18 multiplications in each of some 100 steps, and the factorization runs 10 times as fast.
  constexpr double break_even_multiplications_per_block = 2e4;
  const int row_count = get_row_count();
  const auto make_cliques = [&](auto get_index) {
    cholesky::Cliques cliques;
    for (int row = 0; row < row_count; ++row) {
      for (const int column : columns[row]) cliques.add_pair(get_index(row), get_index(column));
    }
    return cliques;
  };
  const cholesky::Cliques pairs = make_cliques([](int row) { return row; });
  const std::vector<int> order = cholesky::compute_banded_order(pairs, row_count);
  static_assert(cholesky::tile_side % 3 == 0, "a block must not span two tiles");
  for (int i = 0; i < row_count; ++i) offsets_[order[i]] = 3 * i;
  cholesky::TilePattern pattern(3 * row_count, make_cliques([&](int row) { return offsets_[row]; }),
                                break_even_multiplications_per_block * pairs.size());
  if (std::isfinite(pattern.multiplication_count)) factorization_.emplace(std::move(pattern));
}

std::vector<Vec3d> BlockSystem::solve(std::span<const Vec3d> rhs, std::span<const Vec3d> positions) {
  regularize_diagonal();
  std::optional<std::vector<Vec3d>> solution = factorization_ ? solve_by_cholesky(rhs) : std::nullopt;
  if (solution) return std::move(*solution);
  if (!iterative_solver_) iterative_solver_.emplace(context_.threads(), *this);
  return iterative_solver_->solve(rhs, positions);
}

void BlockSystem::regularize_diagonal() {
  // This is above the rounding error, and below the smallest relative eigenvalue of a chain of 10,000 nodes.
  constexpr double relative_damping = 1e-10;
  // Any positive value makes an empty row solvable. A large one would hold its aggregate in place.
  constexpr double empty_row_damping = 1e-30;
  for (int row = 0; row < get_row_count(); ++row) {
    Mat3d& block = get_block(row, row);
    const double trace = block.x.x + block.y.y + block.z.z;
    const double damping = trace > 0 ? relative_damping * trace : empty_row_damping;
    block = block + Mat3d{{damping, 0, 0}, {0, damping, 0}, {0, 0, damping}};
  }
}

std::optional<std::vector<Vec3d>> BlockSystem::solve_by_cholesky(std::span<const Vec3d> rhs) {
  factorization_->clear();
  std::vector<double> values(3 * rhs.size());
  for (int row = 0; row < get_row_count(); ++row) {
    std::ranges::copy(std::bit_cast<std::array<double, 3>>(rhs[row]), values.begin() + offsets_[row]);
    for_each_lower_block(row, [&](int column, const Mat3d& block) {
      const auto entries = std::bit_cast<std::array<double, 9>>(block);
      for (int entry = 0; entry < 9; ++entry) {
        const int a = offsets_[row] + entry % 3;
        const int b = offsets_[column] + entry / 3;
        factorization_->at(max(a, b), min(a, b)) = entries[entry];
      }
    });
  }
  if (!factorization_->solve(context_, values)) return std::nullopt;
  std::vector<Vec3d> solution;
  for (const int offset : offsets_) solution.push_back({values[offset], values[offset + 1], values[offset + 2]});
  return solution;
}

}  // namespace rayknit::mapping
