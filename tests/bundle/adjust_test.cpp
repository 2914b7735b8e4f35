#include "rayknit/bundle/sparse/adjust.h"

#include <algorithm>
#include <bit>

#include "rayknit/bundle/sparse/intrinsics.h"
#include "rayknit/core/error.h"
#include "support/bundles.h"
#include "support/cameras.h"
#include "support/devices.h"

namespace rayknit {
namespace {

/// The solver rounds measurements to float, which changes them by about 1e-5 pixels.
constexpr double cost_tolerance = 1e-6;

class AdjustTest : public DeviceTest, protected BundleGenerator {
 protected:
  Bundle make_bundle_with_noise(double noise_px, int image_count = 9) {
    Bundle bundle = make_orbit_bundle(std::vector(image_count, make_radial_camera()));
    project_observations(bundle, noise_px);
    return bundle;
  }

  /// Returns a bundle with two cameras in each frame, of which the second is a rig sensor with a relative pose.
  Bundle make_rig_bundle() {
    Bundle bundle = make_orbit_bundle(std::vector(12, make_radial_camera()));
    bundle.cameras = {{make_radial_camera(500)}, {make_radial_camera(560)}};
    bundle.mounts.push_back({{Rotation::from_vector({0.05, -0.1, 0.3}), {0.8, 0.1, 0}}});
    for (int i = 0; i < 12; ++i) bundle.images[i] = {i % 2, i - i % 2, i % 2 == 0 ? no_mount : 0};
    project_observations(bundle, 0);
    return bundle;
  }
};

bool has_equal_bits(const Pose& a, const Pose& b) {
  return std::bit_cast<std::array<double, 7>>(a) == std::bit_cast<std::array<double, 7>>(b);
}
bool has_equal_bits(Vec3d a, Vec3d b) { return a.x == b.x && a.y == b.y && a.z == b.z; }

/// Returns the largest cost decrease that optimizing any single unknown would give, by finite differences. This check
/// of the minimum shares no derivative with the solver.
double estimate_remaining_decrease(Bundle bundle, const std::function<double(const Bundle&)>& compute_cost) {
  std::vector<double*> unknowns;
  for (std::size_t i = 0; i < 4; ++i) unknowns.insert(unknowns.end(), {&bundle.points[i].x, &bundle.points[i].z});
  for (BundlePose& frame : bundle.frames) unknowns.push_back(&frame.pose.translation.y);
  for (BundlePose& sensor : bundle.mounts)
    unknowns.insert(unknowns.end(), {&sensor.pose.translation.x, &sensor.pose.translation.z});
  for (BundleCamera& camera : bundle.cameras) {
    for (std::size_t i = 0; i < camera.parameters.size() && camera.model != CameraModel::equirectangular; ++i) {
      if (i == 0 || i >= (has_one_focal_length(camera.model) ? 3 : 4)) unknowns.push_back(&camera.parameters[i]);
    }
  }
  const double cost = compute_cost(bundle);
  double max_decrease = 0;
  for (double* unknown : unknowns) {
    const double value = *unknown;
    const auto compute_cost_at = [&](double offset) {
      *unknown = value + offset * 1e-4 * max(abs(value), 1.);
      return compute_cost(bundle);
    };
    const double forward_cost = compute_cost_at(1);
    const double backward_cost = compute_cost_at(-1);
    *unknown = value;
    // The constant covers the rounding error of the costs.
    max_decrease =
        max(square(forward_cost - backward_cost) / (8 * (abs(forward_cost + backward_cost - 2 * cost) + 1e-11)),
            max_decrease);
  }
  return max_decrease;
}

using AdjustOnEachTarget = AdjustTest;
RUN_ON(AdjustOnEachTarget, get_all_devices());

TEST_P(AdjustOnEachTarget, BothSolversReachTheMinimumOfTheReferenceCost) {
  Bundle start = make_bundle_with_noise(0.5);
  perturb_bundle(start, 0.01);
  std::vector<double> costs;
  for (const LinearSolver solver : {LinearSolver::cholesky, LinearSolver::conjugate_gradients}) {
    Bundle bundle = start;
    const AdjustSummary summary = adjust(get_context(), bundle, {.linear_solver = solver});
    EXPECT_EQ(summary.stop_reason, StopReason::converged);
    EXPECT_EQ(summary.trace.back().used_cholesky, solver == LinearSolver::cholesky);
    EXPECT_NEAR(summary.initial_cost / compute_reference_cost(start), 1, 1e-12);
    EXPECT_NEAR(summary.final_cost / compute_reference_cost(bundle), 1, 1e-11);
    EXPECT_NEAR(summary.trace.front().cost / summary.initial_cost, 1, 1e-6);
    EXPECT_TRUE(std::ranges::is_sorted(summary.trace, std::greater(), &Iteration::cost));
    EXPECT_LT(estimate_remaining_decrease(bundle, compute_reference_cost), cost_tolerance);
    // Wrong derivatives would make convergence much slower.
    EXPECT_LT(summary.trace.at(5).cost, 1.001 * summary.final_cost);
    costs.push_back(summary.final_cost);
  }
  EXPECT_NEAR(costs[0], costs[1], 10 * cost_tolerance);
}

TEST_P(AdjustOnEachTarget, AllCameraModelsMixInOneProblem) {
  Bundle bundle = make_orbit_bundle(make_sample_cameras());
  perturb_bundle(bundle, 0.003);
  Bundle noisy = bundle;
  EXPECT_LT(adjust(get_context(), bundle, {.max_iterations = 30}).final_cost, 100 * cost_tolerance);

  project_observations(noisy, 0.3);
  // With noise, this problem still converges slowly after 200 iterations, and rounding determines the path. Over the
  // x86 instruction sets, the remaining decrease is up to 5.2e-4 after 25 iterations and up to 1.3e-4 after 30.
  const AdjustSummary summary =
      adjust(get_context(), noisy, {.max_iterations = 30, .linear_solver = LinearSolver::cholesky});
  EXPECT_NEAR(summary.trace.back().cost / compute_reference_cost(noisy), 1, 1e-5);
  EXPECT_LT(estimate_remaining_decrease(noisy, compute_reference_cost), 1e-3);
}

TEST_P(AdjustOnEachTarget, RobustLossesReachTheirMinima) {
  Bundle start = make_bundle_with_noise(0.5);
  for (std::size_t i = 0; i < start.observations.size(); i += 23) start.observations[i].pixel.x += 40;
  constexpr double a = 2;
  const std::vector<std::pair<Loss, double (*)(double)>> losses = {
      {Loss::huber, [](double s) { return s < a * a ? s : 2 * a * std::sqrt(s) - a * a; }},
      {Loss::soft_l1, [](double s) { return 2 * a * a * (std::sqrt(1 + s / (a * a)) - 1); }},
      {Loss::cauchy, [](double s) { return a * a * std::log(1 + s / (a * a)); }}};
  for (const auto& loss : losses) {
    const auto compute_cost = [&](const Bundle& bundle) {
      double sum = 0;
      for (const BundleObservation& observation : bundle.observations) {
        const Vec2d at = bundle.cameras[observation.image]
                             .project(bundle.frames[observation.image].pose * bundle.points[observation.point])
                             .value();
        sum += loss.second(square(at.x - observation.pixel.x) + square(at.y - observation.pixel.y)) / 2;
      }
      return sum;
    };
    Bundle bundle = start;
    const AdjustSummary summary = adjust(get_context(), bundle, {.loss = loss.first, .loss_scale_px = a});
    EXPECT_NEAR(summary.final_cost / compute_cost(bundle), 1, 1e-11);
    EXPECT_NEAR(summary.trace.back().cost / summary.final_cost, 1, 1e-6);
    EXPECT_LT(estimate_remaining_decrease(bundle, compute_cost), 1e-4);
  }
}

TEST_P(AdjustOnEachTarget, ResultIsIndependentOfThreadCountAndSlabSize) {
  Bundle start = make_corridor_bundle(40, 23);
  project_observations(start, 0.5);
  perturb_bundle(start, 0.003);
  std::vector<Bundle> results;
  for (const int threads : {1, 2, 7}) {
    adjust(make_context({.threads = threads}), results.emplace_back(start), {.loss = Loss::huber, .slab_size = 500});
    EXPECT_TRUE(std::ranges::equal(results.back().points, results.front().points,
                                   [](Vec3d a, Vec3d b) { return has_equal_bits(a, b); }));
  }
  adjust(get_context(), start, {.loss = Loss::huber});
  EXPECT_NEAR(compute_reference_cost(start) / compute_reference_cost(results[0]), 1, 1e-5);
}

using Adjust = AdjustTest;
RUN_ON(Adjust, get_backend_devices());

TEST_P(Adjust, SharedIntrinsicsRecoverTheFocalLength) {
  Bundle bundle = make_bundle_with_noise(0);
  perturb_bundle(bundle, 0.01);
  share_intrinsics(bundle, std::vector{0, 0, 0, 0, 5, 5, 5, -1, -1});
  EXPECT_LT(adjust(get_context(), bundle).final_cost, cost_tolerance);
  EXPECT_EQ(bundle.images[0].camera, bundle.images[3].camera);
  EXPECT_NE(bundle.images[0].camera, bundle.images[4].camera);
  for (const BundleImage& image : bundle.images) EXPECT_NEAR(bundle.cameras[image.camera].parameters[0], 520, 1e-2);
}

TEST_P(Adjust, RigSensorPosesAreRecovered) {
  const Bundle truth = make_rig_bundle();
  for (const LinearSolver solver : {LinearSolver::cholesky, LinearSolver::conjugate_gradients}) {
    Bundle bundle = truth;
    bundle.frames[0].constant = bundle.frames[10].constant = true;
    perturb_bundle(bundle, 0.01);
    const AdjustSummary summary = adjust(get_context(), bundle, {.linear_solver = solver});
    EXPECT_LT(summary.trace.at(4).cost, 1e-4 * summary.initial_cost);
    EXPECT_LT(summary.final_cost, cost_tolerance);
    EXPECT_LT(norm(bundle.mounts[0].pose.centre() - truth.mounts[0].pose.centre()), 1e-5);
  }
}

TEST_P(Adjust, FixedRigDeterminesTheScale) {
  const Bundle truth = make_rig_bundle();
  Bundle bundle = truth;
  for (Vec3d& point : bundle.points) point = 1.05 * point;
  for (BundlePose& frame : bundle.frames) frame.pose.translation = 1.05 * frame.pose.translation;
  EXPECT_LT(adjust(get_context(), bundle, {.fixed_rigs = true}).final_cost, cost_tolerance);
  EXPECT_TRUE(has_equal_bits(bundle.mounts[0].pose, truth.mounts[0].pose));
  EXPECT_NEAR(norm(bundle.points[0] - bundle.points[1]), norm(truth.points[0] - truth.points[1]), 1e-4);
}

TEST_P(Adjust, MeasurementDistortionIsRecovered) {
  Bundle bundle = make_orbit_bundle(std::vector(9, Camera{CameraModel::simple_pinhole, 640, 480, {520, 320, 240}}));
  for (BundleObservation& observation : bundle.observations) {
    const Vec2d ideal{observation.pixel.x - 320, observation.pixel.y - 240};
    Vec2d m = ideal;
    for (int i = 0; i < 50; ++i) m = scale_vector(1 / (1 + 0.15 * squared_norm(m) / square(520.)), ideal);
    observation.pixel = {m.x + 320, m.y + 240};
  }
  change_distortion(bundle, Distortion::measurement);
  EXPECT_LT(adjust(get_context(), bundle).final_cost, cost_tolerance);
  for (const BundleCamera& camera : bundle.cameras) EXPECT_NEAR(camera.parameters[3], 0.15, 1e-4);
}

TEST_P(Adjust, FixedParametersAreBitwiseUnchanged) {
  Bundle start = make_bundle_with_noise(0.5);
  perturb_bundle(start, 0.003);
  const auto get_change_pattern = [&](const AdjustOptions& options) {
    Bundle bundle = start;
    const AdjustSummary summary = adjust(get_context(), bundle, options);
    EXPECT_LT(summary.final_cost, summary.initial_cost);
    std::string pattern;
    for (const int parameter : {0, 1, 3})
      pattern += bundle.cameras[4].parameters[parameter] == start.cameras[4].parameters[parameter] ? '-' : 'X';
    pattern += has_equal_bits(bundle.frames[4].pose, start.frames[4].pose) ? '-' : 'X';
    return pattern + (has_equal_bits(bundle.points[7], start.points[7]) ? '-' : 'X');
  };
  // The characters are for the focal length, the principal point, the distortion, the pose and the point.
  EXPECT_EQ(get_change_pattern({}), "X-XXX");
  EXPECT_EQ(get_change_pattern({.refine_principal_point = true}), "XXXXX");
  EXPECT_EQ(get_change_pattern({.fixed_focal_length = true}), "--XXX");
  EXPECT_EQ(get_change_pattern({.fixed_distortion = true}), "X--XX");
  EXPECT_EQ(get_change_pattern({.fixed_points = true}), "X-XX-");
  for (const LinearSolver solver : {LinearSolver::automatic, LinearSolver::cholesky}) {
    EXPECT_EQ(get_change_pattern(
                  {.fixed_focal_length = true, .fixed_distortion = true, .fixed_poses = true, .linear_solver = solver}),
              "----X");
  }
  start.cameras[4].constant = start.frames[4].constant = true;
  EXPECT_EQ(get_change_pattern({}), "----X");
  start.constant_points = {7};
  EXPECT_EQ(get_change_pattern({}), "-----");
}

TEST_P(Adjust, ConstantPointsFixTheFrame) {
  const Bundle truth = make_bundle_with_noise(0);
  Bundle bundle = truth;
  bundle.constant_points = {3, 40, 41, 200};
  perturb_bundle(bundle, 0.01);
  adjust(get_context(), bundle);
  EXPECT_LT(compute_max_center_error(bundle, truth), 1e-4);
}

TEST_P(Adjust, GaugeIsPreservedFarFromTheOrigin) {
  for (const double scale : {1e-3, 1., 1e3}) {
    Bundle start = make_bundle_with_noise(0.5);
    perturb_bundle(start, 0.01);
    const Vec3d offset = scale * Vec3d{4e6, -5e5, 300};
    for (Vec3d& point : start.points) point = scale * point + offset;
    for (auto& [pose, constant] : start.frames) pose = Pose::from_centre(pose.rotation, scale * pose.centre() + offset);
    Bundle bundle = start;
    // Noise of 0.5 pixels leaves a cost of 1/8 per degree of freedom.
    const double degrees_of_freedom = 2. * std::ssize(start.observations) - 3 * 300 - 9 * 9 + 7;
    EXPECT_NEAR(adjust(get_context(), bundle).final_cost / degrees_of_freedom, 0.125, 0.012);

    const auto compute_moments = [&](const Bundle& input) {
      Vec3d sum{0, 0, 0};
      double squares = 0;
      for (const BundlePose& frame : input.frames) {
        sum = sum + (frame.pose.centre() - offset);
        squares += square(norm(frame.pose.centre() - offset));
      }
      return std::pair(sum, squares);
    };
    EXPECT_LT(norm(compute_moments(bundle).first - compute_moments(start).first), 1e-6 * scale);
    EXPECT_NEAR(compute_moments(bundle).second / compute_moments(start).second, 1, 1e-6);
    EXPECT_LT(compute_max_center_error(bundle, start), 0.5 * scale);
  }
}

TEST_P(Adjust, MisplacedCamerasDoNotChangeTheGauge) {
  for (const auto& [image_count, outlier_count] : {std::pair(4, 1), {12, 1}, {12, 3}}) {
    const Bundle truth = make_bundle_with_noise(0, image_count);
    Bundle bundle = truth;
    for (BundlePose& frame : std::span(bundle.frames).first(outlier_count)) {
      frame.pose =
          Pose::from_centre(Rotation::from_vector({0, 0, 0.3}) * frame.pose.rotation, 2. * frame.pose.centre());
    }
    adjust(get_context(), bundle, {.fixed_focal_length = true, .fixed_distortion = true});
    // The measurements are exact up to their rounding to float.
    EXPECT_LT(compute_max_center_error(bundle, truth), 1e-4) << outlier_count << " of " << image_count;
  }
}

TEST_P(Adjust, TheOrderOfObservationsDoesNotMatter) {
  Bundle bundle = make_bundle_with_noise(0.5);
  bundle.observations.push_back(bundle.observations[5]);
  Bundle shuffled = bundle;
  std::ranges::shuffle(shuffled.observations, std::mt19937(1));
  const AdjustSummary summary = adjust(get_context(), shuffled, {.linear_solver = LinearSolver::cholesky});
  EXPECT_NEAR(summary.final_cost, adjust(get_context(), bundle).final_cost, 10 * cost_tolerance);
  double cost = 0;
  for (const ImageResiduals& image : summary.images)
    cost += static_cast<double>(image.observations) * square(image.rms_px) / 2;
  EXPECT_NEAR(cost / summary.final_cost, 1, 1e-6);
}

TEST_P(Adjust, OutliersAreDetectedAndExcluded) {
  const Bundle truth = make_bundle_with_noise(0.3, 14);
  Bundle bundle = truth;
  for (std::size_t i = 0; i < bundle.observations.size(); i += 31) bundle.observations[i].pixel.y -= 60;
  const AdjustSummary summary = adjust(get_context(), bundle, {.max_error_px = 3});
  for (std::size_t i = 0; i < bundle.observations.size(); ++i)
    ASSERT_EQ(summary.uses[i], i % 31 == 0 ? Use::outlier : Use::used) << i;
  EXPECT_LT(summary.final_cost, compute_reference_cost(truth));
}

TEST_P(Adjust, LimitsAndCancellationKeepTheBestState) {
  Bundle start = make_bundle_with_noise(0.5);
  perturb_bundle(start, 0.01);
  Bundle bundle = start;
  EXPECT_EQ(adjust(get_context(), bundle, {.max_seconds = 0}).stop_reason, StopReason::max_seconds);
  EXPECT_EQ(adjust(get_context(), bundle, {.max_iterations = 0}).stop_reason, StopReason::max_iterations);
  EXPECT_NEAR(compute_reference_cost(bundle) / compute_reference_cost(start), 1, 1e-9);

  int call_count = 0;
  const AdjustSummary summary =
      adjust(get_context(), bundle, {.keep_going = [&](const Iteration&) { return ++call_count < 2; }});
  EXPECT_EQ(summary.stop_reason, StopReason::cancelled);
  EXPECT_EQ(summary.trace.size(), 3);
  EXPECT_LT(compute_reference_cost(bundle), 0.01 * compute_reference_cost(start));

  bundle = start;
  const Context cancelling = make_context({.progress = [](std::string_view, double) { throw Error("cancelled"); }});
  EXPECT_THROW(adjust(cancelling, bundle), Error);
  EXPECT_EQ(compute_reference_cost(bundle), compute_reference_cost(start));
}

}  // namespace
}  // namespace rayknit
