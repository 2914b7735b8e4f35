#pragma once

// Random sample consensus (Fischler and Bolles 1981) and least median of squares (Rousseeuw 1984).
//
// A sampler is a function (trial, data_count, sample) that fills `sample` with indices below `data_count`. It has no
// state, so the sample of a trial does not depend on the trials that ran before it.

#include <algorithm>
#include <array>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "rayknit/core/noise.h"
#include "rayknit/core/statistics.h"
#include "rayknit/estimation/consensus.h"

namespace rayknit {

/// `fit_sample` returns one Model, or a range of any number of them. `compute_residual` is not negative. An
/// optional `refine_model` maps a Model to a better one, and is applied to each sample that improves on all before it.
template <class Estimator>
concept RansacEstimator = requires(const Estimator& estimator, const Estimator::Model& model, std::size_t index,
                                   const std::array<std::size_t, Estimator::sample_size>& sample) {
  { estimator.size() } -> std::convertible_to<std::size_t>;
  estimator.fit_sample(sample);
  { estimator.compute_residual(model, index) } -> std::convertible_to<double>;
};

/// Draws distinct indices, uniformly.
struct UniformSampler {
  std::uint64_t seed = 0;

  void operator()(int trial, std::size_t data_count, std::span<std::size_t> sample) const {
    std::int64_t draw = 0;
    for (auto slot = sample.begin(); slot != sample.end();) {
      *slot = hash_counters(seed, trial, draw++) % data_count;
      if (std::find(sample.begin(), slot, *slot) == slot) ++slot;
    }
  }
};

/// Draws with replacement. Over consecutive trials, the indices are the outputs of std::minstd_rand modulo
/// `data_count`: output k is 48271^k mod (2^31 - 1).
struct LehmerSampler {
  void operator()(int trial, std::size_t data_count, std::span<std::size_t> sample) const {
    constexpr std::uint64_t multiplier = 48271;
    constexpr std::uint64_t modulus = 0x7fff'ffff;
    std::uint64_t state = 1;
    std::uint64_t power = multiplier;
    for (std::uint64_t exponent = trial * sample.size(); exponent > 0; exponent /= 2) {
      if (exponent % 2 == 1) state = state * power % modulus;
      power = power * power % modulus;
    }
    for (std::size_t& index : sample) {
      state = state * multiplier % modulus;
      index = state % data_count;
    }
  }
};

enum class RansacScore {
  /// The cost is the median residual. It needs no threshold, but more than half of the data must be inliers.
  least_median,
  /// The cost is the number of data whose residual is not within `max_residual`.
  inlier_count,
  /// The cost is the sum of min(residual / `max_residual`, 1), which is MSAC if the residuals are squared errors.
  truncated_sum,
};

struct RansacOptions {
  RansacScore score = RansacScore::least_median;
  int max_trial_count = 100;
  /// The inlier threshold. `least_median` does not use it.
  double max_residual = 1;
  /// The search stops once it has drawn a sample of inliers with this probability. `least_median` runs all trials.
  double confidence = 0.9999;
  int min_trial_count = 0;
};

template <class Model>
struct RansacResult {
  /// The first model of the lowest cost. Empty if no trial gave a finite cost, or a sample is larger than the data.
  std::optional<Model> model = {};
  double cost = std::numeric_limits<double>::infinity();
  int trial_count = 0;
};

/// Returns the upper median of the residuals of `model`.
template <RansacEstimator Estimator>
double compute_median_residual(const Estimator& estimator, const typename Estimator::Model& model) {
  std::vector<double> residuals(estimator.size());
  for (std::size_t i = 0; i < residuals.size(); ++i) residuals[i] = estimator.compute_residual(model, i);
  return compute_median(residuals);
}

/// Returns the number of residuals of `model` that are at most `max_residual`.
template <RansacEstimator Estimator>
std::size_t count_inliers(const Estimator& estimator, const typename Estimator::Model& model, double max_residual) {
  std::size_t count = 0;
  for (std::size_t i = 0; i < estimator.size(); ++i)
    count += estimator.compute_residual(model, i) <= max_residual ? 1 : 0;
  return count;
}

namespace estimation {

/// The state of search_consensus() on the host, with one trial in each round.
template <class Estimator, class Sampler>
class SerialSearch {
 public:
  using Model = Estimator::Model;
  static constexpr int round_size = 1;

  SerialSearch(const Estimator& estimator, const RansacOptions& options, const Sampler& sampler)
      : estimator_(estimator), options_(options), sampler_(sampler) {}

  [[nodiscard]] double get_inlier_fraction() const { return inlier_fraction_; }
  [[nodiscard]] const RansacResult<Model>& get_result() const { return best_; }

  bool run_round(int trial) {
    std::array<std::size_t, Estimator::sample_size> sample{};
    sampler_(trial, estimator_.size(), std::span<std::size_t>(sample));
    const double previous_cost = best_sample_.cost;
    if constexpr (std::same_as<decltype(estimator_.fit_sample(sample)), Model>) {
      keep_if_better(estimator_.fit_sample(sample), best_sample_);
    } else {
      for (const Model& model : estimator_.fit_sample(sample)) keep_if_better(model, best_sample_);
    }
    return best_sample_.cost < previous_cost;
  }

  void optimize_locally() {
    if (best_sample_.cost < best_.cost) best_ = best_sample_;
    if constexpr (requires { estimator_.refine_model(*best_.model); })
      keep_if_better(estimator_.refine_model(*best_sample_.model), best_);
    if (options_.score == RansacScore::least_median) return;
    inlier_fraction_ = static_cast<double>(count_inliers(estimator_, *best_.model, options_.max_residual)) /
                       static_cast<double>(estimator_.size());
  }

 private:
  [[nodiscard]] double compute_cost(const Model& model) const {
    if (options_.score == RansacScore::least_median) return compute_median_residual(estimator_, model);
    if (options_.score == RansacScore::inlier_count)
      return static_cast<double>(estimator_.size() - count_inliers(estimator_, model, options_.max_residual));
    const double inverse_max_residual = 1 / options_.max_residual;
    double cost = 0;
    for (std::size_t i = 0; i < estimator_.size(); ++i)
      cost += compute_truncated_cost<double>(estimator_.compute_residual(model, i), inverse_max_residual);
    return cost;
  }

  void keep_if_better(const Model& model, RansacResult<Model>& best) const {
    const double cost = compute_cost(model);
    if (cost < best.cost) best = {model, cost};
  }

  const Estimator& estimator_;
  const RansacOptions& options_;
  const Sampler& sampler_;
  RansacResult<Model> best_sample_;
  RansacResult<Model> best_;
  double inlier_fraction_ = 0;
};

}  // namespace estimation

/// Fits models to minimal samples and returns the best.
template <RansacEstimator Estimator, std::invocable<int, std::size_t, std::span<std::size_t>> Sampler = UniformSampler>
RansacResult<typename Estimator::Model> run_ransac(const Estimator& estimator, const RansacOptions& options = {},
                                                   const Sampler& sampler = {}) {
  if (estimator.size() < Estimator::sample_size) return {};
  estimation::SerialSearch<Estimator, Sampler> search(estimator, options, sampler);
  const int trial_count = estimation::search_consensus(search, {.sample_size = static_cast<int>(Estimator::sample_size),
                                                                .min_trial_count = options.min_trial_count,
                                                                .max_trial_count = options.max_trial_count,
                                                                .confidence = options.confidence});
  return {search.get_result().model, search.get_result().cost, trial_count};
}

}  // namespace rayknit
