#include "rayknit/io/trajectory.h"

#include <array>

#include "rayknit/io/pose_matrices.h"
#include "support/devices.h"
#include "support/files.h"

namespace rayknit {
namespace {

TEST(Trajectory, ReadsBackExactly) {
  const TemporaryDirectory directory;
  const std::array<TimedPose, 2> poses = {
      {{1.0 / 30, {}}, {1305031229.528784, {Rotation::from_vector({0.1, -0.2, 0.3}), {5e6 + 0.1, 2, 1.0 / 3}}}}};
  write_trajectory(directory / "poses.txt", poses);
  EXPECT_THAT(read_file(directory / "poses.txt"), testing::HasSubstr(" 0 0 0 0 0 0 1\n1305031229.528784 5000000.1 2 "));
  const auto read_poses = read_trajectory(get_host_threads(), directory / "poses.txt");
  ASSERT_EQ(read_poses.size(), 2);
  for (int i = 0; i < 2; ++i) {
    const Pose &expected = poses[i].world_from_camera, &actual = read_poses[i].world_from_camera;
    EXPECT_EQ(read_poses[i].time, poses[i].time);
    EXPECT_EQ(norm(actual * Vec3d{1, 2, 3} - expected * Vec3d{1, 2, 3}), 0);
  }
}

TEST(Trajectory, AcceptsAnySeparatorHeaderAndComment) {
  const TemporaryDirectory directory;
  for (const char* text :
       {"\xEF\xBB\xBF# poses\r\n\r\n2.5\t1\t2\t3\t0\t0\t0\t1\r\n", "t,x,y,z,qx,qy,qz,qw\n2.5, 1, 2, 3,0,0,0,1,\n,,,\n",
        "\"2.5\";\"1\";2;+3;0;0;0;1e0 # first", "1 nan nan nan nan nan nan nan\n2.5 1 2 3 0 0 0 1"}) {
    write_file(directory / "poses", text);
    const auto poses = read_trajectory(get_host_threads(), directory / "poses");
    ASSERT_EQ(poses.size(), 1) << text;
    EXPECT_EQ(poses[0].time, 2.5);
    EXPECT_EQ(norm(poses[0].world_from_camera * Vec3d{1, 1, 1} - Vec3d{2, 3, 4}), 0);
  }
}

TEST(Trajectory, ErrorsNameTheLocationAndCause) {
  const TemporaryDirectory directory;
  const auto defer_read = [&](std::string_view text) {
    write_file(directory / "poses", text);
    return [&] { read_trajectory(get_host_threads(), directory / "poses"); };
  };
  EXPECT_THAT(defer_read("#\n1 2 3"), throws_input_error("poses:2", "time tx ty tz qx qy qz qw", "3 fields"));
  EXPECT_THAT(defer_read("2,5;1;2;3;0;0;0;1"), throws_input_error("poses:1", "'2,5'", "decimal points"));
  EXPECT_THAT(defer_read("2 1,5 2 3 0 0 0 1"), throws_input_error("'1,5'", "decimal points"));
  EXPECT_THAT(defer_read("1 0 0 0 1 2 3 4"), throws_input_error("the quaternion has length"));
  EXPECT_THAT(defer_read("x1 1 2 3 0 0 0 1"), throws_input_error("the time", "'x1'"));
}

TEST(Trajectory, InterpolatesOnlyOverShortGaps) {
  const Rotation rotation = Rotation::from_vector({0, 0, 0.4});
  // Interpolation must follow the shorter arc, although the second quaternion is negated.
  const std::array<TimedPose, 3> poses = {
      {{1, {}}, {1.1, {{-rotation.w, -rotation.axis}, {4, 0, 0}}}, {2, {{}, {9, 0, 0}}}}};
  const Pose interpolated = pose_at(poses, 1.025).value();
  EXPECT_NEAR(interpolated.translation.x, 1, 1e-12);
  EXPECT_NEAR(interpolated.rotation.vector().z, 0.1, 1e-12);
  EXPECT_EQ(pose_at(poses, 0.99).value().translation.x, 0);
  EXPECT_EQ(pose_at(poses, 1.11).value().translation.x, 4);
  EXPECT_EQ(pose_at(poses, 2).value().translation.x, 9);
  EXPECT_EQ(pose_at(poses, 2.01).value().translation.x, 9);
  for (const double time : {0.9, 1.5, 2.1}) EXPECT_FALSE(pose_at(poses, time)) << time;
  EXPECT_FALSE(pose_at({}, 1));
}

TEST(PoseMatrices, ErrorsNameTheLocationAndCause) {
  const TemporaryDirectory directory;
  const auto defer_read = [&](std::string_view text) {
    write_file(directory / "pose", text);
    return [&] { read_pose_matrix(get_host_threads(), directory / "pose"); };
  };
  EXPECT_THAT(defer_read(""), throws_input_error("pose", "0 matrices"));
  EXPECT_THAT(defer_read("1 0 0 0\n0 1 0 0\n"), throws_input_error("truncated"));
  EXPECT_THAT(defer_read("1 0 0 0 0 1 0 0 0 0 1 0 5 6 7 1"), throws_input_error("pose:1", "transpose"));
  EXPECT_THAT(defer_read("2 0 0 0 0 2 0 0 0 0 2 0 0 0 0 1"), throws_input_error("not a rotation"));
}

}  // namespace
}  // namespace rayknit
