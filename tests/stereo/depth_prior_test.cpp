#include "rayknit/stereo/depth_prior.h"

#include "rayknit/core/noise.h"
#include "support/devices.h"

namespace rayknit {
namespace {

/// Nine priors of one row, whose true depths rise from 2 to 4.
class DepthPriorAlignment : public testing::Test {
 protected:
  static constexpr int view_count = 9;
  static constexpr int width = 200;

  static double get_true_depth(int x) { return 2 + 2. * x / width; }

  /// The priors have the values encode(view_index, depth). The sparse points have 1% of noise, and each view's points
  /// have a common error of up to 1.5%, as imprecise poses cause.
  void make_priors(const std::function<double(int, double)>& encode) {
    for (int view = 0; view < view_count; ++view) {
      Image<float>& prior = priors.emplace_back(width, 1);
      const double bias = 0.015 * (view - 4) / 4;
      for (int x = 0; x < width; ++x) {
        prior.at(x, 0) = static_cast<float>(encode(view, get_true_depth(x)));
        samples[view].push_back({prior.at(x, 0), get_true_depth(x) * (1 + bias + 0.02 * sample_white_noise(view, x))});
      }
    }
  }

  void align_priors() { mvs::align_depth_priors(get_host_threads(), samples, priors); }

  [[nodiscard]] double get_depth_ratio(int view, int x = width / 2) const {
    return priors[view].at(x, 0) / get_true_depth(x);
  }

  std::vector<Image<float>> priors;
  std::vector<std::vector<mvs::PriorSample>> samples{view_count};
};

TEST_F(DepthPriorAlignment, MetricSensorDepthIsOnlyConvertedToTheModelsUnit) {
  make_priors([](int, double depth) { return 1000 * depth; });
  samples[2].clear();
  align_priors();
  // The tolerance is the rounding of a float.
  for (int view = 0; view < view_count; ++view) EXPECT_NEAR(get_depth_ratio(view), 1, 1e-6) << view;
}

TEST_F(DepthPriorAlignment, SensorDepthGetsOneScaleInAModelOfAnyUnit) {
  make_priors([](int, double depth) { return 370 * depth; });
  align_priors();
  // The mean of 200 errors of 1% is about 0.1%.
  EXPECT_NEAR(get_depth_ratio(0), 1, 0.003);
  for (int view = 1; view < view_count; ++view) EXPECT_EQ(priors[view], priors[0]) << view;
}

TEST_F(DepthPriorAlignment, ANetworksDepthGetsAMappingForEachView) {
  make_priors([](int view, double depth) { return view % 2 == 0 ? (1 + 0.03 * view) * depth : view / depth + 2; });
  samples[2].clear();
  align_priors();
  EXPECT_EQ(priors[2].pixels(), 0);
  for (const int view : {0, 1, 3, 4, 8}) {
    // Each view inherits the common error of its points.
    for (const int x : {0, width - 1}) EXPECT_NEAR(get_depth_ratio(view, x), 1, 0.02) << view;
  }
}

TEST_F(DepthPriorAlignment, AFrameOfAnotherSceneIsRejected) {
  make_priors([](int, double depth) { return depth; });
  for (int x = 0; mvs::PriorSample& sample : samples[5]) sample.depth = 20 + 19 * sample_white_noise(0, x++);
  align_priors();
  EXPECT_EQ(priors[5].pixels(), 0);
  EXPECT_NEAR(get_depth_ratio(6), 1, 0.005);
}

}  // namespace
}  // namespace rayknit
