#include <gtest/gtest.h>

#include <algorithm>
#include <deque>

#include "rayknit/estimation/absolute_pose.h"
#include "rayknit/estimation/batched_ransac.h"
#include "rayknit/estimation/problems/absolute_pose.h"
#include "rayknit/estimation/problems/epipolar.h"
#include "rayknit/estimation/relative_pose.h"
#include "rayknit/estimation/triangulation.h"
#include "rayknit/estimation/two_view_fit.h"
#include "support/devices.h"
#include "support/two_views.h"

namespace rayknit::estimation {
namespace {

double compute_rotation_error(const Pose& a, const Pose& b) {
  return norm((a.rotation * b.rotation.inverse()).vector());
}

/// Returns the data of `Problem` for a correspondence of `scene`. The focal length is 1.5, and the points are centred.
template <class Problem>
std::array<Vec3d, 2> get_problem_data(const TwoViewScene& scene, std::size_t i) {
  const Vec3d b = scene.second[i], point = scene.points[i] - Vec3d{0, 0, 5};
  if (std::same_as<Problem, AbsolutePoseProblem>) return {b, point};
  if (std::same_as<Problem, PoseAndFocalLengthProblem>) return {Vec3d{1.5 * b.x / b.z, 1.5 * b.y / b.z, 1}, point};
  if (std::same_as<Problem, EpipoleProblem>) return {scene.second_from_first.rotation * scene.first[i], b};
  return {scene.first[i], b};
}

/// Returns the number of 100 exact samples that have a solution which also fits the scene's other points.
template <class Problem>
int count_solved_samples(TwoViewSceneOptions options) {
  constexpr int size = Problem::sample_size;
  options.point_count = size + 4;
  int solved_count = 0;
  for (options.seed = 0; options.seed < 100; ++options.seed) {
    const TwoViewScene scene(options);
    Vec3d first[size], second[size];
    for (int i = 0; i < size; ++i) std::tie(first[i], second[i]) = get_problem_data<Problem>(scene, i);
    bool is_solved = false;
    Problem::solve(first, second, [&](const auto& model, bool is_valid) {
      double error = 0;
      for (int i = 0; i < options.point_count; ++i) {
        const auto [a, b] = get_problem_data<Problem>(scene, i);
        error += Problem::compute_squared_error(model, a, b);
      }
      is_solved = is_solved || (is_valid && error < square(1e-5));
    });
    solved_count += is_solved ? 1 : 0;
  }
  return solved_count;
}

TEST(MinimalSolvers, FindTheRealRootsInOrder) {
  // (x + 300) (x + 0.5) (x - 0.25) (x - 0.26) (x^2 + 1)
  const auto make_factor = [](double root) { return Polynomial<double, 1>{{-root, 1}}; };
  std::vector<double> roots;
  for_each_real_root(make_factor(-300) * make_factor(-0.5) * make_factor(0.25) * make_factor(0.26) *
                         Polynomial<double, 2>{{-2, 0, -2}},
                     [&](double root, bool /*is_valid*/) { roots.push_back(root); });
  const std::vector<double> expected = {-300, -0.5, 0.25, 0.26};
  ASSERT_EQ(roots.size(), expected.size());
  for (std::size_t i = 0; i < roots.size(); ++i) EXPECT_NEAR(roots[i], expected[i], 1e-9);
}

TEST(MinimalSolvers, SolveExactSamplesInWideAndNarrowViews) {
  // A few random samples are nearly degenerate.
  constexpr int min_count = 95;
  for (const double extent : {1., 0.1}) {
    SCOPED_TRACE(extent);
    EXPECT_GE(count_solved_samples<FundamentalProblem>({.extent = extent}), min_count);
    EXPECT_GE(count_solved_samples<EssentialProblem>({.extent = extent}), min_count);
    EXPECT_GE(count_solved_samples<EssentialProblem>({.extent = extent, .planar_fraction = 1}), min_count);
    EXPECT_GE(count_solved_samples<EpipoleProblem>({.extent = extent}), min_count);
    EXPECT_GE(count_solved_samples<HomographyProblem>({.extent = extent, .planar_fraction = 1}), min_count);
    EXPECT_GE(count_solved_samples<AbsolutePoseProblem>({.extent = extent}), min_count);
    EXPECT_GE(count_solved_samples<PoseAndFocalLengthProblem>({.extent = extent}), min_count);
  }
}

// These are 0.5 and 2 pixels at a focal length of 1000.
constexpr double bearing_noise = 0.0005;
constexpr double max_bearing_error = 0.002;

TEST(RelativePose, IsRecoveredFromGeneralAndPlanarScenes) {
  for (const double planar_fraction : {0., 0.9, 1.}) {
    for (int seed = 0; seed < 20; ++seed) {
      SCOPED_TRACE(testing::Message() << "planar_fraction " << planar_fraction << ", seed " << seed);
      const TwoViewScene scene(
          {.seed = seed, .planar_fraction = planar_fraction, .outlier_fraction = 0.2, .noise = bearing_noise});
      const RelativePose result = estimate_relative_pose({scene.first, scene.second}, max_bearing_error).value();
      // Several times the standard error for a plane, which is the least well conditioned.
      EXPECT_LT(compute_rotation_error(result.second_from_first, scene.second_from_first), 0.3 * degree);
      EXPECT_LT(compute_angle_between(result.second_from_first.translation, scene.second_from_first.translation),
                1.5 * degree);
      EXPECT_NEAR(result.inliers.size(), std::ranges::count(scene.is_inlier, true), 3);
      EXPECT_NEAR(result.triangulation_angle, 0.18, 0.04);
    }
  }
}

TEST(RelativePose, HasNoTranslationForAPureRotation) {
  for (int seed = 0; seed < 10; ++seed) {
    const TwoViewScene scene({.seed = seed, .baseline = 0, .outlier_fraction = 0.1, .noise = bearing_noise});
    const RelativePose result = estimate_relative_pose({scene.first, scene.second}, max_bearing_error).value();
    EXPECT_EQ(norm(result.second_from_first.translation), 0);
    EXPECT_LT(compute_rotation_error(result.second_from_first, scene.second_from_first), bearing_noise);
    const RelativePose duplicate = estimate_relative_pose({scene.first, scene.first}, max_bearing_error).value();
    EXPECT_EQ(norm(duplicate.second_from_first.translation), 0);
    EXPECT_EQ(duplicate.inliers.size(), scene.first.size());
  }
  EXPECT_FALSE(estimate_relative_pose({}, max_bearing_error));
}

TEST(RelativePose, IsAmongTheDecompositionsAndTriangulatesThePoints) {
  const TwoViewScene scene({});
  const Pose& pose = scene.second_from_first;
  const auto is_expected = [&](const Pose& result) {
    return compute_rotation_error(result, pose) + norm(result.translation - pose.translation) < 1e-9;
  };
  EXPECT_EQ(std::ranges::count_if(decompose_essential_matrix(-3. * compute_essential_matrix(pose)), is_expected), 1);
  const Vec3d n = normalized(Vec3d{0.1, -0.2, 1}), t = pose.translation;
  const auto solutions = decompose_homography(2. * (pose.rotation.matrix() + Mat3d{n.x * t, n.y * t, n.z * t}));
  EXPECT_EQ(std::ranges::count_if(solutions, is_expected, &PlanarPose::second_from_first), 1);
  EXPECT_EQ(decompose_homography(pose.rotation.matrix()).size(), 1);
  EXPECT_LT(norm(triangulate_midpoint(pose, scene.first[0], scene.second[0]).value() - scene.points[0]), 1e-9);
  EXPECT_FALSE(triangulate_midpoint(pose, scene.first[0], -scene.second[0]));
}

TEST(AbsolutePose, IsRecoveredFarFromTheOrigin) {
  const Vec3d origin{4e5, 5e6, 100};
  for (int seed = 0; seed < 10; ++seed) {
    TwoViewScene scene({.seed = seed, .outlier_fraction = 0.5, .noise = bearing_noise});
    for (Vec3d& point : scene.points) point = origin + 100. * point;
    std::vector<Vec2d> pixels;
    for (const Vec3d& b : scene.second) pixels.push_back({1000 * b.x / b.z, 1000 * b.y / b.z});
    const AbsolutePose calibrated = estimate_absolute_pose(scene.second, scene.points, max_bearing_error).value();
    const AbsolutePose uncalibrated = estimate_pose_and_focal_length(pixels, scene.points, 3).value();
    EXPECT_NEAR(uncalibrated.focal_length_px, 1000, 2);
    for (const AbsolutePose& result : {calibrated, uncalibrated}) {
      // This is 0.2% of the depth.
      EXPECT_LT(norm(result.camera_from_world.centre() - origin - 100. * scene.second_from_first.centre()), 1);
      EXPECT_LT(compute_rotation_error(result.camera_from_world, scene.second_from_first), 2 * bearing_noise);
      EXPECT_NEAR(result.inliers.size(), std::ranges::count(scene.is_inlier, true), 1);
    }
  }
}

class BatchedRansac : public DeviceTest {
 protected:
  template <class Problem>
  static std::vector<Correspondence> to_correspondences(const TwoViewScene& scene) {
    std::vector<Correspondence> correspondences;
    for (std::size_t i = 0; i < scene.points.size(); ++i) {
      const auto [a, b] = get_problem_data<Problem>(scene, i);
      correspondences.push_back({cast<float>(a), cast<float>(b)});
    }
    return correspondences;
  }

  template <class Problem>
  void expect_true_inliers(TwoViewSceneOptions options) {
    SCOPED_TRACE(Problem::name);
    options.outlier_fraction = 0.4;
    options.noise = bearing_noise;
    std::vector<TwoViewScene> scenes;
    std::deque<std::vector<Correspondence>> data;
    std::vector<RansacTask<Problem>> tasks;
    for (options.seed = 0; options.seed < 8; ++options.seed) {
      options.point_count = 61 + 37 * options.seed;
      tasks.push_back({data.emplace_back(to_correspondences<Problem>(scenes.emplace_back(options))), 0.003f});
    }
    tasks.emplace_back();
    const auto results = run_ransac_batch<Problem>(get_context(), tasks);
    EXPECT_FALSE(results.back().model);
    for (std::size_t k = 0; k < scenes.size(); ++k) {
      const auto true_count = std::ranges::count_if(results[k].inliers, [&](int i) { return scenes[k].is_inlier[i]; });
      EXPECT_EQ(true_count, std::ranges::count(scenes[k].is_inlier, true)) << k;
      // The band around an epipolar line covers up to 5% of the narrow view.
      EXPECT_LE(results[k].inliers.size() - true_count, 3 + data[k].size() / 20) << k;
      EXPECT_LT(results[k].trial_count, tasks[k].max_trial_count) << k;
    }
    const auto alone = run_ransac_batch<Problem>(get_context(), std::span(tasks).subspan(3, 1));
    EXPECT_EQ(alone[0].cost, results[3].cost);
  }
};

TEST_P(BatchedRansac, FindsTheInliersOfEveryProblem) {
  for (const double extent : {0.5, 0.1}) {
    SCOPED_TRACE(extent);
    expect_true_inliers<FundamentalProblem>({.extent = extent});
    expect_true_inliers<EssentialProblem>({.extent = extent});
    expect_true_inliers<EpipoleProblem>({.extent = extent});
    expect_true_inliers<HomographyProblem>({.extent = extent, .planar_fraction = 1});
    expect_true_inliers<AbsolutePoseProblem>({.extent = extent});
    expect_true_inliers<PoseAndFocalLengthProblem>({.extent = extent});
  }
}

TEST_P(BatchedRansac, FindsTheFewPointsOffADominantPlane) {
  for (int seed = 0; seed < 8; ++seed) {
    const TwoViewScene scene(
        {.seed = seed, .point_count = 601, .planar_fraction = 0.96, .outlier_fraction = 0.05, .noise = bearing_noise});
    const auto data = to_correspondences<FundamentalProblem>(scene);
    const std::array tasks = {TwoViewTask{data, 0.003f, false}, TwoViewTask{data, 0.003f, true}};
    for (const TwoViewFit& fit : fit_two_view_geometries(get_context(), tasks, 15)) {
      // About 24 points are off the plane. An epipole that gains only two of them is not tried.
      EXPECT_NEAR(std::ranges::count_if(fit.inliers, [&](int i) { return scene.is_inlier[i]; }),
                  std::ranges::count(scene.is_inlier, true), 2);
      EXPECT_GT(fit.homography_inliers.size(), 0.9 * fit.inliers.size());
    }
  }
}

RUN_ON(BatchedRansac, get_all_devices());

}  // namespace
}  // namespace rayknit::estimation
