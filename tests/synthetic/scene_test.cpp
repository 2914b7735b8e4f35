#include "support/scenes.h"

namespace rayknit {
namespace {

TEST(SyntheticScene, DependsOnItsSeedAlone) {
  SyntheticOptions options{std::vector(2, SyntheticOptions::synthetic_camera(64, 48)), 3};
  const SyntheticScene scene = render_scene(Threads(1), options);
  EXPECT_TRUE(render_scene(Threads(3), options).photos == scene.photos);
  EXPECT_TRUE(synthetic::render_ground_truth(Threads(1), options)[1].depth == scene.truth[1].depth);
  options.seed = 4;
  EXPECT_FALSE(render_scene(Threads(1), options).photos == scene.photos);
}

TEST(SyntheticScene, SparsePointsLieOnTheTrueDepth) {
  const SyntheticScene scene = render_small_scene(3);
  const PosedImage& image = scene.model.images[1];
  std::size_t inlier_count = 0;
  for (const Keypoint& keypoint : image.keypoints) {
    const double z = (image.camera_from_world * scene.model.points[keypoint.point_id - 1].position).z;
    const float truth = scene.truth[1].depth.at(static_cast<int>(keypoint.pixel.x), static_cast<int>(keypoint.pixel.y));
    inlier_count += abs(truth / z - 1) < 0.02 ? 1 : 0;
  }
  ASSERT_GT(image.keypoints.size(), 300);
  // The other keypoints lie in pixels that contain a depth edge.
  EXPECT_GT(inlier_count, 0.95 * image.keypoints.size());
}

TEST(NormalScore, CountsThePixelsThatHaveBothNormals) {
  DepthMap truth = DepthMap::blank(4, 1);
  truth.normal.values = {0, 0, 0, 0, 0, 0, 0, 0, -1, -1, -1, -1};
  Image<float> estimate = truth.normal;
  estimate.values = {0, 0.1f, 1, 0, 0, 0, 0, 0, -1, -1, -1, 0};
  const NormalScore score = synthetic::score_normals({&estimate, 1}, {&truth, 1});
  EXPECT_NEAR(score.within_10_degrees, 2. / 3, 1e-12);
  EXPECT_NEAR(score.median_error_deg, 5.7106, 1e-3);
}

TEST(DepthScore, CountsFractionsOfThePixelsWithGroundTruth) {
  DepthMap truth = DepthMap::blank(5, 1);
  truth.depth.values = {10, 10, 10, 10, 0};
  Image<float> estimate(5, 1);
  estimate.values = {10.01f, 10.05f, 11, 0, 3};
  const DepthScore score = synthetic::score_depth({&estimate, 1}, {&truth, 1});
  EXPECT_EQ(score.estimated, 0.75);
  EXPECT_EQ(score.within_1_percent, 0.5);
  EXPECT_EQ(score.within_quarter_percent, 0.25);
  EXPECT_NEAR(score.median_error, 0.005, 1e-6);
}

TEST(DepthScore, AlignsTheScaleByTheMedianRatio) {
  DepthMap truth = DepthMap::blank(5, 1);
  truth.depth.values = {10, 20, 10, 10, 0};
  Image<float> estimate(5, 1);
  estimate.values = {5, 10, 100, 0, 3};
  synthetic::align_depth_scale({&estimate, 1}, {&truth, 1});
  EXPECT_THAT(estimate.values, testing::ElementsAre(10, 20, 200, 0, 6));
}

}  // namespace
}  // namespace rayknit
