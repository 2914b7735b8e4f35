#pragma once

#include <span>
#include <vector>

#include "rayknit/bundle/cholesky/bisection.h"
#include "rayknit/bundle/cholesky/envelope.h"
#include "rayknit/core/threads.h"
#include "rayknit/sfm/mapper/block_matrix.h"

namespace rayknit::mapping {

/// Conjugate gradients with an additive two-level preconditioner: the inverse of each diagonal block, plus an exact
/// solve for a translation and a scaling of each aggregate of consecutive rows. If the aggregates are compact parts of
/// the graph, the step count depends on their size and not on the graph's.
class TwoLevelCg {
 public:
  /// Refers to `matrix`, of which only the pattern must be set.
  TwoLevelCg(const Threads& threads, const BlockMatrix& matrix);

  /// `positions` has the point that a scaling moves for each row, or is empty if there is no scaling.
  std::vector<Vec3d> solve(std::span<const Vec3d> rhs, std::span<const Vec3d> positions);

 private:
  void prepare_preconditioner(std::span<const Vec3d> positions);
  void assemble_coarse_row(int aggregate);
  /// Sets z, and returns r . z.
  double apply_preconditioner(std::span<const Vec3d> r, std::span<Vec3d> z) const;
  /// Returns the sum of body(aggregate, row) over all rows, in a fixed order.
  double sum_over_rows(auto body) const;

  const Threads& threads_;
  const BlockMatrix& matrix_;
  cholesky::Bisection aggregates_;
  cholesky::EnvelopeSystem coarse_system_;
  std::vector<Mat3d> inverse_blocks_;
  /// For each row, its position relative to the mean of its aggregate.
  std::vector<Vec3d> offsets_;
};

}  // namespace rayknit::mapping
