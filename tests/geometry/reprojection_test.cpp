#include "rayknit/geometry/reprojection.h"

#include "rayknit/geometry/camera.h"
#include "support/properties.h"

namespace rayknit {
namespace {

/// Returns a motion that keeps points at a depth of 1 or more, and near the axis, in front of the camera.
Pose generate_small_motion() { return {Rotation::from_vector(generate_vector(0.2)), generate_vector(0.2)}; }

RC_GTEST_PROP(Reprojection, MatchesTheTransformedPoint, ()) {
  const Pose pose = generate_small_motion();
  const Vec3d ray{generate_number(-0.5, 0.5), generate_number(-0.5, 0.5), 1};
  const double disparity = generate_number(0.01, 1);
  const Vec3d expected = pose * (1 / disparity * ray);

  const ProjectedPoint<double> actual =
      reproject(Reprojection<double>{pose.rotation.matrix(), pose.translation}, ray.x, ray.y, disparity);
  // The tolerances are a few hundred roundings of a double, and a few of a float.
  RC_ASSERT(norm(Vec3d{actual.x, actual.y, actual.disparity} - 1 / expected.z * Vec3d{expected.x, expected.y, 1}) <
            1e-13);
  const Vec3d homogeneous = RigidTransform::from_pose(FramePose::of(pose))(Vec2d{ray.x, ray.y}, disparity);
  RC_ASSERT(norm(homogeneous - disparity * expected) < 1e-6);
}

RC_GTEST_PROP(Reprojection, DerivativesMatchFiniteDifferences, ()) {
  const Pose pose = generate_small_motion();
  const Reprojection<double> reprojection{pose.rotation.matrix(), pose.translation};
  const Vec3d host = generate_vector(0.4) + Vec3d{0, 0, 0.5};
  const ProjectedPoint<double> actual = reproject(reprojection, host.x, host.y, host.z);
  const auto evaluate = [&](Vec3d point) {
    const ProjectedPoint<double> result = reproject(reprojection, point.x, point.y, point.z);
    return Vec3d{result.x, result.y, result.disparity};
  };
  const auto compute_log_depth = [&](Vec3d point) { return std::log(point.z / evaluate(point).z); };
  for (const auto& [axis, derivative] : {std::pair(Vec3d{1, 0, 0}, actual.derivative_x),
                                         {{0, 1, 0}, actual.derivative_y},
                                         {{0, 0, 1}, actual.derivative_disparity}}) {
    constexpr double h = 1e-6;
    const Vec3d above = host + h * axis, below = host - h * axis;
    // The tolerance is a few tens of roundings, divided by h.
    RC_ASSERT(norm(0.5 / h * (evaluate(above) - evaluate(below)) - derivative) < 1e-8);
    RC_ASSERT(abs(0.5 / h * (compute_log_depth(above) - compute_log_depth(below)) -
                  dot(axis, actual.log_depth_gradient)) < 1e-8);
  }
}

TEST(PinholeIntrinsics, HasPixelCentersAtIntegers) {
  // Powers of two make the arithmetic exact.
  const Pinhole camera{.width = 640, .height = 480, .fx = 512, .fy = 256, .cx = 320, .cy = 240};
  const PinholeIntrinsics intrinsics = to_intrinsics(camera);
  const Vec3d point{1, -0.5, 4};
  const Vec2d pixel = intrinsics.project(point);
  EXPECT_EQ(pixel.x, camera.project(point).x - 0.5);
  EXPECT_EQ(pixel.y, camera.project(point).y - 0.5);
  EXPECT_EQ(intrinsics.unproject(pixel).x, 0.25);
  EXPECT_EQ(intrinsics.unproject(pixel).y, -0.125);
}

}  // namespace
}  // namespace rayknit
