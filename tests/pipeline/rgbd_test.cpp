#include <nlohmann/json.hpp>
#include <sstream>

#include "rayknit/io/depth_image.h"
#include "rayknit/io/photo.h"
#include "rayknit/io/ply_reader.h"
#include "rayknit/io/recording.h"
#include "rayknit/io/trajectory.h"
#include "rayknit/pipeline/reconstruct.h"
#include "support/command.h"
#include "support/devices.h"
#include "support/rooms.h"

namespace rayknit {
namespace {

using testing::HasSubstr;

/// Six frames in the layout of 7-Scenes, of which the fifth has no depth.
class RgbdCommands : public testing::Test {
 protected:
  RgbdCommands() {
    std::vector<TimedPose> poses;
    for (int i = 0; i < 6; ++i) {
      poses.push_back({i / 30., get_true_pose(i)});
      const RgbdFrame frame = render_rgbd_frame(get_true_pose(i), Room{});
      write_depth_image(directory / fmt::format("in/frame-{:06}.depth.png", i),
                        i == 4 ? Image<std::uint16_t>(163, 121) : std::get<0>(frame.depth));
      write_photo(directory / fmt::format("in/frame-{:06}.color.png", i), frame.colour);
    }
    write_file(directory / "in/calibration.txt", "150 150 79.5 60.5\n");
    write_trajectory(directory / "in/groundtruth.txt", poses);
  }

  static Pose get_true_pose(int i) {
    return {Rotation::from_vector({-0.2, 0.5 + 0.02 * i, 0}), {0.1 + 0.02 * i, 0, -0.2}};
  }
  [[nodiscard]] CommandResult run_command(std::string_view arguments) const {
    return run_rayknit(directory, arguments);
  }

  TemporaryDirectory directory;
};

TEST_F(RgbdCommands, ReconstructGivesTimedPosesFromTheFirstGivenOneAndAMesh) {
  const CommandResult result = run_command("reconstruct in -o out --json");
  ASSERT_EQ(result.status, 0) << result.err;
  EXPECT_THAT(result.err, testing::AllOf(HasSubstr("median depth"), HasSubstr("1 frames were lost")));
  const auto stages = nlohmann::json::parse(result.out)["stages"];
  EXPECT_EQ(stages["track"]["lost_frames"], nlohmann::json({4}));
  EXPECT_EQ(stages["track"]["confidences"][4], 0);
  EXPECT_GT(stages["track"]["confidences"][5], 0.9);
  EXPECT_THAT(read_file(directory / "out/mesh.ply"), HasSubstr("element face " + stages["mesh"]["triangles"].dump()));
  const std::vector<TimedPose> poses = read_trajectory(get_host_threads(), directory / "out/trajectory.txt");
  ASSERT_EQ(poses.size(), 5);
  EXPECT_EQ(poses.back().time, 5 / 30.);
  EXPECT_LT(norm(poses.back().world_from_camera.translation - get_true_pose(5).translation), 0.005);
}

TEST_F(RgbdCommands, OutputsAreInTheRecordingsCoordinateFrameIfItsPosesStartLate) {
  // Frame 4 is lost, so in the second case frame 5 defines the coordinate frame.
  for (const int first_posed_index : {2, 4}) {
    std::vector<TimedPose> recorded_poses;
    for (int i = first_posed_index; i < 6; ++i) recorded_poses.push_back({i / 30., get_true_pose(i)});
    write_trajectory(directory / "in/groundtruth.txt", recorded_poses);
    const CommandResult result = run_command("reconstruct in -o out");
    ASSERT_EQ(result.status, 0) << result.err;
    const std::vector<TimedPose> poses = read_trajectory(get_host_threads(), directory / "out/trajectory.txt");
    ASSERT_EQ(poses.size(), 5);
    for (const TimedPose& pose : poses) {
      const Pose error =
          get_true_pose(static_cast<int>(std::lround(30 * pose.time))).inverse() * pose.world_from_camera;
      // The bound is a quarter of a voxel, and of the step between two frames.
      EXPECT_LT(norm(error.translation), 0.005) << pose.time;
      EXPECT_LT(norm(error.rotation.vector()), 0.005) << pose.time;
    }
    const std::vector<PlyVertex> vertices = PlyReader(directory / "out/mesh.ply").vertices(get_host_threads());
    const auto is_on_surface = [](const PlyVertex& vertex) {
      return abs(Room{}.compute_distance(vertex.position)) < 0.01;
    };
    EXPECT_GT(std::ranges::count_if(vertices, is_on_surface), 0.97 * vertices.size());
  }
}

TEST_F(RgbdCommands, TrackAndMeshShareADirectoryAndKeepForeignFiles) {
  EXPECT_EQ(run_command("track in -o out").status, 0);
  EXPECT_FALSE(exists(directory / "out/mesh.ply"));
  EXPECT_EQ(run_command("mesh in -o out --voxel-size 0.03").status, 0);
  EXPECT_EQ(run_command("reconstruct in -o out").status, 0);
  write_file(directory / "foreign/mesh.ply", "user data");
  EXPECT_THAT(run_command("mesh in -o foreign").err, HasSubstr("would be replaced"));
  EXPECT_EQ(read_file(directory / "foreign/mesh.ply"), "user data");
}

TEST_F(RgbdCommands, TextureReopensTheRecordingAtThePosesOfTheMesh) {
  std::filesystem::rename(directory / "in/calibration.txt", directory / "camera.txt");
  ASSERT_EQ(run_command("reconstruct in -o out --calibration camera.txt --voxel-size 0.04").status, 0);
  const std::string expected = read_file(directory / "out/textured.glb");
  remove(directory / "out/textured.glb");
  std::filesystem::rename(directory / "in", directory / "moved");
  EXPECT_THAT(run_command("texture out").err, testing::AllOf(HasSubstr("no longer exists"), HasSubstr("--source")));
  const CommandResult result = run_command("texture out --source moved --json");
  ASSERT_EQ(result.status, 0) << result.err;
  // The lost frame has a pose in the recording, but none in the trajectory.
  EXPECT_LE(nlohmann::json::parse(result.out)["stages"]["texture"]["view_count"], 5);
  EXPECT_NEAR(file_size(directory / "out/textured.glb"), expected.size(), 0.1 * expected.size());
}

TEST_F(RgbdCommands, OptionsOfOtherInputsAreRejectedBeforeAnythingIsWritten) {
  for (const std::string flag :
       {"--masks in", "--window-size 7", "--best-n 2", "--adjust", "--method dense", "--to npy"}) {
    const CommandResult result = run_command("reconstruct in -o out " + flag);
    EXPECT_NE(result.status, 0);
    EXPECT_THAT(result.err, HasSubstr(flag.substr(0, flag.find(' '))));
    EXPECT_FALSE(exists(directory / "out"));
  }
}

TEST_F(RgbdCommands, InfoDescribesItAndListsEveryBadFrame) {
  for (int i = 6; i < 30; ++i)
    copy(directory / "in/frame-000000.depth.png", directory / fmt::format("in/frame-{:06}.depth.png", i));
  write_file(directory / "distorted.txt", "150 150 79.5 60.5 0.1 0 0 0 0.01");
  EXPECT_THAT(
      run_command("info in --calibration distorted.txt").out,
      testing::AllOf(HasSubstr("7-Scenes"), HasSubstr("poses: 6"), HasSubstr("FULL_OPENCV"), HasSubstr("ready")));
  for (const char* name : {"in/frame-000001.depth.png", "in/frame-000002.color.png"}) write_file(directory / name, "");
  const CommandResult result = run_command("info in --json");
  EXPECT_EQ(result.status, 1);
  EXPECT_EQ(nlohmann::json::parse(result.out)["errors"].size(), 2);
}

TEST_F(RgbdCommands, BadInputNamesItsCause) {
  EXPECT_THAT(run_command("mesh in -o out --max-depth-m 0.1").err, HasSubstr("all lay beyond --max-depth-m"));
  EXPECT_THAT(run_command("mesh in -o out --voxel-size 0.001").err, HasSubstr("Pass a --voxel-size near"));
  remove(directory / "in/groundtruth.txt");
  EXPECT_THAT(run_command("mesh in -o out").err, HasSubstr("no frame has a pose"));
  EXPECT_FALSE(exists(directory / "out/mesh.ply"));
}

using RealTracking = DeviceTest;

TEST_P(RealTracking, RedKitchenStaysNearItsReference) {
  SKIP_WITHOUT_TEST_DATA();
  const TemporaryDirectory directory;
  const Report report = reconstruct(get_context(), get_test_data_path("rgbd/redkitchen"), directory.path());
  const auto truth = read_trajectory(get_host_threads(), get_test_data_path("rgbd/redkitchen/groundtruth.txt"));
  const auto poses = read_trajectory(get_host_threads(), directory / "trajectory.txt");
  ASSERT_EQ(poses.size(), truth.size());
  for (std::size_t i = 0; i < poses.size(); ++i) {
    const Vec3d position = poses[i].world_from_camera.translation, expected = truth[i].world_from_camera.translation;
    // Without an alignment, along 1.9 m of path. The reference is KinectFusion's, from uncorrected depths, and removing
    // the sensor's errors rotates the path by some degrees from it.
    EXPECT_LT(norm(position - expected), 0.15) << i;
    // No rotation changes the distance from the common first position.
    const Vec3d start = truth[0].world_from_camera.translation;
    EXPECT_NEAR(norm(position - start), norm(expected - start), 0.04) << i;
  }
  EXPECT_GT(report.mesh.value_or(MeshReport{}).triangles, 200'000);
}

TEST_P(RealTracking, DeskHasEveryPoseAfterAThirdIsCut) {
  SKIP_WITHOUT_TEST_DATA();
  const TemporaryDirectory directory;
  const Path source = get_test_data_path("rgbd/tum_fr1_desk");
  create_directory(directory / "in");
  for (const char* name : {"rgb", "depth", "calibration.txt", "groundtruth.txt"})
    create_symlink(absolute(source / name), directory / "in" / name);
  for (const char* name : {"rgb.txt", "depth.txt"}) {
    std::istringstream lines(read_file(source / name));
    std::string kept_lines, line;
    for (int i = 0; std::getline(lines, line); ++i) kept_lines += i < 96 || i >= 191 ? line + '\n' : "";
    write_file(directory / "in" / name, kept_lines);
  }
  const RecordingOptions options{.units_per_metre = 5000};
  const Report report = track(get_context(), directory / "in", directory / "out", {.recording = options});
  EXPECT_THAT(report.track.value().lost_frames, testing::IsEmpty());
  const Recording recording = open_recording(get_host_threads(), directory / "in", options);
  const auto poses = read_trajectory(get_host_threads(), directory / "out/trajectory.txt");
  ASSERT_EQ(poses.size(), recording.frames.size());
  for (std::size_t i = 0; i < poses.size(); ++i) {
    // Without an alignment, the first pose's rotation error of up to 2 degrees adds 8 cm at the far end of the desk.
    const Vec3d expected = recording.frames[i].world_from_camera.value().translation;
    EXPECT_LT(norm(poses[i].world_from_camera.translation - expected), 0.12) << i;
  }
}

RUN_ON(RealTracking, get_backend_devices());

}  // namespace
}  // namespace rayknit
