#include "rayknit/bundle/sparse/adjust.h"
#include "rayknit/geometry/similarity.h"
#include "support/bundles.h"
#include "support/devices.h"

namespace rayknit {
namespace {

class Priors : public DeviceTest, protected BundleGenerator {};
RUN_ON(Priors, get_backend_devices());

Mat3d make_diagonal(double x, double y, double z) { return {{x, 0, 0}, {0, y, 0}, {0, 0, z}}; }

TEST_P(Priors, CorrectDriftDespiteOutliers) {
  Bundle truth = make_corridor_bundle(1000, 12);
  truth.cameras[0].constant = true;
  project_observations(truth, 0.5);
  Bundle bundle = truth;
  for (std::size_t i = 0; i < bundle.images.size(); ++i) {
    bundle.images[i].prior = {truth.frames[i].pose.centre() + sample_normal_vector(i % 20 == 7 ? 100 : 2),
                              make_diagonal(4, 4, 4)};
  }
  // The deformation bends the corridor by 0.2 radians, and moves it to a different coordinate frame.
  const auto compute_deformation = [](double x) {
    constexpr double radius = 5000;
    const Vec3d on_arc{radius * std::sin(x / radius), 0, radius * (std::cos(x / radius) - 1)};
    const Rotation tilt = Rotation::from_vector({0, 0.3, 1});
    return Similarity{{x, 0, 0}, 0.02 * (tilt * on_arc), tilt * Rotation::from_vector({0, x / radius, 0}), 0.02};
  };
  for (BundlePose& frame : bundle.frames)
    frame.pose = compute_deformation(frame.pose.centre().x).transform_camera(frame.pose);
  for (Vec3d& point : bundle.points) point = compute_deformation(point.x) * point;

  const AdjustSummary summary = adjust(get_context(), bundle, {.tolerance = 1e-6});
  EXPECT_EQ(summary.stop_reason, StopReason::converged);
  // The deformation was 17 meters, and the RMS error of one prior is 3.5 meters.
  EXPECT_LT(compute_max_center_error(bundle, truth), 1.5);
  EXPECT_LT(compute_reference_cost(bundle), compute_reference_cost(truth));
}

TEST_P(Priors, AreWeightedByTheirCovariance) {
  const Bundle truth = make_orbit_bundle(std::vector(8, make_radial_camera()));
  for (const LinearSolver solver : {LinearSolver::cholesky, LinearSolver::conjugate_gradients}) {
    Bundle bundle = truth;
    // Each prior has a large error, but only in the direction of its large variance.
    for (std::size_t i = 0; i < bundle.images.size(); ++i) {
      const Vec3d d = normalized(sample_normal_vector(1));
      bundle.images[i].prior = {truth.frames[i].pose.centre() + 0.5 * d,
                                make_diagonal(1e-6, 1e-6, 1e-6) + Mat3d{d.x * d, d.y * d, d.z * d}};
    }
    perturb_bundle(bundle, 0.003);
    const AdjustSummary summary = adjust(get_context(), bundle, {.linear_solver = solver});
    EXPECT_LT(compute_max_center_error(bundle, truth), 0.01);
    EXPECT_NEAR(summary.final_cost, 8 * 0.25 / 2, 0.03);
    EXPECT_NEAR(summary.trace.back().cost, summary.final_cost, 1e-4);
  }
}

/// Returns the largest angle between the orientations of corresponding frames, in degrees.
double compute_max_angle_deg(const Bundle& a, const Bundle& b) {
  double angle = 0;
  for (std::size_t i = 0; i < a.frames.size(); ++i)
    angle = max(norm((a.frames[i].pose.rotation * b.frames[i].pose.rotation.inverse()).vector()), angle);
  return angle / degree;
}

void transform_bundle(const Similarity& transform, Bundle& bundle) {
  for (BundlePose& frame : bundle.frames) frame.pose = transform.transform_camera(frame.pose);
  for (Vec3d& point : bundle.points) point = transform * point;
}

TEST_P(Priors, AlongALineKeepTheInputsRoll) {
  Bundle truth = make_corridor_bundle(60, 12);
  truth.cameras[0].constant = true;
  project_observations(truth, 0.1);
  // The input is upright, and its heading and scale are arbitrary.
  for (const double heading_rad : {0., 1.2, 3.1}) {
    Bundle bundle = truth;
    for (std::size_t i = 0; i < bundle.images.size(); ++i)
      bundle.images[i].prior = {truth.frames[i].pose.centre() + sample_normal_vector(1), make_diagonal(1, 1, 1)};
    transform_bundle({{0, 0, 0}, {5, 6, 7}, Rotation::from_vector({0, 0, heading_rad}), 0.1}, bundle);
    const AdjustSummary summary = adjust(get_context(), bundle, {.max_iterations = 30});
    EXPECT_EQ(summary.oddities.components_with_undetermined_rotation, 1);
    // The priors determine the roll to about 50 degrees. The corridor bends by up to 3.
    EXPECT_LT(compute_max_angle_deg(bundle, truth), 6) << heading_rad;
    EXPECT_LT(compute_max_center_error(bundle, truth), 1.5);
  }
}

TEST_P(Priors, OverrideAnInputRollThatTheyContradict) {
  const Bundle truth = make_orbit_bundle(std::vector(12, make_radial_camera()));
  Bundle bundle = truth;
  for (std::size_t i = 0; i < bundle.images.size(); ++i)
    bundle.images[i].prior = {truth.frames[i].pose.centre() + sample_normal_vector(0.2), make_diagonal(1, 1, 1)};
  transform_bundle({{0, 0, 0}, {0, 0, 0}, Rotation::from_vector({2.5, 0, 1}), 3}, bundle);
  EXPECT_EQ(adjust(get_context(), bundle).oddities.components_with_undetermined_rotation, 1);
  // The noise of 0.2 explains about 2 degrees.
  EXPECT_LT(compute_max_angle_deg(bundle, truth), 6);
}

TEST_P(Priors, ThatAreExactDetermineTheGaugeInAnyUnit) {
  Bundle bundle = make_orbit_bundle(std::vector(5, make_radial_camera()));
  Bundle truth = bundle;
  transform_bundle({{0, 0, 0}, {0, 0, 0}, Rotation::from_vector({0.2, 0, 1}), 0.01}, truth);
  for (std::size_t i = 0; i < bundle.images.size(); ++i) bundle.images[i].prior = {truth.frames[i].pose.centre()};
  const Diagnostics diagnostics = adjust(get_context(), bundle).oddities;
  EXPECT_EQ(diagnostics.components_with_undetermined_rotation + diagnostics.components_with_undetermined_scale, 0);
  EXPECT_LT(compute_max_center_error(bundle, truth), 1e-5);
}

TEST_P(Priors, AtOnePositionOnlyTranslate) {
  Bundle truth = make_orbit_bundle(std::vector(9, make_radial_camera()));
  for (const double noise : {0., 3.}) {
    Bundle bundle = truth;
    for (BundleImage& image : bundle.images)
      image.prior = {Vec3d{500, 0, 0} + sample_normal_vector(noise), make_diagonal(9, 9, 9)};
    EXPECT_EQ(adjust(get_context(), bundle).oddities.components_with_undetermined_scale, 1);
    EXPECT_LT(norm(bundle.frames[4].pose.centre() - Vec3d{500, 0, 0}), 6);
    EXPECT_LT(norm((bundle.points[0] - bundle.points[1]) - (truth.points[0] - truth.points[1])), 1e-4);
  }
}

TEST_P(Priors, OneOutlierAmongFewIsIgnored) {
  for (const int image_count : {4, 6}) {
    const Bundle truth = make_orbit_bundle(std::vector(image_count, make_radial_camera()));
    Bundle bundle = truth;
    for (int i = 0; i < image_count; ++i)
      bundle.images[i].prior = {truth.frames[i].pose.centre(), make_diagonal(1e-4, 1e-4, 1e-4)};
    bundle.images[0].prior.value().position.y += 1e5;
    transform_bundle({{0, 0, 0}, {0, 0, 0}, Rotation::from_vector({1, 2, 0}), 7}, bundle);
    adjust(get_context(), bundle);
    EXPECT_LT(compute_max_center_error(bundle, truth), 1e-3) << image_count;
  }
}

}  // namespace
}  // namespace rayknit
