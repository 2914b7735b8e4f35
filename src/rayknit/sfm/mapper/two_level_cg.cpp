#include "rayknit/sfm/mapper/two_level_cg.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

namespace rayknit::mapping {
namespace {

/// The unknowns of an aggregate: a translation, and a relative change of scale.
constexpr int coarse_mode_count = 4;

cholesky::Bisection plan_row_aggregates(int row_count) {
  // With more aggregates than 2^8, the sequential coarse solve takes longer than the parallel product.
  constexpr int max_aggregate_size = 32, max_depth = 8;
  return cholesky::Bisection::make_with_part_size(row_count, max_aggregate_size, max_depth);
}

cholesky::Cliques list_coupled_aggregates(const BlockMatrix& matrix, cholesky::Bisection aggregates) {
  cholesky::Cliques pairs;
  std::vector<int> last_partners(aggregates.get_part_count(), -1);
  for (int row = 0; row < matrix.get_row_count(); ++row) {
    const int aggregate = aggregates.find_part(row);
    matrix.for_each_lower_block(row, [&](int column, const Mat3d& /*block*/) {
      const int other = aggregates.find_part(column);
      if (std::exchange(last_partners[other], aggregate) != aggregate) pairs.add_pair(aggregate, other);
    });
  }
  return pairs;
}

}  // namespace

TwoLevelCg::TwoLevelCg(const Threads& threads, const BlockMatrix& matrix)
    : threads_(threads),
      matrix_(matrix),
      aggregates_(plan_row_aggregates(matrix.get_row_count())),
      coarse_system_(list_coupled_aggregates(matrix, aggregates_), aggregates_.get_part_count(), coarse_mode_count),
      inverse_blocks_(matrix.get_row_count()),
      offsets_(matrix.get_row_count()) {}

double TwoLevelCg::sum_over_rows(auto body) const {
  std::vector<double> sums(aggregates_.get_part_count());
  threads_.for_each(sums.size(), [&](std::size_t index) {
    const int aggregate = static_cast<int>(index);
    double sum = 0;
    for (int row = aggregates_.get_start(aggregate); row < aggregates_.get_start(aggregate + 1); ++row)
      sum += body(aggregate, row);
    sums[index] = sum;
  });
  return std::accumulate(sums.begin(), sums.end(), 0.);
}

void TwoLevelCg::prepare_preconditioner(std::span<const Vec3d> positions) {
  threads_.for_each(aggregates_.get_part_count(), [&](std::size_t aggregate) {
    const int begin = aggregates_.get_start(static_cast<int>(aggregate));
    const int end = aggregates_.get_start(static_cast<int>(aggregate) + 1);
    Vec3d sum{0, 0, 0};
    for (int row = begin; row < end && !positions.empty(); ++row) sum = sum + positions[row];
    for (int row = begin; row < end; ++row) {
      inverse_blocks_[row] = inverse(matrix_.get_diagonal_block(row));
      offsets_[row] = positions.empty() ? sum : positions[row] - 1. / (end - begin) * sum;
    }
  });
  coarse_system_.clear();
  threads_.for_each(aggregates_.get_part_count(), [&](std::size_t i) { assemble_coarse_row(static_cast<int>(i)); });
  coarse_system_.factorize();
}

/// Adds Z_i^T A_ij Z_j for each block, where Z_i = (I, offset i).
void TwoLevelCg::assemble_coarse_row(int aggregate) {
  for (int row = aggregates_.get_start(aggregate); row < aggregates_.get_start(aggregate + 1); ++row) {
    matrix_.for_each_block(row, [&](int column, const Mat3d& block) {
      const int other = aggregates_.find_part(column);
      if (!coarse_system_.is_stored(aggregate, other)) return;
      const auto restrict_column = [&](Vec3d v) { return std::array{v.x, v.y, v.z, dot(offsets_[row], v)}; };
      const std::array columns = {restrict_column(block.x), restrict_column(block.y), restrict_column(block.z),
                                  restrict_column(block * offsets_[column])};
      coarse_system_.add_block(aggregate, other, [&](int i, int j) { return columns[j][i]; });
    });
  }
}

double TwoLevelCg::apply_preconditioner(std::span<const Vec3d> r, std::span<Vec3d> z) const {
  std::vector<double> coarse(std::size_t{coarse_mode_count} * aggregates_.get_part_count());
  threads_.for_each(aggregates_.get_part_count(), [&](std::size_t index) {
    const int aggregate = static_cast<int>(index);
    Vec3d translation{0, 0, 0};
    double scaling = 0;
    for (int row = aggregates_.get_start(aggregate); row < aggregates_.get_start(aggregate + 1); ++row) {
      translation = translation + r[row];
      scaling += dot(offsets_[row], r[row]);
    }
    std::ranges::copy(std::array{translation.x, translation.y, translation.z, scaling},
                      &coarse[coarse_mode_count * index]);
  });
  coarse_system_.solve(coarse);
  return sum_over_rows([&](std::size_t aggregate, int row) {
    const double* y = &coarse[coarse_mode_count * aggregate];
    z[row] = inverse_blocks_[row] * r[row] + Vec3d{y[0], y[1], y[2]} + y[3] * offsets_[row];
    return dot(r[row], z[row]);
  });
}

/// The product s = A p follows from A z by the recurrence of p, which saves a pass over the rows.
std::vector<Vec3d> TwoLevelCg::solve(std::span<const Vec3d> rhs, std::span<const Vec3d> positions) {
  // The callers iterate, so a step need not be exact.
  constexpr double relative_tolerance = 1e-3;
  constexpr int max_step_count = 500;
  prepare_preconditioner(positions);
  const std::size_t size = rhs.size();
  std::vector<Vec3d> x(size), r(rhs.begin(), rhs.end()), z(size), p(size), s(size);
  double initial_gamma = 0;
  double previous_gamma = 1;
  for (int step = 0; step < max_step_count; ++step) {
    const double gamma = apply_preconditioner(r, z);
    if (step == 0) initial_gamma = gamma;
    if (!(gamma > square(relative_tolerance) * initial_gamma)) break;
    const double beta = gamma / std::exchange(previous_gamma, gamma);
    const double curvature = sum_over_rows([&](int /*aggregate*/, int row) {
      Vec3d product{0, 0, 0};
      matrix_.for_each_block(row, [&](int column, const Mat3d& block) { product = product + block * z[column]; });
      p[row] = z[row] + beta * p[row];
      s[row] = product + beta * s[row];
      return dot(p[row], s[row]);
    });
    if (!(curvature > 0)) break;
    threads_.for_each_chunk(size, 1024, [&](std::size_t begin, std::size_t end) {
      for (std::size_t i = begin; i < end; ++i) {
        x[i] = x[i] + gamma / curvature * p[i];
        r[i] = r[i] - gamma / curvature * s[i];
      }
    });
  }
  return x;
}

}  // namespace rayknit::mapping
