#pragma once

// Gauss-Newton for small, dense problems on the host. Robust losses are applied as weights (iteratively reweighted
// least squares).

#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <span>

#include "rayknit/geometry/vector.h"

namespace rayknit {

/// Replaces `vector` by `matrix`^-1 `vector`. `matrix` is symmetric and positive semidefinite.
void solve_symmetric_system(std::span<const double> matrix, std::span<double> vector);

/// H = `damping` I + sum of w J^T J and g = sum of w J^T r, over residuals r with Jacobian rows J and weights w.
template <std::size_t parameter_count>
struct NormalEquations {
  using Vector = std::array<double, parameter_count>;

  /// Stored by columns.
  std::array<double, parameter_count * parameter_count> hessian{};
  Vector gradient{};
  /// The objective at the linearization point. The problem sets it.
  double cost = 0;

  explicit NormalEquations(double damping = 0) {
    for (std::size_t i = 0; i < parameter_count; ++i) hessian[i * parameter_count + i] = damping;
  }

  void add_residual(double residual, const Vector& jacobian, double weight = 1) {
    UNROLL
    for (std::size_t row = 0; row < parameter_count; ++row) {
      const double weighted = weight * jacobian[row];
      gradient[row] += residual * weighted;
      UNROLL
      for (std::size_t column = 0; column < parameter_count; ++column)
        hessian[column * parameter_count + row] += jacobian[column] * weighted;
    }
  }

  /// Returns -H^-1 g. Three parameters use the closed-form inverse, which needs no allocation.
  [[nodiscard]] Vector compute_step() const {
    if constexpr (parameter_count == 3) {
      return std::bit_cast<Vector>(-(inverse(std::bit_cast<Mat3d>(hessian)) * std::bit_cast<Vec3d>(gradient)));
    } else {
      Vector step = gradient;
      solve_symmetric_system(hessian, step);
      for (double& value : step) value = -value;
      return step;
    }
  }
};

/// `linearize` returns the NormalEquations at the current parameters, and may anneal its loss by `iteration`.
/// `apply_step` updates the parameters, which the problem owns.
template <class Problem>
concept LeastSquaresProblem =
    requires(Problem& problem, int iteration) { problem.apply_step(problem.linearize(iteration).compute_step()); };

struct MinimizeOptions {
  int max_iteration_count = 20;
  /// A step whose norm is not below this, or is not finite, is rejected. The next iteration still runs.
  double max_step_norm = std::numeric_limits<double>::infinity();
  /// The solver stops after a step whose norm is below this.
  double step_tolerance = 1e-10;
};

struct MinimizeSummary {
  /// The cost of the last linearization, which precedes the last step.
  double cost = 0;
  int iteration_count = 0;
  int rejected_step_count = 0;
  /// True if `step_tolerance` stopped the solver, false if `max_iteration_count` did.
  bool has_converged = false;
};

template <LeastSquaresProblem Problem>
MinimizeSummary minimize(Problem& problem, const MinimizeOptions& options = {}) {
  MinimizeSummary summary;
  for (; summary.iteration_count < options.max_iteration_count && !summary.has_converged; ++summary.iteration_count) {
    const auto equations = problem.linearize(summary.iteration_count);
    summary.cost = equations.cost;
    const auto step = equations.compute_step();
    double squared_step_norm = 0;
    for (const double value : step) squared_step_norm += value * value;
    const double step_norm = std::sqrt(squared_step_norm);
    if (step_norm < options.max_step_norm) {
      problem.apply_step(step);
      summary.has_converged = step_norm < options.step_tolerance;
    } else {
      ++summary.rejected_step_count;
    }
  }
  return summary;
}

}  // namespace rayknit
