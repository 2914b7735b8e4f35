#include <nlohmann/json.hpp>
#include <ranges>

#include "rayknit/io/colmap_map.h"
#include "rayknit/io/photo.h"
#include "rayknit/io/trajectory.h"
#include "rayknit/pipeline/input/posed_images.h"
#include "rayknit/pipeline/reconstruct.h"
#include "support/command.h"
#include "support/devices.h"
#include "support/synthetic_video.h"

namespace rayknit {
namespace {

using testing::HasSubstr;

class VideoCommands : public testing::Test {
 protected:
  void write_frames(int frame_count, const std::function<Pose(int)>& get_pose = get_video_pose) const {
    for (int i = 0; i < frame_count; ++i)
      write_photo(directory / fmt::format("in/{}.jpg", i), convert_to_photo(render_video_frame(get_pose(i))));
  }
  [[nodiscard]] CommandResult run_command(std::string_view arguments) const {
    return run_rayknit(directory, arguments);
  }
  [[nodiscard]] std::vector<TimedPose> read_poses(const Path& name = "trajectory.txt") const {
    return read_trajectory(get_host_threads(), directory / "out" / name);
  }

  TemporaryDirectory directory;
};

TEST_F(VideoCommands, ReconstructGivesPosesAModelAndAMesh) {
  write_frames(40);
  const CommandResult result = run_command("reconstruct in -o out --json");
  ASSERT_EQ(result.status, 0) << result.err;
  EXPECT_THAT(result.err, HasSubstr("the scale is arbitrary"));
  const auto stages = nlohmann::json::parse(result.out)["stages"];
  EXPECT_NEAR(stages["track"]["focal_length_px"].get<double>(), 210, 3);
  EXPECT_LT(stages["adjust"]["rms_px"], 0.5);
  EXPECT_GT(stages["mesh"]["triangles"], 10'000);
  EXPECT_EQ(stages["texture"]["file_bytes"], file_size(directory / "out/textured.glb"));
  const std::vector<TimedPose> actual_poses = read_poses();
  ASSERT_EQ(actual_poses.size(), 40);
  EXPECT_LT(compute_trajectory_error_m(actual_poses), 0.003);
  EXPECT_FALSE(exists(directory / "out/.rayknit-work") || exists(directory / "out/frames"));
  // The workspace is a project too, in the trajectory's frame.
  for (const PosedImage& image : pipeline::open_posed_images(get_host_threads(), directory / "out").model.images) {
    EXPECT_LT(
        norm(image.camera_from_world.centre() - actual_poses.at(std::stoi(image.name)).world_from_camera.translation),
        0.005);
  }
}

TEST_F(VideoCommands, AMaskExcludesAnOverlayFromTrackingAndStereo) {
  // The overlay covers the left 60% and does not move, so without the mask the camera appears to stand still.
  constexpr int overlay_width = 150;
  const GreyImage overlay = render_video_frame({Rotation::from_vector({0, 3, 0})});
  GreyImage mask(overlay.width, overlay.height);
  for (int i = 0; i < 20; ++i) {
    GreyImage frame = render_video_frame(get_video_pose(i));
    for (int y = 0; y < frame.height; ++y) {
      std::copy_n(&overlay.at(0, y), overlay_width, &frame.at(0, y));
      std::fill_n(&mask.at(overlay_width, y), mask.width - overlay_width, 255);
    }
    write_photo(directory / fmt::format("in/{}.png", i), convert_to_photo(frame));
  }
  write_file(directory / "in/calib.txt", "210 210 125 93");
  write_photo(directory / "overlay/mask.png", convert_to_photo(mask));
  EXPECT_THAT(run_command("track in -o unmasked").err, HasSubstr("no parallax"));

  const CommandResult result = run_command("stereo in -o out --masks overlay --fixed-focal-length");
  ASSERT_EQ(result.status, 0) << result.err;
  ASSERT_EQ(read_poses().size(), 20);
  // This is twice the tolerance for a whole image.
  EXPECT_LT(compute_trajectory_error_m(read_poses()), 0.006);
  const Model model = pipeline::open_posed_images(get_host_threads(), directory / "out").model;
  const Image<float> depth =
      read_colmap_map(directory / "out/stereo/depth_maps" / (model.images.at(1).name + ".geometric.bin"), 1);
  std::array<int, 2> depth_counts{};
  for (int y = 0; y < depth.height; ++y) {
    for (int x = 0; x < depth.width; ++x) depth_counts.at(x < overlay_width ? 0 : 1) += depth.at(x, y) > 0 ? 1 : 0;
  }
  EXPECT_EQ(depth_counts[0], 0);
  EXPECT_GT(depth_counts[1], (depth.width - overlay_width) * depth.height / 3);

  ASSERT_EQ(run_command("track in -o tracked --masks overlay --fixed-focal-length").status, 0);
  EXPECT_EQ(read_file(directory / "tracked/trajectory.txt"), read_file(directory / "out/trajectory.txt"));
}

TEST_F(VideoCommands, StereoGetsTheRefinedCameraAndMasksAnOverlay) {
  const Camera camera{CameraModel::simple_radial, 251, 187, {210, 125.5, 93.5, -0.1}};
  const GreyImage overlay = render_video_frame({Rotation::from_vector({0, 3, 0})});
  for (int i = 0; i < 20; ++i) {
    GreyImage frame = render_video_frame(get_video_pose(2 * i), camera);
    for (int y = 150; y < 180; ++y) std::copy_n(&overlay.at(60, y), 130, &frame.at(60, y));
    write_photo(directory / fmt::format("in/{}.png", i), convert_to_photo(frame));
  }
  write_file(directory / "in/calib.txt", "210 210 125 93");
  const CommandResult result = run_command("stereo in -o out --json");
  ASSERT_EQ(result.status, 0) << result.err;
  const auto stages = nlohmann::json::parse(result.out)["stages"];
  EXPECT_NEAR(stages["track"]["camera"]["parameters"][4].get<double>(), -0.1, 0.02);
  EXPECT_LT(stages["adjust"]["rms_px"], 0.3);
  const Model model = pipeline::open_posed_images(get_host_threads(), directory / "out").model;
  // Undistortion widens an image with barrel distortion.
  EXPECT_GT(model.cameras.begin()->second.width, 255);
  const Image<float> depth =
      read_colmap_map(directory / "out/stereo/depth_maps" / (model.images.at(1).name + ".geometric.bin"), 1);
  const auto count_depths = [&](int row) {
    return std::count_if(&depth.at(80, row), &depth.at(180, row), [](float value) { return value > 0; });
  };
  EXPECT_EQ(count_depths(168), 0);
  EXPECT_GT(count_depths(90), 50);
}

TEST_F(VideoCommands, TheDenseMethodWritesMapsThatALaterRunRemoves) {
  write_frames(25);
  ASSERT_EQ(run_command("track in -o out --method dense --fps 10").status, 0);
  EXPECT_EQ(read_poses().back().time, 2.4);
  EXPECT_EQ(read_colmap_map(directory / "out/keyframes/000000.depth.bin", 1).width, 251 / 8);
  EXPECT_THAT(read_file(directory / "out/keyframes.ply"), HasSubstr("element vertex"));
  write_file(directory / "out/keyframes/user.txt", "user data");
  ASSERT_EQ(run_command("track in -o out").status, 0);
  EXPECT_THAT(
      std::views::keys(read_directory_files(directory / "out")) | std::ranges::to<std::vector>(),
      testing::ElementsAre(".rayknit-manifest", "keyframes/user.txt", "report.html", "report.json", "trajectory.txt"));
  write_file(directory / "foreign/keyframes.ply", "user data");
  EXPECT_THAT(run_command("track in -o foreign").err, HasSubstr("would be replaced"));
}

TEST_F(VideoCommands, ASceneCutIsReportedAndEachSegmentHasAFile) {
  write_frames(35, [](int i) {
    return i < 15 ? get_video_pose(i) : Pose{Rotation::from_vector({0, 3, 0})} * get_video_pose(i - 15);
  });
  EXPECT_THAT(run_command("track in -o out").err,
              testing::AllOf(HasSubstr("2 segments"), HasSubstr("frames 15 to 34")));
  EXPECT_EQ(read_poses().size(), 20);
  EXPECT_EQ(read_poses("segments/0.trajectory.txt").size(), 15);
}

TEST_F(VideoCommands, APanGivesRotationsAndNoScene) {
  write_frames(12, [](int i) { return Pose{Rotation::from_vector({0, 0.03 * i, 0})}; });
  for (const auto& [command, status] : {std::pair("track in -o out", 0), {"reconstruct in -o scene", 1}}) {
    const CommandResult result = run_command(command);
    EXPECT_EQ(result.status, status);
    EXPECT_THAT(result.err, HasSubstr("no parallax"));
  }
  EXPECT_EQ(read_poses().size(), 12);
  EXPECT_EQ(read_file(directory / "out/trajectory.txt"), read_file(directory / "scene/trajectory.txt"));
  EXPECT_FALSE(exists(directory / "scene/mesh.ply"));
}

TEST_F(VideoCommands, FramesThatAreTooFarApartToTrackGoThroughStructureFromMotion) {
  // The frames of an orbit are shuffled, so that none overlaps the next two.
  write_frames(12, [](int i) {
    const int orbit_index = i % 3 * 4 + i / 3;
    const Rotation rotation = Rotation::from_vector({0, 0.26 * orbit_index, 0});
    return Pose{rotation * Rotation::from_vector({-0.3, 0, 0}), rotation * Vec3d{0, 0, 0.5}};
  });
  EXPECT_THAT(run_command("track in -o out").err, HasSubstr("structure from motion"));
  std::vector<std::string> inputs = {"in --fps 1"};
  if (run_shell(directory, "ffmpeg -nostdin -v error -i in/%d.jpg -c:v copy clip.mkv").status == 0)
    inputs.emplace_back("clip.mkv");
  for (const std::string& input : inputs) {
    const CommandResult result = run_command(fmt::format("stereo {} -o out --quality fast --json", input));
    ASSERT_EQ(result.status, 0) << result.err;
    EXPECT_THAT(result.err, HasSubstr("too far apart to track"));
    EXPECT_EQ(nlohmann::json::parse(result.out)["stages"]["map"]["registered_image_count"], 12);
    EXPECT_FALSE(exists(directory / "out/trajectory.txt") || exists(directory / "out/frames"));
  }
}

TEST_F(VideoCommands, TheTrajectorySoFarSurvivesAnInterruptAndABadFrame) {
  write_frames(30);
  const Context interrupted({.device = "cpu", .progress = [](std::string_view, double fraction) {
                               if (fraction >= 0.5) throw std::logic_error("stop");
                             }});
  EXPECT_THROW(track(interrupted, directory / "in", directory / "out"), std::logic_error);
  EXPECT_EQ(read_poses().size(), 16);
  EXPECT_EQ(nlohmann::json::parse(read_file(directory / "out/report.json"))["stages"]["track"]["is_complete"], false);
  write_file(directory / "in/20.jpg", "damaged");
  EXPECT_THAT(run_command("track in -o out").err, HasSubstr("20.jpg"));
  EXPECT_EQ(read_poses().size(), 20);
}

TEST_F(VideoCommands, AFailedRunKeepsThePreviousResultsAndAnInterruptedOneIsNotTrackedAgain) {
  write_frames(25);
  const auto reconstruct_until = [&](std::string_view last_stage, std::uint32_t seed, bool& has_tracked) {
    const Context context({.device = "cpu", .progress = [&](std::string_view stage, double) {
                             has_tracked = has_tracked || stage == "track";
                             if (stage == last_stage) throw std::logic_error("stop");
                           }});
    reconstruct(context, directory / "in", directory / "out", {.quality = Quality::fast, .seed = seed});
  };
  const auto read_results = [&] {
    auto files = read_directory_files(directory / "out");
    std::erase_if(files, [](const auto& file) { return file.first.starts_with(".rayknit-work"); });
    return files;
  };
  bool has_tracked = false;
  reconstruct_until("", 0, has_tracked);
  const auto previous_results = read_results();
  for (const char* stage : {"track", "stereo"}) {
    EXPECT_THROW(reconstruct_until(stage, 1, has_tracked), std::logic_error);
    EXPECT_TRUE(read_results() == previous_results) << stage;
  }
  has_tracked = false;
  reconstruct_until("", 1, has_tracked);
  EXPECT_FALSE(has_tracked);
  const auto results = read_results();
  EXPECT_TRUE(results.at("trajectory.txt") == previous_results.at("trajectory.txt"));
  EXPECT_TRUE(results.at("sparse/images.bin") == previous_results.at("sparse/images.bin"));
  EXPECT_FALSE(results.at("mesh.ply") == previous_results.at("mesh.ply"));
}

TEST_F(VideoCommands, AMissingFfmpegIsNamed) {
  write_file(directory / "clip.mp4", "a video");
  const std::string path = std::getenv("PATH");
  setenv("PATH", directory.path().c_str(), 1);
  const CommandResult result = run_command("track clip.mp4 -o out");
  setenv("PATH", path.c_str(), 1);
  EXPECT_THAT(result.err, HasSubstr("install ffmpeg"));
  EXPECT_FALSE(exists(directory / "out"));
}

using RealVideos = DeviceTest;

TEST_P(RealVideos, StayNearTheTruthWithAndWithoutTheirCalibration) {
  SKIP_WITHOUT_TEST_DATA();
  if (!has_ffmpeg()) GTEST_SKIP() << "needs ffmpeg";
  for (const auto& [name, tolerance_m] : {std::pair("tsukuba", 0.004), {"kitti00", 0.3}}) {
    const Path data = get_test_data_path("video") / name;
    const auto truth = read_trajectory(get_host_threads(), data / "groundtruth.txt");
    for (const Path& calibration : {data / "calib.txt", Path()}) {
      const TemporaryDirectory directory;
      track(get_context(), data / "video.mp4", directory.path(), {{calibration}});
      std::vector<TimedPose> poses = read_trajectory(get_host_threads(), directory / "trajectory.txt");
      ASSERT_EQ(poses.size(), truth.size());
      EXPECT_NEAR(poses.back().time, truth.back().time, 1e-5);
      for (std::size_t i = 0; i < poses.size(); ++i) poses[i].time = static_cast<double>(i) / 30;
      EXPECT_LT(compute_trajectory_error_m(poses, [&](int i) { return truth.at(i).world_from_camera; }),
                (calibration.empty() ? 2 : 1) * tolerance_m);
    }
  }
}

RUN_ON(RealVideos, get_backend_devices());

}  // namespace
}  // namespace rayknit
