#pragma once

#include "rayknit/bundle/sparse/explicit_schur.h"

namespace rayknit::sparse {

/// Solves the damped normal equations by the cheaper method. Far from the minimum that is conjugate gradients, which
/// can stop early. Once one such solve has cost as much as a factorization, the solver switches to Cholesky.
class StepSolver {
 public:
  struct Step {
    /// The decrease of the quadratic model, or nullopt if the system is indefinite at this damping.
    std::optional<double> decrease;
    int step_count = 0;
    bool is_exact = false;
  };

  /// If `coarse_space` is not null, it preconditions conjugate gradients.
  StepSolver(const Context& context, const BlockLayout& layout, const Motion& motion, Structure& structure,
             LinearSolver linear_solver, CoarseSpace* coarse_space, bool starts_near_minimum);

  /// Calls `should_continue` between conjugate gradient steps.
  Step solve(DampingFactors damping, const std::function<bool()>& should_continue);
  /// Solves exactly for the points, with at most two conjugate gradient steps for the cameras. Returns the step count.
  int solve_approximately(DampingFactors damping);
  /// Returns the step in device memory.
  [[nodiscard]] const double* get_step() const { return implicit_.get_step(); }

 private:
  /// Returns the current estimate of the number of conjugate gradient steps that take as long as a factorization.
  [[nodiscard]] double estimate_break_even_step_count() const;
  void refine_cost_estimate();
  /// Returns the cost decrease that optimizing only the points would give.
  double prepare_system(DampingFactors damping);

  const Context& context_;
  const BlockLayout& layout_;
  const Motion& motion_;
  Structure& structure_;
  /// The observations of all shards, so that the choice of solver does not depend on the rank count.
  std::span<const BundleObservation> observations_;
  LinearSolver linear_solver_;
  CoarseSpace* coarse_space_;
  double cg_tolerance_;
  ImplicitSchur implicit_;
  std::optional<double> pair_count_;
  std::optional<ExplicitSchur> explicit_;
};

}  // namespace rayknit::sparse
