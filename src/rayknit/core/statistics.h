#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <ranges>

namespace rayknit {

/// Selects one of the two order statistics between which a quantile lies. The names are NumPy's.
enum class QuantileMethod { lower, higher };

/// Returns the element of rank `fraction` * (size - 1), rounded by `method`, or zero if `values` is empty.
/// `fraction` must be in [0, 1]. Reorders `values`, in linear time on average.
template <std::ranges::random_access_range Values>
std::ranges::range_value_t<Values> compute_quantile(Values&& values, double fraction,
                                                    QuantileMethod method = QuantileMethod::lower) {
  if (std::ranges::empty(values)) return {};
  const double rank = fraction * static_cast<double>(std::ranges::size(values) - 1);
  const auto element = std::ranges::begin(values) +
                       static_cast<std::ptrdiff_t>(method == QuantileMethod::higher ? std::ceil(rank) : rank);
  std::ranges::nth_element(values, element);
  return *element;
}

/// Returns the upper median, which has rank size / 2, or zero if `values` is empty. Reorders `values`.
template <std::ranges::random_access_range Values>
std::ranges::range_value_t<Values> compute_median(Values&& values) {
  return compute_quantile(values, 0.5, QuantileMethod::higher);
}

}  // namespace rayknit
