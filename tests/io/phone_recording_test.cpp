#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "rayknit/io/dataset/video_sequence.h"
#include "rayknit/io/depth_image.h"
#include "rayknit/io/file/lzfse.h"
#include "rayknit/io/photo.h"
#include "rayknit/io/recording.h"
#include "rayknit/io/trajectory.h"
#include "rayknit/pipeline/reconstruct.h"
#include "support/command.h"
#include "support/devices.h"
#include "support/phone_files.h"
#include "support/rooms.h"

namespace rayknit {
namespace {

/// Writes a sweep through a room in each application's format. The focal length varies by 4%, as with autofocus. The
/// top rows have a wrong depth, and the lowest confidence.
class PhoneRecordings : public testing::Test {
 protected:
  static constexpr int frame_count = 5, depth_width = 96, depth_height = 72, color_scale = 4, unreliable_row_count = 6;

  static Pinhole get_color_camera(int i) {
    return {color_scale * depth_width, color_scale * depth_height, 300. + 3 * i, 300. + 3 * i, 190. + i, 146};
  }
  static Pose get_pose(int i) { return {Rotation::from_vector({0.03 * i, 0.1 * i, 0.05}), {0.1 * i, 0.05, -0.2}}; }
  /// The same camera, looking along -z with +y up.
  static Pose get_arkit_pose(int i) { return get_pose(i) * Pose{{0, {1, 0, 0}}, {0, 0, 0}}; }

  [[nodiscard]] Photo render_color(int i) const {
    return render_rgbd_frame(get_pose(i), room, Camera::from(get_color_camera(i))).colour;
  }
  [[nodiscard]] Image<std::uint16_t> render_depth(int i, bool has_unreliable_rows = true) const {
    const Camera camera = Camera::from(get_color_camera(i).resized(depth_width, depth_height));
    auto depth = std::get<Image<std::uint16_t>>(render_rgbd_frame(get_pose(i), room, camera).depth);
    if (has_unreliable_rows) std::fill_n(depth.values.data(), unreliable_row_count * depth_width, 500);
    return depth;
  }
  static Image<float> convert_to_meters(const Image<std::uint16_t>& depth) {
    Image<float> meters(depth.width, depth.height);
    std::ranges::transform(depth.values, meters.values.begin(),
                           [](int value) { return 1e-3f * static_cast<float>(value); });
    return meters;
  }
  template <class T>
  static Image<T> make_confidence(T low, T medium) {
    Image<T> confidence(depth_width, depth_height);
    std::ranges::fill(confidence.values, medium);
    std::fill_n(confidence.values.data(), unreliable_row_count * depth_width, low);
    return confidence;
  }

  void write_record3d(bool is_native) const {
    nlohmann::json metadata = {{"w", color_scale * depth_width},
                               {"h", color_scale * depth_height},
                               {"fps", 60},
                               {"K", {312, 0, 0, 0, 312, 0, 194, 146, 1}}};
    for (int i = 0; i < frame_count; ++i) {
      const auto [q, t] = get_arkit_pose(i);
      const Pinhole camera = get_color_camera(i);
      metadata["poses"].push_back({q.axis.x, q.axis.y, q.axis.z, q.w, t.x, t.y, t.z});
      metadata["perFrameIntrinsicCoeffs"].push_back({camera.fx, camera.fy, camera.cx, camera.cy});
      write_photo(directory / fmt::format("{}/{}.jpg", is_native ? "rgbd" : "rgb", i), render_color(i));
      const Image<float> depth = convert_to_meters(render_depth(i, is_native));
      if (is_native) {
        write_file(directory / fmt::format("rgbd/{}.depth", i), encode_stored_lzfse(depth));
        write_file(directory / fmt::format("rgbd/{}.conf", i),
                   encode_stored_lzfse(make_confidence<std::uint8_t>(0, 1)));
      } else {
        write_file(directory / fmt::format("depth/{}.exr", i), encode_uncompressed_exr(depth));
      }
    }
    write_file(directory / (is_native ? "metadata" : "metadata.json"), metadata.dump());
  }

  /// The poses in cameras/ have drifted by 10 cm.
  void write_polycam() const {
    for (int i = 0; i < frame_count; ++i) {
      // The times differ in their number of digits.
      const auto get_path = [&](std::string_view subdirectory, std::string_view extension) {
        return directory / fmt::format("keyframes/{}/{}.{}", subdirectory, 500'000 * (i + 1), extension);
      };
      write_photo(get_path("images", "jpg"), render_color(i));
      write_depth_image(get_path("depth", "png"), render_depth(i));
      write_photo(get_path("confidence", "png"), make_confidence(rgba(0, 0, 0), rgba(127, 127, 127)));
      const auto [width, height, fx, fy, cx, cy] = get_color_camera(i);
      nlohmann::json camera = {{"width", width}, {"height", height}, {"fx", fx}, {"fy", fy}, {"cx", cx}, {"cy", cy}};
      const Mat3d rotation = get_arkit_pose(i).rotation.matrix();
      for (int k = 0; const Vec3d column : {rotation.x, rotation.y, rotation.z, get_pose(i).translation}) {
        for (int row = 0; const double value : {column.x, column.y, column.z})
          camera[fmt::format("t_{}{}", row++, k)] = value;
        ++k;
      }
      write_file(get_path("corrected_cameras", "json"), camera.dump());
      camera["t_03"] = get_pose(i).translation.x + 0.1;
      write_file(get_path("cameras", "json"), camera.dump());
    }
  }

  /// As in the application's files, the first video frame has a negative time, so the edit list hides it.
  void write_stray_scanner() const {
    std::string odometry =
        "timestamp, frame, x, y, z, qx, qy, qz, qw, fx, fy, cx, cy, distortion_center_x, distortion_center_y\n";
    for (int i = 0; i < frame_count; ++i) {
      const auto [q, t] = get_pose(i);
      const Pinhole camera = get_color_camera(i);
      odometry += fmt::format("{}, {:06}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, , \n", 100 + i / 60., i, t.x, t.y,
                              t.z, q.axis.x, q.axis.y, q.axis.z, q.w, camera.fx, camera.fy, camera.cx, camera.cy);
      write_photo(root / fmt::format("color/{}.ppm", i), render_color(i));
      write_depth_image(directory / fmt::format("depth/{:06}.png", i), render_depth(i));
      write_photo(directory / fmt::format("confidence/{:06}.png", i), make_confidence(rgba(0, 0, 0), rgba(1, 1, 1)));
    }
    write_file(directory / "odometry.csv", odometry);
    write_file(directory / "camera_matrix.csv", "312.0, 0.0, 194.0\n0.0, 312.0, 146.0\n0.0, 0.0, 1.0");
    ASSERT_EQ(run_shell(root,
                        "ffmpeg -nostdin -v error -r 60 -i color/%d.ppm -c:v mpeg4 -q:v 1 -fps_mode passthrough "
                        "-output_ts_offset -0.016667 -avoid_negative_ts disabled scan/rgb.mp4")
                  .status,
              0);
  }

  /// Compares each frame with a rendering through the sensor's cameras, at the true pose.
  void expect_true_frames(const Recording& recording, bool has_confidence = true) const {
    ASSERT_EQ(recording.frames.size(), frame_count);
    const RgbdSensor& sensor = recording.sensor;
    EXPECT_EQ(sensor.depth_camera, get_color_camera(frame_count / 2).resized(depth_width, depth_height));
    EXPECT_EQ(sensor.colour_camera.width, 2 * depth_width);
    // In descending order, which a video does not have.
    for (int i = frame_count - 1; i >= 0; --i) {
      SCOPED_TRACE(i);
      const Pose error = get_pose(i).inverse() * recording.frames[i].world_from_camera.value();
      EXPECT_LT(norm(error.translation) + norm(error.rotation.vector()), 1e-9);
      const RgbdFrame frame = read_frame(recording, i);
      const auto get_depth_m = [&](int x, int y) {
        return std::visit([&](const auto& depth) { return depth.at(x, y) / sensor.units_per_metre; }, frame.depth);
      };
      EXPECT_EQ(get_depth_m(depth_width / 2, 3) == 0, has_confidence);
      int wrong_count = 0;
      for (int y = unreliable_row_count + 2; y < depth_height - 2; ++y) {
        for (int x = 2; x < depth_width - 2; ++x) {
          const Vec3d point = get_pose(i) * (get_depth_m(x, y) * sensor.depth_camera.ray({x + 0.5, y + 0.5}));
          // Depths are rounded to 1 mm twice. Without resampling, a third of the points exceed this.
          wrong_count += abs(room.compute_distance(point)) > 0.002;
        }
      }
      // Corners and the sphere's silhouette are not interpolated exactly.
      EXPECT_LT(wrong_count, depth_width * depth_height / 25);
      expect_true_color(frame.colour, sensor.colour_camera, i);
    }
    const std::vector<std::size_t> frame_indices = {0, 3, 4};
    const Recording full_size = select_full_size_color(recording, frame_indices);
    EXPECT_EQ(full_size.sensor.colour_camera, get_color_camera(frame_count / 2));
    for (const int i : {4, 0}) expect_true_color(read_frame(full_size, i).colour, full_size.sensor.colour_camera, i);
  }

  void expect_true_color(const Photo& photo, const Pinhole& camera, int i) const {
    const Photo expected = render_rgbd_frame(get_pose(i), room, Camera::from(camera)).colour;
    ASSERT_EQ(photo.pixels(), expected.pixels());
    double error_sum = 0;
    for (std::size_t k = 0; k < photo.pixels(); ++k)
      error_sum += std::abs(static_cast<int>(photo.values[k] & 255) - static_cast<int>(expected.values[k] & 255));
    // Two lossy encodings cost about 2 levels. A neighboring frame differs by 40, and its intrinsics by 10.
    EXPECT_LT(error_sum / static_cast<double>(photo.pixels()), 3.5);
  }

  static Recording open(const Path& path) { return open_recording(get_host_threads(), path); }

  Room room;
  TemporaryDirectory root;
  Path directory = root / "scan";
};

TEST_F(PhoneRecordings, Record3dArchiveHasTheTruePosesDepthsAndColors) {
  write_record3d(true);
  for (const char* options : {"compression=store", "compression=deflate,zip64"}) {
    write_zip_of_directory(directory, root / "scan.r3d", "", options);
    const Recording recording = open(root / "scan.r3d");
    EXPECT_EQ(recording.layout, "Record3D");
    EXPECT_DOUBLE_EQ(recording.frames[3].time, 0.05);
    expect_true_frames(recording);
  }
  EXPECT_EQ(read_frame(open(directory), 1).depth, read_frame(open(root / "scan.r3d"), 1).depth);
}

TEST_F(PhoneRecordings, Record3dExrExportHasTheTruePosesDepthsAndColors) {
  write_record3d(false);
  expect_true_frames(open(directory), false);
  const io::VideoSequence video = io::open_video_sequence(get_host_threads(), directory, {.no_depth = true});
  EXPECT_EQ(video.frames.size(), frame_count);
  EXPECT_EQ(video.camera.camera.paraxial(), get_color_camera(frame_count / 2));
  write_file(directory / "depth/0.exr", read_file(directory / "depth/0.exr").substr(0, 5000));
  EXPECT_THAT([&] { open(directory); }, throws_input_error("depth/0.exr", "truncated"));
}

TEST_F(PhoneRecordings, PolycamIsMeshedAtItsCorrectedPoses) {
  write_polycam();
  write_zip_of_directory(directory, root / "scan.zip", "Capture 1/", "compression=deflate");
  expect_true_frames(open(directory));
  const Report report = reconstruct(Context(), root / "scan.zip", root / "out",
                                    {.surface = {.tracker = {.voxel_size = 0.05}}, .texture_size = 256});
  EXPECT_EQ(report.mesh.value().frames, frame_count);
  EXPECT_TRUE(report.recording.value().is_y_up);
  EXPECT_GT(report.texture.value().triangle_count, 100);
  const std::vector<TimedPose> poses = read_trajectory(get_host_threads(), root / "out/trajectory.txt");
  ASSERT_EQ(poses.size(), frame_count);
  EXPECT_EQ(poses.back().time, 2.5);
  EXPECT_LT(norm(poses.back().world_from_camera.translation - get_pose(frame_count - 1).translation), 1e-6);

  remove_all(directory / "keyframes/corrected_cameras");
  EXPECT_THAT(open(directory).notes, testing::ElementsAre(testing::HasSubstr("no corrected_cameras/")));
  replace_in_file(directory / "keyframes/cameras/1000000.json", "\"t_11\"", "\"t\"");
  EXPECT_THAT([&] { open(directory); }, throws_input_error("cameras/1000000.json", "t_11"));
}

TEST_F(PhoneRecordings, PhonePosesReplaceTrackedOnesThatContradictGravity) {
  write_record3d(true);
  // The images stand still while the phone measures a pitch of 7 degrees.
  for (int i = 1; i < frame_count; ++i) {
    for (const char* extension : {"depth", "jpg"})
      write_file(directory / fmt::format("rgbd/{}.{}", i, extension), read_file(directory / "rgbd/0." += extension));
  }
  const Report report = track(Context(), directory, root / "out");
  EXPECT_THAT(report.warnings, testing::ElementsAre(testing::HasSubstr("from the measured gravity")));
  const std::vector<TimedPose> poses = read_trajectory(get_host_threads(), root / "out/trajectory.txt");
  ASSERT_EQ(poses.size(), frame_count);
  EXPECT_LT(norm(poses.back().world_from_camera.translation - get_pose(frame_count - 1).translation), 1e-6);
}

TEST_F(PhoneRecordings, StrayScannerPairsEveryVideoFrameWithItsDepth) {
  if (!has_ffmpeg()) GTEST_SKIP() << "needs ffmpeg";
  write_stray_scanner();
  write_zip_of_directory(directory, root / "scan.zip", "71de12f9/", "compression=deflate");
  const Recording recording = open(root / "scan.zip");
  EXPECT_THAT(recording.notes, testing::IsEmpty());
  expect_true_frames(recording);

  replace_in_file(directory / "odometry.csv", "000002", "000001");
  write_zip_of_directory(directory, root / "scan.zip", "", "compression=store");
  EXPECT_THAT([&] { open(root / "scan.zip"); }, throws_input_error("scan.zip/odometry.csv:4", "must increase"));

  // Older versions have no intrinsics for each frame, and some modes have no poses.
  write_file(directory / "odometry.csv",
             "timestamp, frame, x, y, z, qw, qx, qy, qz\n"
             "7.5, 000000, nan, nan, nan, nan, nan, nan, nan\n7.6, 000001, 1, 2, 3, 1, 0, 0, 0\n");
  const Recording old_recording = open(directory);
  EXPECT_EQ(old_recording.sensor.depth_camera, get_color_camera(4).resized(depth_width, depth_height));
  EXPECT_FALSE(old_recording.frames[0].world_from_camera);
  EXPECT_EQ(old_recording.frames[1].world_from_camera.value().rotation.w, 1);
  const io::VideoSequence video = io::open_video_sequence(get_host_threads(), directory, {.no_depth = true});
  EXPECT_EQ(video.path, directory / "rgb.mp4");
  EXPECT_EQ(video.camera.camera.paraxial(), get_color_camera(4));
}

TEST_F(PhoneRecordings, CorruptArchivesAreInputErrors) {
  write_record3d(true);
  const Path path = root / "scan.r3d";
  write_zip_of_directory(directory, path, "", "compression=store");
  const std::string bytes = read_file(path);
  write_file(path, bytes.substr(0, bytes.size() / 2));
  EXPECT_THAT([&] { open(path); }, throws_input_error("scan.r3d", "truncated"));
  write_file(path, replace_all(bytes, "\"fps\":60", "\"fps\":30"));
  EXPECT_THAT([&] { open(path); }, throws_input_error("scan.r3d/metadata", "corrupt"));
  write_zip_of_directory(directory / "rgbd", path, "", "compression=store");
  EXPECT_THAT([&] { open(path); }, throws_input_error("no recording", "extract"));
  write_file(directory / "rgbd/0.depth", encode_stored_lzfse(Image<float>(50, 50)));
  EXPECT_THAT([&] { open(directory); }, throws_input_error("0.depth", "10000 bytes"));
  copy_file(directory / "rgbd/1.depth", directory / "rgbd/5.depth");
  EXPECT_THAT([&] { open(directory); }, throws_input_error("has 5 entries", "frame 5"));
}

TEST_F(PhoneRecordings, RosBagsAreNamedWithHowToExtractThem) {
  write_file(root / "one/a.bag", "#ROSBAG V2.0\n");
  write_file(root / "a.mcap", "\x89MCAP0\r\n");
  write_file(root / "two/metadata.yaml", "rosbag2_bagfile_information:\n  version: 5\n");
  write_file(root / "two/two_0.db3", "SQLite format 3");
  for (const auto& [name, kind] : {std::pair("one/a.bag", "ROS 1 bag"),
                                   {"one", "ROS 1 bag"},
                                   {"a.mcap", "MCAP"},
                                   {"two", "ROS 2 bag"},
                                   {"two/two_0.db3", "ROS 2 bag"}}) {
    EXPECT_THAT([&] { reconstruct(Context(), root / name, root / "out"); },
                throws_input_error(kind, "not supported", "depth/SECONDS.png"));
  }
}

TEST(Lzfse, DecodesBothCompressedBlockTypesAndRejectsTheirCorruption) {
  for (const auto& [size, hex] : lzfse_samples) {
    const std::string expected = make_lzfse_sample_bytes(size);
    const std::string stream = decode_hex_bytes(hex);
    EXPECT_EQ(io::decompress_lzfse(stream, size), expected);
    EXPECT_THAT([&] { io::decompress_lzfse(stream, size - 1); }, throws_input_error("more than"));
    for (std::size_t i = 0; i < stream.size(); ++i) {
      EXPECT_THROW(io::decompress_lzfse(stream.substr(0, i), size), InputError);
      std::string corrupt_stream = stream;
      corrupt_stream[i] ^= 0x55;
      try {
        // The format has no checksum, so a changed literal goes unnoticed.
        EXPECT_EQ(io::decompress_lzfse(corrupt_stream, size).size(), size);
      } catch (const InputError& error) {
        EXPECT_THAT(error.what(), testing::HasSubstr("LZFSE"));
      }
    }
  }
}

}  // namespace
}  // namespace rayknit
