#include "rayknit/core/statistics.h"

#include <gtest/gtest.h>

#include <numeric>
#include <vector>

namespace rayknit {
namespace {

/// Returns count - 1, ..., 1, 0, so that each value equals its rank.
std::vector<int> make_descending_ranks(int count) {
  std::vector<int> values(count);
  std::iota(values.rbegin(), values.rend(), 0);
  return values;
}

TEST(Statistics, MedianHasRankHalfTheSize) {
  for (int count = 1; count < 12; ++count) EXPECT_EQ(compute_median(make_descending_ranks(count)), count / 2);
}

TEST(Statistics, QuantileRoundsTheRankByItsMethod) {
  std::vector<int> values = make_descending_ranks(10);
  EXPECT_EQ(compute_quantile(values, 0.5), 4);
  EXPECT_EQ(compute_quantile(values, 0.75), 6);
  EXPECT_EQ(compute_quantile(values, 0.75, QuantileMethod::higher), 7);
  for (const QuantileMethod method : {QuantileMethod::lower, QuantileMethod::higher}) {
    EXPECT_EQ(compute_quantile(values, 0, method), 0);
    EXPECT_EQ(compute_quantile(values, 1, method), 9);
  }
}

TEST(Statistics, EmptyInputGivesZero) {
  EXPECT_EQ(compute_median(std::vector<float>{}), 0);
  EXPECT_EQ(compute_quantile(std::vector<double>{}, 0.9), 0);
}

}  // namespace
}  // namespace rayknit
