#pragma once

// Fits the model of a problem in problems/ on the host, in double precision.

#include <algorithm>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "rayknit/estimation/least_squares.h"
#include "rayknit/estimation/ransac.h"

namespace rayknit::estimation {

/// Minimizes a problem's errors under the Cauchy loss, and retains the model of the lowest cost.
template <class Problem>
class ModelRefinement {
 public:
  using Model = Problem::template Model<double>;
  static constexpr std::size_t parameter_count = Problem::parameter_count;

  ModelRefinement(std::span<const Vec3d> first, std::span<const Vec3d> second, const Model& model, double loss_scale)
      : first_(first), second_(second), inverse_squared_scale_(1 / square(loss_scale)), model_(model), best_(model) {}

  [[nodiscard]] const Model& get_model() const { return best_; }

  NormalEquations<parameter_count> linearize(int /*iteration*/) {
    // Errors beyond 10 times the loss scale have a constant cost, so that many outliers add no bias.
    constexpr double max_ratio = 100;
    NormalEquations<parameter_count> equations;
    chart_ = Problem::make_chart(model_);
    // The cost is a sum of logarithms, so it is accumulated as a product.
    double product = 1;
    for (std::size_t i = 0; i < first_.size(); ++i) {
      const double ratio = inverse_squared_scale_ * Problem::compute_squared_error(model_, first_[i], second_[i]);
      product *= 1 + min(ratio, max_ratio);
      if (product > 1e100) equations.cost += std::log(std::exchange(product, 1.));
      if (!(ratio < max_ratio)) continue;
      Problem::linearize(chart_, first_[i], second_[i], [&](double residual, const auto& jacobian) {
        equations.add_residual(residual, std::to_array(jacobian), 1 / (1 + ratio));
      });
    }
    equations.cost += std::log(product);
    // The damping bounds the step along a direction that the data do not constrain.
    for (std::size_t i = 0; i < parameter_count; ++i) equations.hessian[i * (parameter_count + 1)] *= 1 + 1e-9;
    if (equations.cost < best_cost_) {
      best_cost_ = equations.cost;
      best_ = model_;
    }
    return equations;
  }

  void apply_step(const std::array<double, parameter_count>& step) {
    model_ = Problem::apply_step(chart_, step.data());
  }

 private:
  std::span<const Vec3d> first_, second_;
  double inverse_squared_scale_;
  Model model_, best_;
  decltype(Problem::make_chart(std::declval<Model>())) chart_{};
  double best_cost_ = std::numeric_limits<double>::infinity();
};

/// The RansacEstimator of a problem. Its residuals are squared errors.
template <class Problem>
struct ProblemEstimator {
  using Model = Problem::template Model<double>;
  static constexpr std::size_t sample_size = Problem::sample_size;

  std::span<const Vec3d> first, second;
  double loss_scale = 1;

  [[nodiscard]] std::size_t size() const { return first.size(); }

  [[nodiscard]] std::vector<Model> fit_sample(const std::array<std::size_t, sample_size>& sample) const {
    Vec3d a[sample_size], b[sample_size];
    for (std::size_t i = 0; i < sample_size; ++i) {
      a[i] = first[sample[i]];
      b[i] = second[sample[i]];
    }
    std::vector<Model> models;
    Problem::solve(a, b, [&](const Model& model, bool is_valid) {
      if (is_valid) models.push_back(model);
    });
    return models;
  }

  [[nodiscard]] double compute_residual(const Model& model, std::size_t index) const {
    return Problem::compute_squared_error(model, first[index], second[index]);
  }

  /// The default number of iterations, two steps and the cost after them, suffices for local optimization.
  [[nodiscard]] Model refine_model(const Model& model, int max_iteration_count = 3) const {
    ModelRefinement<Problem> refinement(first, second, model, loss_scale);
    // A hundredth of the loss scale is below the standard error of a fit to a thousand correspondences.
    minimize(refinement, {.max_iteration_count = max_iteration_count, .step_tolerance = 0.01 * loss_scale});
    return refinement.get_model();
  }
};

/// The number of Gauss-Newton iterations of a final refinement.
inline constexpr int final_iteration_count = 20;

/// Finds a model by RANSAC with local optimization, and refines it under a loss with half the scale of `max_error`.
template <class Problem>
std::optional<typename Problem::template Model<double>> fit_model(std::span<const Vec3d> first,
                                                                  std::span<const Vec3d> second, double max_error,
                                                                  int max_trial_count) {
  // A sample of inliers gives a poor model if its points are close together, so a few more are drawn.
  constexpr int min_trial_count = 8;
  const ProblemEstimator<Problem> estimator{first, second, max_error / 2};
  const auto result = run_ransac(estimator, {.score = RansacScore::truncated_sum,
                                             .max_trial_count = max_trial_count,
                                             .max_residual = square(max_error),
                                             .confidence = 0.999,
                                             .min_trial_count = min_trial_count});
  if (!result.model) return std::nullopt;
  return estimator.refine_model(*result.model, final_iteration_count);
}

}  // namespace rayknit::estimation
