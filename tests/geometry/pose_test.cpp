#include "rayknit/geometry/pose.h"

#include <numbers>

#include "support/properties.h"

namespace rayknit {
namespace {

/// This bounds the rounding error for lengths of about ten.
constexpr double rounding_tolerance = 1e-12;

TEST(Rotation, IsRightHanded) {
  const Rotation right_angle = Rotation::from_vector({0, 0, std::numbers::pi / 2});
  EXPECT_LT(norm(right_angle * Vec3d{1, 0, 0} - Vec3d{0, 1, 0}), rounding_tolerance);
  EXPECT_EQ(Rotation::from_vector({0, 0, 0}).w, 1);
}

TEST(Rotation, RoundTripsThroughAMatrixAt180Degrees) {
  for (const Vec3d axis : {Vec3d{1, 0, 0}, Vec3d{0, 1, 0}, Vec3d{0, 0, 1}, Vec3d{0.6, -0.8, 0}}) {
    EXPECT_NEAR(abs(dot(Rotation::from_matrix(Rotation{0, axis}.matrix()).axis, axis)), 1, rounding_tolerance);
  }
}

RC_GTEST_PROP(Rotation, RoundTripsThroughAMatrix, ()) {
  const Rotation rotation = generate_pose().rotation;
  const Vec3d point = generate_vector(10);
  RC_ASSERT(norm(rotation.matrix() * point - rotation * point) < rounding_tolerance);
  RC_ASSERT(norm(Rotation::from_matrix(rotation.matrix()) * point - rotation * point) < rounding_tolerance);
}

RC_GTEST_PROP(Pose, ComposesRightToLeftAndInverts, ()) {
  const Pose c_from_b = generate_pose();
  const Pose b_from_a = generate_pose();
  const Vec3d point = generate_vector(10);
  RC_ASSERT(norm((c_from_b * b_from_a) * point - c_from_b * (b_from_a * point)) < rounding_tolerance);
  RC_ASSERT(norm(b_from_a.inverse() * (b_from_a * point) - point) < rounding_tolerance);
}

RC_GTEST_PROP(Pose, LooksAtItsTarget, ()) {
  const Vec3d eye = generate_vector(1);
  const Vec3d target = generate_vector(1) + Vec3d{5, 0, 0};
  const Pose pose = Pose::look_at(eye, target, {0, 0, -1});
  RC_ASSERT(norm(pose.centre() - eye) < rounding_tolerance);
  RC_ASSERT(norm(pose * target - Vec3d{0, 0, norm(target - eye)}) < rounding_tolerance);
  RC_ASSERT((pose.rotation * Vec3d{0, 0, -1}).y > 0);
}

}  // namespace
}  // namespace rayknit
