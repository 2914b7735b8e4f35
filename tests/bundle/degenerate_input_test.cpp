#include <limits>

#include "rayknit/bundle/sparse/adjust.h"
#include "support/bundles.h"
#include "support/devices.h"
#include "support/files.h"

namespace rayknit {
namespace {

class DegenerateBundle : public DeviceTest, protected BundleGenerator {
 protected:
  DegenerateBundle() { project_observations(bundle, 0.5); }

  /// Adjusts the bundle with both linear solvers, and checks the invariants of every result.
  AdjustSummary adjust_and_check() {
    AdjustSummary summary;
    const Bundle start = bundle;
    for (const LinearSolver solver : {LinearSolver::cholesky, LinearSolver::automatic}) {
      bundle = start;
      summary = adjust(get_context(), bundle, {.linear_solver = solver});
      EXPECT_LE(summary.final_cost, summary.initial_cost);
      double sum = 0;
      for (const Vec3d point : bundle.points) sum += point.x + point.y + point.z;
      for (const BundlePose& frame : bundle.frames) sum += norm(frame.pose.centre());
      for (const BundleCamera& camera : bundle.cameras) sum += camera.parameters[0] + camera.parameters[3];
      for (const ImageResiduals& image : summary.images) sum += image.rms_px;
      EXPECT_TRUE(std::isfinite(sum));
      // The bound follows from the noise of 0.5 pixels.
      EXPECT_LT(summary.final_cost, 0.25 * static_cast<double>(bundle.observations.size()));
    }
    return summary;
  }

  /// Returns the index of the new point.
  std::uint32_t add_point(Vec3d position, std::initializer_list<std::uint32_t> images) {
    const auto point = static_cast<std::uint32_t>(bundle.points.size());
    bundle.points.push_back(position);
    for (const std::uint32_t image : images) {
      const Vec3d point_in_camera = bundle.frames[image].pose * position;
      bundle.observations.push_back(
          {image, point,
           project(CameraModel::radial, make_radial_camera().parameters.data(), point_in_camera).position});
    }
    return point;
  }

  Bundle bundle = make_orbit_bundle(std::vector(9, make_radial_camera()));
};
RUN_ON(DegenerateBundle, get_backend_devices());

TEST_P(DegenerateBundle, UnobservedImagesAndPointsAreUnchangedAndCounted) {
  const Pose isolated_pose{Rotation::from_vector({1, 2, 3}), {4, 5, 6}};
  bundle.cameras.push_back({make_radial_camera(777)});
  bundle.frames.push_back({isolated_pose});
  bundle.images.push_back({9, 9});
  const std::uint32_t unobserved_point = add_point({0.1, 0.2, 0.3}, {});
  add_point({0, 0, 0}, {4});
  const AdjustSummary summary = adjust_and_check();
  EXPECT_EQ(summary.oddities.images_without_observations, 1);
  EXPECT_EQ(summary.oddities.points_without_baseline, 2);
  EXPECT_EQ(summary.oddities.parts, 1);
  EXPECT_EQ(bundle.cameras[9].parameters[0], 777);
  EXPECT_LT(norm(bundle.frames[9].pose.translation - isolated_pose.translation), 1e-13);
  EXPECT_EQ(bundle.points[unobserved_point].y, 0.2);
}

TEST_P(DegenerateBundle, ConnectedComponentsKeepTheirGauges) {
  const Bundle other = bundle;
  const Vec3d offset{3000, 0, 0};
  for (int i = 0; i < 9; ++i) {
    bundle.cameras.push_back(other.cameras[i]);
    bundle.frames.push_back({other.frames[i].pose * Pose{{}, -offset}});
    bundle.images.push_back({9 + i, 9 + i});
  }
  for (const Vec3d point : other.points) bundle.points.push_back(point + offset);
  for (const BundleObservation& observation : other.observations)
    bundle.observations.push_back({observation.image + 9, observation.point + 300, observation.pixel});
  const Bundle truth = bundle;
  perturb_bundle(bundle, 0.003);
  EXPECT_EQ(adjust_and_check().oddities.parts, 2);
  EXPECT_LT(compute_max_center_error(bundle, truth), 0.4);
}

TEST_P(DegenerateBundle, APanoramaHasNoDepths) {
  for (int i = 0; i < 9; ++i) bundle.frames[i].pose = Pose::look_at({1, 2, -8}, sample_normal_vector(1), {0, 1, 0});
  project_observations(bundle, 0.5);
  EXPECT_EQ(adjust(get_context(), bundle, {.fixed_poses = true}).oddities.points_without_baseline, 300);
  adjust_and_check();
}

TEST_P(DegenerateBundle, PointsNearInfinityAreCounted) {
  for (const double distance : {1e7, 1e13, 1e30, 1e150}) add_point(distance * Vec3d{-0.3, 0, 1}, {0, 1, 2});
  EXPECT_EQ(adjust_and_check().oddities.points_near_infinity, 4);
}

TEST_P(DegenerateBundle, PointsBehindACameraAreExcludedExceptInBal) {
  add_point(bundle.frames[3].pose.inverse() * Vec3d{0.1, 0.2, -6}, {3, 4});
  AdjustSummary summary = adjust_and_check();
  EXPECT_EQ(std::ranges::count(summary.uses, Use::behind), 2);
  bundle.sees_behind = true;
  summary = adjust_and_check();
  EXPECT_EQ(std::ranges::count(summary.uses, Use::used), summary.uses.size());
  EXPECT_EQ(summary.oddities.observations_behind, 2);
}

TEST_P(DegenerateBundle, PointsInThePrincipalPlaneAreExcluded) {
  bundle.sees_behind = true;
  for (const double depth : {0., 1e-20, 1e-6}) {
    const std::uint32_t point = add_point({0, 0, 0}, {2});
    bundle.points[point] = bundle.frames[2].pose.inverse() * Vec3d{1, 0, depth};
  }
  EXPECT_EQ(std::ranges::count(adjust_and_check().uses, Use::unprojectable), 3);
}

TEST_P(DegenerateBundle, OutlyingPointsDoNotPreventConvergence) {
  bundle.sees_behind = true;
  perturb_bundle(bundle, 0.01);
  for (std::size_t i = 0; i < 5; ++i) {
    const BundleObservation& observation = bundle.observations[100 * i];
    bundle.points[observation.point] =
        bundle.frames[observation.image].pose.inverse() * Vec3d{0.3, 0.2, i % 2 == 0 ? 0.1 : -0.5};
  }
  EXPECT_EQ(adjust_and_check().oddities.observations_behind, 0);
}

TEST_P(DegenerateBundle, FocalLengthsStayPositive) {
  // Only a negative focal length or a rotation of 180 degrees would fit this image.
  for (BundleObservation& observation : bundle.observations) {
    if (observation.image == 4) observation.pixel = {640 - observation.pixel.x, 480 - observation.pixel.y};
  }
  adjust(get_context(), bundle, {.fixed_distortion = true, .fixed_poses = true, .fixed_points = true});
  EXPECT_GT(bundle.cameras[4].parameters[0], 0);
}

TEST_P(DegenerateBundle, InsufficientMemoryIsRejectedWithTheRequiredSize) {
  EXPECT_THAT([&] { adjust(make_context({.memory = 1000}), bundle); }, throws_input_error("needs 1 MiB", "`memory`"));
}

TEST_P(DegenerateBundle, ErrorsNameTheInvalidValue) {
  const Bundle valid_bundle = bundle;
  const auto make_corrupt_call = [&](auto corrupt) {
    bundle = valid_bundle;
    corrupt();
    return [this] { adjust(get_context(), bundle); };
  };
  constexpr double nan = std::numeric_limits<double>::quiet_NaN();
  EXPECT_THAT(make_corrupt_call([&] { bundle.observations[17].point = 300; }),
              throws_input_error("observation 17", "exist"));
  EXPECT_THAT(make_corrupt_call([&] { bundle.observations[18].pixel.y = nan; }),
              throws_input_error("observation 18", "finite"));
  EXPECT_THAT(make_corrupt_call([&] { bundle.points[5].z = nan; }), throws_input_error("point 5", "finite"));
  EXPECT_THAT(make_corrupt_call([&] { bundle.frames[2].pose.rotation.w = 3; }),
              throws_input_error("frame 2", "unit quaternion"));
  EXPECT_THAT(make_corrupt_call([&] { bundle.cameras[1].parameters.pop_back(); }),
              throws_input_error("camera 1", "parameters"));
  EXPECT_THAT(make_corrupt_call([&] { bundle.images[3].mount = 0; }), throws_input_error("image 3", "mount"));
  EXPECT_THAT(make_corrupt_call([&] { bundle.images[3].prior = {{0, 0, 0}, {}}; }),
              throws_input_error("image 3", "positive definite"));
  EXPECT_THAT(make_corrupt_call([&] { bundle.observations.clear(); }),
              throws_input_error("no observations", "nothing to adjust"));
}

TEST_P(DegenerateBundle, ErrorsNameTheInvalidOption) {
  const auto make_call = [this](const AdjustOptions& options) {
    return [this, options] { adjust(get_context(), bundle, options); };
  };
  EXPECT_THAT(make_call({.loss_scale_px = 0}), throws_input_error("`loss_scale_px` is 0"));
  EXPECT_THAT(make_call({.max_error_px = -2}), throws_input_error("`max_error_px` is -2"));
  EXPECT_THAT(make_call({.max_iterations = -1}), throws_input_error("`max_iterations` is -1"));
  EXPECT_THAT(make_call({.max_seconds = NAN}), throws_input_error("`max_seconds` is nan"));
  EXPECT_THAT(make_call({.tolerance = -1}), throws_input_error("`tolerance` is -1"));
  EXPECT_THAT(make_call({.slab_size = 255}), throws_input_error("`slab_size` is 255"));
  EXPECT_THAT(make_call({.max_error_px = 1e-5, .fixed_points = true, .max_iterations = 1}),
              throws_input_error("every observation is an outlier", "`max_error_px`", "1e-05"));
}

}  // namespace
}  // namespace rayknit
