#include "rayknit/estimation/ransac.h"

#include <gtest/gtest.h>

#include <random>

#include "rayknit/geometry/vector.h"

namespace rayknit {
namespace {

struct LineEstimator {
  struct Model {
    double slope, intercept;
  };
  static constexpr std::size_t sample_size = 2;
  std::vector<Vec2d> points;

  [[nodiscard]] std::size_t size() const { return points.size(); }
  [[nodiscard]] Model fit_sample(const std::array<std::size_t, sample_size>& sample) const {
    const Vec2d a = points[sample[0]], b = points[sample[1]];
    const double slope = (b.y - a.y) / (b.x - a.x);
    return {slope, a.y - slope * a.x};
  }
  [[nodiscard]] double compute_residual(const Model& line, std::size_t index) const {
    return abs(line.slope * points[index].x + line.intercept - points[index].y);
  }
};

/// Returns 100 points. The first `inlier_count` lie on y = 2 x + 1, and the others at least 10 above it.
LineEstimator make_line_estimator(int inlier_count) {
  LineEstimator estimator;
  for (int i = 0; i < 100; ++i)
    estimator.points.push_back({1. * i, 2. * i + 1 + (i < inlier_count ? 0 : 510 + 500 * sample_white_noise(0, i))});
  return estimator;
}

TEST(Ransac, LeastMedianRecoversALineFromAMajorityOfInliers) {
  const auto result = run_ransac(make_line_estimator(60), {.max_trial_count = 50});
  // The inliers have integer coordinates, so the fit is exact.
  EXPECT_EQ(result.model.value().slope, 2);
  EXPECT_EQ(result.model.value().intercept, 1);
  EXPECT_EQ(result.cost, 0);
  EXPECT_EQ(result.trial_count, 50);
}

TEST(Ransac, InlierCountRecoversALineFromAMinorityAndStopsAtItsConfidence) {
  const auto result = run_ransac(
      make_line_estimator(30),
      {.score = RansacScore::inlier_count, .max_trial_count = 1000, .max_residual = 0.1, .confidence = 0.9999});
  EXPECT_EQ(result.model.value().slope, 2);
  EXPECT_EQ(result.cost, 70);
  // ln(1 - 0.9999) / ln(1 - 0.3^2) is 97.7.
  EXPECT_EQ(result.trial_count, 98);
}

TEST(Ransac, ScoresEachModelOfASample) {
  struct TwoSolutionEstimator : LineEstimator {
    // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): run_ransac() binds the method statically.
    [[nodiscard]] std::vector<Model> fit_sample(const std::array<std::size_t, sample_size>& sample) const {
      return {{0, 0}, LineEstimator::fit_sample(sample)};
    }
  };
  EXPECT_EQ(run_ransac(TwoSolutionEstimator{make_line_estimator(60)}).model.value().slope, 2);
}

TEST(Ransac, GivesNoModelForTooFewOrDegenerateData) {
  EXPECT_FALSE(run_ransac(LineEstimator{{{1, 1}}}).model);
  EXPECT_FALSE(run_ransac(LineEstimator{{{1, 1}, {1, 1}, {1, 1}}}).model);
}

TEST(Ransac, UniformSamplerDrawsDistinctIndices) {
  for (int trial = 0; trial < 20; ++trial) {
    std::array<std::size_t, 5> sample{};
    UniformSampler{7}(trial, 5, sample);
    std::ranges::sort(sample);
    EXPECT_EQ(sample, (std::array<std::size_t, 5>{0, 1, 2, 3, 4}));
  }
}

TEST(Ransac, LehmerSamplerMatchesTheStandardGenerator) {
  std::minstd_rand reference;
  for (int trial = 0; trial < 200; ++trial) {
    std::array<std::size_t, 3> sample{};
    LehmerSampler{}(trial, 1009, sample);
    for (const std::size_t index : sample) ASSERT_EQ(index, reference() % 1009) << trial;
  }
}

}  // namespace
}  // namespace rayknit
