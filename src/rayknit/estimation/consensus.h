#pragma once

// The sampling, scoring and stopping rules of RANSAC. run_ransac() applies them on the host, and run_ransac_batch() in
// a kernel.

#include "rayknit/compute/scalar.h"

namespace rayknit::estimation {

struct StoppingRule {
  int sample_size = 1;
  int min_trial_count = 0;
  int max_trial_count = 0;
  /// The required probability of having drawn a sample without outliers.
  double confidence = 1;
};

/// Requires `exponent` >= 0.
HOST_DEVICE double raise_to_power(double base, int exponent) {
  double result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) result *= base;
    base *= base;
  }
  return result;
}

/// With the inlier fraction w, each of n samples of size s contains an outlier with probability (1 - w^s)^n.
HOST_DEVICE bool should_stop(const StoppingRule& rule, double inlier_fraction, int trial_count) {
  if (trial_count >= rule.max_trial_count) return true;
  return trial_count >= rule.min_trial_count && inlier_fraction > 0 &&
         raise_to_power(1 - raise_to_power(inlier_fraction, rule.sample_size), trial_count) <= 1 - rule.confidence;
}

/// Returns the MSAC cost of one datum (Torr and Zisserman 2000), from 0 to 1. NaN costs 1.
template <class Real>
HOST_DEVICE Real compute_truncated_cost(Real residual, Real inverse_max_residual) {
  return min(residual * inverse_max_residual, Real(1.f));
}

/// Returns how many of the best-ranked data the trials before `trial_count` sample from (PROSAC; Chum and Matas 2005).
/// Of T uniform samples of size s, about T (m / n)^s lie within the first m of n data. `pool_size` is the previous
/// result, or zero.
HOST_DEVICE int grow_sample_pool(const StoppingRule& rule, int data_count, int trial_count, int pool_size) {
  const int limit = min(data_count, 2 * rule.sample_size + trial_count);
  const double inverse_count = 1. / data_count;
  pool_size = max(pool_size, min(data_count, 2 * rule.sample_size));
  while (pool_size < limit &&
         rule.max_trial_count * raise_to_power(pool_size * inverse_count, rule.sample_size) < trial_count)
    ++pool_size;
  return pool_size;
}

/// Draws distinct indices below `pool_size` without branches (Floyd's algorithm). draw_below(n) is uniform in [0, n).
template <class Index, int sample_size, class Generator>
DEVICE void draw_distinct_indices(int pool_size, Generator draw_below, Index (&sample)[sample_size]) {
  for (int i = 0; i < sample_size; ++i) {
    const int last = pool_size - sample_size + i;
    Index index = draw_below(last + 1);
    for (int j = 0; j < i; ++j) index = select(index == sample[j], Index(last), index);
    sample[i] = index;
  }
}

/// Runs rounds of Search::round_size trials until `rule` is met, and returns the number of trials. run_round(first)
/// returns whether it found a better sample than all previous rounds, whose model optimize_locally() then refines
/// (Chum, Matas and Kittler 2003). get_inlier_fraction() returns that of the best model, or zero if it is unknown.
template <class Search>
DEVICE int search_consensus(Search& search, const StoppingRule& rule) {
  int trial_count = 0;
  for (; !should_stop(rule, search.get_inlier_fraction(), trial_count); trial_count += Search::round_size) {
    if (search.run_round(trial_count)) search.optimize_locally();
  }
  return trial_count;
}

}  // namespace rayknit::estimation
