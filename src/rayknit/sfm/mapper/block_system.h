#pragma once

#include <optional>
#include <span>
#include <vector>

#include "rayknit/bundle/cholesky/cholesky.h"
#include "rayknit/sfm/mapper/two_level_cg.h"

namespace rayknit::mapping {

/// A positive semidefinite system, such as the Laplacian of a view graph. It is factorized if that is cheap, as for
/// sequences, and otherwise solved by conjugate gradients.
class BlockSystem : public BlockMatrix {
 public:
  BlockSystem(const Context& context, std::span<const std::vector<int>> columns);
  BlockSystem(const BlockSystem&) = delete;
  BlockSystem& operator=(const BlockSystem&) = delete;

  /// Returns the solution. Unknowns that the system does not determine, such as the gauge, are near zero. If the
  /// unknowns are the steps of points whose scale is weakly determined, `positions` has those points.
  std::vector<Vec3d> solve(std::span<const Vec3d> rhs, std::span<const Vec3d> positions = {});

 private:
  void regularize_diagonal();
  [[nodiscard]] std::optional<std::vector<Vec3d>> solve_by_cholesky(std::span<const Vec3d> rhs);

  const Context& context_;
  /// For each row, the index of its first unknown in `factorization_`.
  std::vector<int> offsets_;
  std::optional<cholesky::HostSystem> factorization_;
  std::optional<TwoLevelCg> iterative_solver_;
};

}  // namespace rayknit::mapping
