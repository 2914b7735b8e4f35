#include "rayknit/estimation/least_squares.h"

#include <gtest/gtest.h>

namespace rayknit {
namespace {

/// Fits exp(p(x)), for a polynomial p, to exact samples of the curve whose coefficient k is 1 / (k + 2).
template <std::size_t parameter_count>
struct ExponentialFit {
  using Vector = std::array<double, parameter_count>;
  Vector coefficients{};

  static double get_true_coefficient(std::size_t k) { return 1. / static_cast<double>(k + 2); }

  [[nodiscard]] NormalEquations<parameter_count> linearize(int /*iteration*/) const {
    NormalEquations<parameter_count> equations;
    for (int i = -10; i <= 10; ++i) {
      Vector jacobian{};
      double exponent = 0, true_exponent = 0;
      for (std::size_t k = 0; k < parameter_count; ++k) {
        jacobian[k] = std::pow(i / 10., k);
        exponent += coefficients[k] * jacobian[k];
        true_exponent += get_true_coefficient(k) * jacobian[k];
      }
      for (double& derivative : jacobian) derivative *= std::exp(exponent);
      const double residual = std::exp(exponent) - std::exp(true_exponent);
      equations.add_residual(residual, jacobian);
      equations.cost += square(residual);
    }
    return equations;
  }

  void apply_step(const Vector& step) {
    for (std::size_t k = 0; k < parameter_count; ++k) coefficients[k] += step[k];
  }
};

template <std::size_t parameter_count>
void expect_convergence() {
  ExponentialFit<parameter_count> problem;
  const MinimizeSummary summary = minimize(problem);
  EXPECT_TRUE(summary.has_converged);
  // Convergence is quadratic and the last step is below 1e-10, so only rounding remains.
  EXPECT_LT(summary.cost, 1e-16);
  for (std::size_t k = 0; k < parameter_count; ++k)
    EXPECT_NEAR(problem.coefficients[k], problem.get_true_coefficient(k), 1e-12);
}

TEST(LeastSquares, ConvergesWithTheClosedFormAndTheGeneralSolver) {
  expect_convergence<2>();
  expect_convergence<3>();
  expect_convergence<4>();
}

TEST(LeastSquares, WeightsAndDampingScaleTheStep) {
  NormalEquations<1> equations(4);
  equations.add_residual(2, {1}, 3);
  equations.add_residual(10, {1});
  EXPECT_EQ(equations.compute_step()[0], -2);
}

TEST(LeastSquares, RejectsAndCountsLongAndNonFiniteSteps) {
  ExponentialFit<3> problem;
  const MinimizeSummary summary = minimize(problem, {.max_iteration_count = 4, .max_step_norm = 0.01});
  EXPECT_EQ(summary.rejected_step_count, 4);
  EXPECT_FALSE(summary.has_converged);
  EXPECT_EQ(problem.coefficients[0], 0);

  problem.coefficients[1] = NAN;
  EXPECT_EQ(minimize(problem, {.max_iteration_count = 2}).rejected_step_count, 2);
  EXPECT_EQ(problem.coefficients[0], 0);
}

}  // namespace
}  // namespace rayknit
