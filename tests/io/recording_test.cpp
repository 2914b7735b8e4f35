#include "rayknit/io/recording.h"

#include <fmt/format.h>

#include "rayknit/io/dataset/frame_queue.h"
#include "rayknit/io/dataset/rgbd_layouts.h"
#include "rayknit/io/depth_image.h"
#include "rayknit/io/photo.h"
#include "rayknit/io/timed_files.h"
#include "rayknit/io/trajectory.h"
#include "support/devices.h"
#include "support/files.h"

namespace rayknit {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;

class Recordings : public testing::Test {
 protected:
  void write_depth(const Path& name, std::uint16_t value = 2000) const {
    Image<std::uint16_t> image(width, height);
    std::ranges::fill(image.values, value);
    write_depth_image(directory / name, image);
  }
  void write_color(const Path& name, int scale = 1) const {
    write_photo(directory / name, {scale * width, scale * height});
  }
  void write_text(const Path& name, std::string_view content) const { write_file(directory / name, content); }
  [[nodiscard]] Recording open(const RecordingOptions& options = {}) const {
    return open_recording(get_host_threads(), directory, options);
  }
  [[nodiscard]] auto defer_open(const RecordingOptions& options = {}) const {
    return [this, options] { return open(options); };
  }
  /// Writes a calibration and 8 x 6 depth images without colour. Frame i has a depth of 2000 + i units.
  void write_small_recording(int frame_count) {
    width = 8;
    height = 6;
    write_text("calibration.txt", "10 11 3.5 2.5");
    for (int i = 0; i < frame_count; ++i) write_depth(fmt::format("depth/{}.png", i), 2000 + i);
  }

  TemporaryDirectory root;
  Path directory = root / "salle à manger";
  int width = 640, height = 480;
};

/// Returns a pose at (x, 2, 3), rotated by 90 degrees about z, whose rows have rounding errors in their length.
std::string format_pose_matrix(int x, char row_separator = '\n') {
  return fmt::format("0 -1.0002 0 {0}{1}0.9999 0 0 2{1}0 0 1 3{1}0 0 0 1\n", x, row_separator);
}

void expect_matrix_pose(const RecordedFrame& frame, double x) {
  ASSERT_TRUE(frame.world_from_camera);
  EXPECT_LT(norm(*frame.world_from_camera * Vec3d{1, 0, 0} - Vec3d{x, 3, 3}), 1e-12);
}

std::vector<std::string> get_file_names(const Recording& recording, Path RecordedFrame::* file) {
  std::vector<std::string> result;
  result.reserve(recording.frames.size());
  for (const RecordedFrame& frame : recording.frames) result.push_back((frame.*file).filename().string());
  return result;
}

int get_first_depth_value(const RgbdFrame& frame) { return std::get<Image<std::uint16_t>>(frame.depth).values[0]; }

TEST_F(Recordings, TumPairsByMinTimeDifferenceAndInterpolatesPoses) {
  for (const char* name : {"a", "b", "c"}) write_depth(fmt::format("depth/{}.png", name), 10000);
  for (const char* name : {"x", "y"}) write_color(fmt::format("rgb/{}.png", name));
  write_text("depth.txt", "# file: 'rgbd_dataset_freiburg2_xyz.bag'\n1.03 depth/b.png\n1 depth/a.png\n2 depth/c.png\n");
  write_text("rgb.txt", "1.018 rgb/x.png\n2.03 rgb/y.png\n");
  write_text("groundtruth.txt", "0.99 0 0 0 0 0 0 1\n1.04 5 0 0 0 0 0 1\n");
  const Recording recording = open();
  EXPECT_EQ(recording.layout, "TUM RGB-D");
  EXPECT_EQ(recording.sensor.depth_camera, (Pinhole{640, 480, 520.9, 521, 325.6, 250.2}));
  EXPECT_THAT(recording.sensor.depth_lens.value().parameters,
              ElementsAre(520.9, 521, 325.6, 250.2, 0.2312, -0.7849, -0.0033, -0.0001, 0.9172, 0, 0, 0));
  EXPECT_EQ(recording.median_depth_m, 2);
  EXPECT_THAT(get_file_names(recording, &RecordedFrame::colour), ElementsAre("", "x.png", ""));
  EXPECT_NEAR(recording.frames[1].world_from_camera.value().translation.x, 4, 1e-12);
  EXPECT_THAT(recording.notes,
              ElementsAre(HasSubstr("as published"), "2 of 3 frames have no colour", "1 of 3 frames have no pose"));
}

TEST_F(Recordings, TumWithoutListsNeedsItsNameOrACalibration) {
  write_depth("depth/1305031229.528784.png");
  write_color("rgb/1305031229.528748.png");
  EXPECT_THAT(defer_open(), throws_input_error("no calibration", "`calibration`"));
  rename(directory, root / "fr3_office");
  directory = root / "fr3_office/";
  const Recording recording = open();
  EXPECT_EQ(recording.sensor.depth_camera.fx, 535.4);
  EXPECT_EQ(recording.frames[0].time, 1305031229.528784);
  EXPECT_EQ(read_frame(recording, 0).colour.width, 640);
}

TEST_F(Recordings, AnAmbiguousDepthUnitIsRejected) {
  write_small_recording(0);
  write_depth("depth/1.5.png", 1500);
  EXPECT_THAT(defer_open(), throws_input_error("1000 if the median depth is 1.5 m", "5000 if it is 0.3 m"));
  EXPECT_EQ(open({.units_per_metre = 1000}).median_depth_m, 1.5);
  write_depth("depth/1.5.png", 7500);
  EXPECT_EQ(open().median_depth_m, 1.5);
  rename(directory / "depth/1.5.png", directory / "depth/1.png");
  EXPECT_THAT(defer_open(), throws_input_error("1000 if the median depth is 7.5 m", "5000 if it is 1.5 m"));
}

TEST_F(Recordings, ListsAcceptAnySeparatorAndLetterCase) {
  write_small_recording(0);
  write_depth("depth/été 1.PNG", 10'000);
  write_color("rgb/vue 1 a.JPG");
  for (const char* list : {"\xEF\xBB\xBF"
                           "7.5\tdepth\\été 1.PNG\t7.51\trgb\\vue 1 a.JPG\r\n\r\n",
                           "time,rgb,time,depth\n7.51,\"rgb/vue 1 a.jpg\",7.5,\"depth/été 1.png\"\n,,,\n"}) {
    write_text("Associations.TXT", list);
    const Recording recording = open();
    EXPECT_THAT(get_file_names(recording, &RecordedFrame::depth), ElementsAre("été 1.PNG"));
    EXPECT_THAT(get_file_names(recording, &RecordedFrame::colour), ElementsAre("vue 1 a.JPG"));
    EXPECT_EQ(recording.frames[0].time, 7.5);
  }
}

TEST_F(Recordings, IclNuimIsMirroredToAPositiveFy) {
  for (const char* name : {"0.png", "1.png"}) {
    write_depth(Path("depth") / name);
    write_color(Path("rgb") / name);
  }
  write_text("associations.txt", "0 depth/0.png 0 rgb/0.png\n1 depth/1.png 1 rgb/1.png\n");
  EXPECT_EQ(open().layout, "ICL-NUIM");
  const TimedPose stored_pose{1, {Rotation::from_vector({0.1, 0.2, 0.3}), {1, 2, 3}}};
  write_trajectory(directory / "livingRoom0.gt.freiburg", {&stored_pose, 1});
  const Vec3d point = stored_pose.world_from_camera * Pinhole{640, 480, 481.2, -480, 320, 240}.ray({10, 20});
  const auto expect_mirror_image = [&](const Recording& recording) {
    EXPECT_FALSE(recording.frames[0].world_from_camera);
    const Vec3d actual = recording.frames[1].world_from_camera.value() * recording.sensor.depth_camera.ray({10, 20});
    EXPECT_LT(norm(actual - Vec3d{point.x, -point.y, point.z}), 1e-12);
  };
  expect_mirror_image(open());
  remove(directory / "associations.txt");
  write_text("calibration.txt", "481.2 480 319.5 239.5");
  expect_mirror_image(open());
}

TEST_F(Recordings, SevenScenesHasUnregisteredColour) {
  Image<std::uint16_t> image(640, 480);
  std::fill_n(image.values.begin(), image.pixels() / 4, 65535);
  std::fill_n(image.values.rbegin(), image.pixels() / 2, 1500);
  write_depth_image(directory / "frame-000060.depth.png", image);
  write_text("frame-000060.color.png", encode_jpeg({640, 480}));
  write_text("frame-000060.pose.txt", format_pose_matrix(1));
  write_text("._frame-000060.depth.png", "");
  const Recording recording = open();
  EXPECT_EQ(recording.layout, "7-Scenes");
  EXPECT_EQ(recording.sensor.depth_camera, (Pinhole{640, 480, 585, 585, 320.5, 240.5}));
  EXPECT_EQ(recording.sensor.colour_camera, (Pinhole{640, 480, 530, 530, 320.5, 240.5}));
  EXPECT_EQ(recording.frames[0].time, 2);
  EXPECT_EQ(recording.median_depth_m, 1.5);
  EXPECT_EQ(recording.missing_share, 0.5);
  expect_matrix_pose(recording.frames[0], 1);
  EXPECT_TRUE(std::get<Image<std::uint16_t>>(read_frame(recording, 0).depth) == image);

  write_text("../camera-intrinsics.txt", "570 0 320\n0 570 240\n0 0 1\n");
  EXPECT_EQ(open().sensor.colour_camera.width, 0);
}

TEST_F(Recordings, RedwoodPairsInSortedOrder) {
  for (const char* name : {"depth/cam2_9.png", "depth/cam2_10.PNG"}) write_depth(name);
  for (const char* name : {"image/10.jpg", "image/11.JPEG"}) write_color(name);
  write_text("a run.log", "1 frame was dropped\n");
  write_text("scene.log", "0 0 1\n" + format_pose_matrix(5) + "1 1 2\n" + format_pose_matrix(6));
  const Recording recording = open();
  EXPECT_EQ(recording.layout, "Redwood/Open3D");
  EXPECT_EQ(recording.sensor.depth_camera, (Pinhole{640, 480, 525, 525, 320, 240}));
  EXPECT_THAT(get_file_names(recording, &RecordedFrame::depth), ElementsAre("cam2_9.png", "cam2_10.PNG"));
  EXPECT_THAT(get_file_names(recording, &RecordedFrame::colour), ElementsAre("10.jpg", "11.JPEG"));
  expect_matrix_pose(recording.frames[1], 6);
  EXPECT_THAT(recording.notes, Contains(HasSubstr("a run.log:1")));

  remove(directory / "image/11.JPEG");
  EXPECT_THAT(get_file_names(open(), &RecordedFrame::colour), ElementsAre("", "10.jpg"));
  write_text("d435.json", R"({"intrinsic_matrix": [600, 0, 0, 0, 601, 0, 320, 240, 1], "depth_scale": 4000})");
  EXPECT_EQ(open().median_depth_m, 0.5);
  write_text("trajectory.log", "0 0 1\n" + format_pose_matrix(5));
  EXPECT_THAT(defer_open(), throws_input_error("trajectory.log", "1 poses for 2 depth images"));
}

TEST(FileNames, YieldTimestampsInSeconds) {
  const auto parse_times = [](const std::vector<Path>& names) {
    std::vector<double> times;
    for (const TimedFile& file : timed_by_name(names)) times.push_back(file.time);
    return times;
  };
  const auto are_times = [](double first, double second) {
    return testing::Pointwise(testing::DoubleNear(1e-6), {first, second});
  };
  EXPECT_THAT(parse_times({"10.5.png", "9.25.png"}), are_times(9.25, 10.5));
  EXPECT_THAT(parse_times({"41069021_305.377.png", "41069021_305.477.png"}), are_times(305.377, 305.477));
  EXPECT_THAT(parse_times({"0000001-000000000000.png", "0000002-000000033367.png"}), are_times(0, 0.033367));
  EXPECT_THAT(parse_times({"1700000000000.png", "1700000000033.png"}), are_times(1.7e9, 1.7e9 + 0.033));
  EXPECT_THAT(parse_times({"d435_1700000000000.5.png", "d435_1700000000033.5.png"}),
              are_times(1.7e9 + 5e-4, 1.7e9 + 0.0335));
  EXPECT_THAT(parse_times({"1403636579763555584.png", "1403636579813555456.png"}),
              are_times(1403636579.763556, 1403636579.813555));
  // These are frame numbers, dates, and a counter with a random suffix.
  for (const std::vector<Path>& names : {std::vector<Path>{"000000.png", "000100.png"},
                                         {"shot2.0001.png", "shot2.0002.png"},
                                         {"PXL_20240131_120000123.jpg", "PXL_20240131_120005456.jpg"},
                                         {"1-500000.png", "2-560000.png", "3-530000.png"}}) {
    EXPECT_THAT(parse_times(names), testing::IsEmpty()) << names.front();
  }
}

TEST_F(Recordings, StreamsWithSeparateCountersArePairedByTimestamp) {
  // The arguments are the stream's counter, and the time in microseconds and in milliseconds.
  for (const char* pattern : {"{0:07}-{1:012}", "{1}", "{0}_{2}", "{2}", "cam1_1700000000{1:06}", "{0}_5.{1:06}"}) {
    SCOPED_TRACE(pattern);
    remove_all(directory);
    write_small_recording(0);
    const auto format_name = [&](int counter, int time_us) {
      return fmt::format(fmt::runtime(pattern), counter, time_us, time_us / 1000) + ".png";
    };
    std::vector<std::string> expected_names;
    for (int i = 0, color_count = 0; i < 7; ++i) {
      // Each stream drops one frame, so their counts are equal.
      const int time_us = 100'000 + 33'367 * i;
      const std::string color_name = i == 1 ? "" : format_name(color_count++, time_us + 2000);
      if (i != 1) write_color("rgb/" + color_name);
      if (i == 5) continue;
      write_depth("depth/" + format_name(static_cast<int>(expected_names.size()), time_us));
      expected_names.push_back(color_name);
    }
    const Recording recording = open();
    EXPECT_EQ(recording.layout, "Redwood/Open3D");
    EXPECT_EQ(get_file_names(recording, &RecordedFrame::colour), expected_names);
    EXPECT_NEAR(recording.frames[5].time - recording.frames[0].time, 0.2, 1e-3);
  }
}

TEST_F(Recordings, EquallyManyImagesWithDroppedFramesArePairedByNumber) {
  write_small_recording(5);
  remove(directory / "depth/2.png");
  for (const int i : {0, 1, 2, 4}) write_color(fmt::format("rgb/{}.png", i));
  EXPECT_THAT(get_file_names(open(), &RecordedFrame::colour), ElementsAre("0.png", "1.png", "", "4.png"));
}

TEST_F(Recordings, RedwoodReadsPosesFromTextFiles) {
  directory = root / "office1-simulated";
  write_small_recording(2);
  const std::string log = "0 0 1\n" + format_pose_matrix(5) + "1 1 2\n" + format_pose_matrix(6);
  for (const auto& [name, text] : {std::pair<Path, std::string>("office1-traj.txt", log),
                                   {"../office1-traj.txt", log},
                                   {"poses.txt", format_pose_matrix(5) + format_pose_matrix(6)},
                                   {"traj_w_c.txt", format_pose_matrix(5, ' ') + format_pose_matrix(6, ' ')},
                                   {"trajectory.txt", "0.0333 6 2 3 0 0 0.7071 0.7071\n"}}) {
    SCOPED_TRACE(name);
    write_text(name, text);
    expect_matrix_pose(open().frames[1], 6);
    remove(directory / name);
  }
  write_text("poses.txt", format_pose_matrix(5));
  EXPECT_THAT(open().notes, Contains(HasSubstr("1 poses for 2 depth images")));
  remove(directory / "poses.txt");

  // rayknit's own trajectory is not an input.
  write_text("trajectory.txt", "0 6 2 3 0 0 0 1\n");
  write_text(".rayknit", "");
  EXPECT_FALSE(open().frames[0].world_from_camera);

  // These are the names of the dataset's downloads.
  write_text("office1-traj.txt", log);
  rename(directory / "depth", directory / "office1-depth-clean");
  write_color("office1-color/1.jpg");
  const Recording recording = open();
  expect_matrix_pose(recording.frames[1], 6);
  EXPECT_THAT(get_file_names(recording, &RecordedFrame::colour), ElementsAre("", "1.jpg"));
}

TEST_F(Recordings, AHeaderDefinesTheColumnOrderOfATrajectory) {
  write_small_recording(1);
  for (const char* text : {"# timestamp x y z qw qx qy qz\n0 6 2 3 0.7071 0 0 0.7071\n",
                           "qx,qy,qz,qw,tx,ty,tz,Time\r\n0,0,0.7071,0.7071,6,2,3,0\r\n"}) {
    write_text("groundtruth.txt", text);
    expect_matrix_pose(open().frames[0], 6);
  }
}

TEST_F(Recordings, ACalibrationWithAnotherNameTakesPrecedenceOverThePublishedOne) {
  write_depth("depth/0.png");
  write_color("rgb/0.png");
  write_text("rgb_intrinsics.txt", "610 611 320 240 0.1 0 0 0");
  EXPECT_EQ(open().sensor.depth_camera.fx, 610);
  write_text("Kinect_Calib.txt", "570 571 320 240");
  const RgbdSensor sensor = open().sensor;
  EXPECT_EQ(sensor.depth_camera.fx, 570);
  EXPECT_THAT(sensor.colour_lens.value().parameters, ElementsAre(610, 611, 320.5, 240.5, 0.1, 0, 0, 0));

  write_text("camera_info.yaml", "image_width: 640\n");
  EXPECT_THAT(defer_open(), throws_input_error("camera_info.yaml and Kinect_Calib.txt", "`calibration`"));
  EXPECT_EQ(open({directory / "Kinect_Calib.txt"}).sensor.depth_camera.fx, 570);
  remove(directory / "Kinect_Calib.txt");
  EXPECT_THAT(defer_open(), throws_input_error("camera_info.yaml"));
}

TEST_F(Recordings, SevenScenesHasThePublishedColourCameraOnlyForItsSensor) {
  write_depth("frame-000000.depth.png");
  const auto has_published_color_camera = [&](std::string_view calibration) {
    write_text("camera-intrinsics.txt", calibration);
    const io::DatasetDirectory dataset(directory);
    return io::detect_rgbd_layout(dataset)(get_host_threads(), dataset).published_color_calibration.has_value();
  };
  EXPECT_TRUE(has_published_color_camera("585 585 320 240"));
  EXPECT_FALSE(has_published_color_camera("620 620 320 240"));
}

TEST_F(Recordings, ScanNetBenchmarkFramesHaveIntrinsicsInTheirDirectory) {
  width = 8;
  height = 6;
  for (const int i : {0, 100, 200}) {
    write_depth(fmt::format("depth/{:06}.png", i));
    write_color(fmt::format("color/{:06}.jpg", i), 2);
    if (i > 0) write_text(fmt::format("pose/{:06}.txt", i), format_pose_matrix(i));
  }
  write_text("intrinsics_depth.txt", "10 0 3.5 0\n0 11 2.5 0\n0 0 1 0\n0 0 0 1\n");
  write_text("intrinsics_color.txt", "21 0 7 0\n0 22 5 0\n0 0 1 0\n0 0 0 1\n");
  const Recording recording = open();
  EXPECT_EQ(recording.layout, "ScanNet");
  EXPECT_EQ(recording.sensor.depth_camera, (Pinhole{8, 6, 10, 11, 4, 3}));
  EXPECT_EQ(recording.sensor.colour_camera, (Pinhole{16, 12, 21, 22, 7.5, 5.5}));
  EXPECT_EQ(recording.frames[1].time, 100 / 30.);
  EXPECT_FALSE(recording.frames[0].world_from_camera);
  expect_matrix_pose(recording.frames[2], 200);
}

TEST_F(Recordings, ScanNetHasTwoCamerasAndLostPoses) {
  width = 8;
  height = 6;
  for (const int i : {2, 10}) {
    write_depth(fmt::format("depth/{}.png", i));
    write_color(fmt::format("color/{}.jpg", i), 2);
  }
  const std::string invalid_row = "-inf -inf -inf -inf\n";
  write_text("pose/2.txt", invalid_row + invalid_row + invalid_row + invalid_row);
  write_text("pose/10.txt", format_pose_matrix(4));
  EXPECT_THAT(defer_open(), throws_input_error("no calibration"));
  write_text("intrinsic/intrinsic_depth.txt", "10 0 3.5 0\n0 11 2.5 0\n0 0 1 0\n0 0 0 1\n");
  write_text("intrinsic/intrinsic_color.txt", "21 0 7 0\n0 22 5 0\n0 0 1 0\n0 0 0 1\n");
  const Recording recording = open();
  EXPECT_EQ(recording.layout, "ScanNet");
  EXPECT_EQ(recording.sensor.colour_camera, (Pinhole{16, 12, 21, 22, 7.5, 5.5}));
  EXPECT_FALSE(recording.frames[0].world_from_camera);
  expect_matrix_pose(recording.frames[1], 4);

  write_color("color/10.jpg");
  EXPECT_THAT(defer_open(), throws_input_error("10.jpg", "8 x 6", "16 x 12"));
  write_color("color/2.jpg");
  EXPECT_EQ(open().sensor.colour_camera.width, 0);
}

TEST_F(Recordings, ReplicaMatchesPosesByFrameNumber) {
  width = 1200;
  height = 680;
  write_depth("results/depth000001.png", 13107);
  write_color("results/frame000001.jpg");
  write_text("traj.txt", format_pose_matrix(7, ' ') + format_pose_matrix(8, ' '));
  const Recording recording = open();
  EXPECT_EQ(recording.layout, "Replica");
  EXPECT_EQ(recording.sensor.depth_camera, (Pinhole{1200, 680, 600, 600, 600, 340}));
  EXPECT_EQ(recording.median_depth_m, 2);
  expect_matrix_pose(recording.frames[0], 8);

  write_text("../cam_params.json",
             R"({"camera": {"w": 1200, "h": 680, "fx": 500, "fy": 500, "cx": 599.5, "cy": 339.5, "scale": 13107}})");
  EXPECT_EQ(open().sensor.depth_camera.fx, 500);
  EXPECT_EQ(open().median_depth_m, 1);
}

TEST_F(Recordings, EveryCalibrationFormatGivesTheSameCamera) {
  write_small_recording(1);
  for (const char* calibration_text :
       {"20 21 3 2", "fx,fy,cx,cy\r\n20,21,3,2\r\n", "20\n21\n3\n2", "2e1\t0\t3\n0\t21\t2\n\n0\t0\t1", "20 -21 3 2",
        "fx,cx,fy,cy\n20,3,21,2", "# cx cy fx fy\n3 2 20 21",
        "\xEF\xBB\xBF{\"width\": 8, \"height\": 6,\r\n\"intrinsic_matrix\": [20, 0, 0, 0, 21, 0, 3, 2, 1]}"}) {
    write_file(root / "explicit_calibration", calibration_text);
    EXPECT_EQ(open({root / "explicit_calibration"}).sensor.depth_camera, (Pinhole{8, 6, 20, 21, 3.5, 2.5}))
        << calibration_text;
  }
}

TEST_F(Recordings, ErrorsNameAnInvalidCalibration) {
  write_small_recording(1);
  const auto defer_open_with = [&](std::string_view content) {
    write_text("calibration.txt", content);
    return defer_open();
  };
  EXPECT_THAT(defer_open_with("20 21 3"), throws_input_error("calibration.txt", "3 numbers", "fx fy cx cy"));
  EXPECT_THAT(defer_open_with("20 21 3 2\n#N/A 0 0 0"), throws_input_error("calibration.txt:2", "#N/A"));
  EXPECT_THAT(defer_open_with("20,5 21,5"), throws_input_error("decimal points"));
  EXPECT_THAT(defer_open_with("20 0 0\n0 21 0\n3 2 1"), throws_input_error("transposed"));
  EXPECT_THAT(defer_open_with("0 21 3 2"), throws_input_error("fx must be positive"));
  EXPECT_THAT(defer_open_with("0.5 0.5 3 2"), throws_input_error("in pixels"));
  EXPECT_THAT(defer_open_with("20 21 7 5"), throws_input_error("principal point", "8 x 6"));
  EXPECT_THAT(defer_open_with("{\"width\": "), throws_input_error("calibration.txt", "JSON"));
  EXPECT_THAT(defer_open_with(R"({"intrinsic_matrix": [20, 0, 3, 0, 21, 2, 0, 0, 1]})"),
              throws_input_error("column-major"));
  EXPECT_THAT(defer_open({root / "absent"}), throws_input_error("absent", "cannot read"));
  remove(directory / "calibration.txt");
  EXPECT_THAT(defer_open(), throws_input_error("640 x 480", "8 x 6", "`calibration`"));
}

TEST_F(Recordings, TheErrorForAnImplausibleUnitSuggestsAnother) {
  write_small_recording(0);
  write_depth("depth/0.png", 20000);
  EXPECT_THAT(defer_open(), throws_input_error("median depth is 20 m", "`units_per_metre`", "such as 5000,"));
  EXPECT_EQ(open({.units_per_metre = 1000}).median_depth_m, 20);
  EXPECT_THAT(defer_open({.units_per_metre = 1}), throws_input_error("20000 m", "such as 5000,"));
  EXPECT_THAT(defer_open({.units_per_metre = 0}), throws_input_error("`units_per_metre` is 0, but must be positive"));
  write_depth("depth/0.png", 120);
  EXPECT_THAT(defer_open(), throws_input_error("0.12 m", "such as 100,"));
}

TEST_F(Recordings, ErrorsNameAnInvalidDepthImage) {
  write_small_recording(1);
  const std::string complete_bytes = read_file(directory / "depth/0.png");
  write_text("depth/0.png", complete_bytes.substr(0, complete_bytes.size() - 20));
  EXPECT_THAT(defer_open(), throws_input_error("0.png", "truncated"));
  write_color("depth/0.png");
  EXPECT_THAT(defer_open(), throws_input_error("0.png", "8-bit", "16-bit grey PNG"));
  write_text("depth/0.png", encode_jpeg({8, 6}));
  EXPECT_THAT(defer_open(), throws_input_error("0.png", "JPEG", "16-bit grey PNG"));
  write_depth("depth/0.png", 65535);
  EXPECT_THAT(defer_open(), throws_input_error("all depth is missing"));
  width = 9;
  write_depth("depth/1.png");
  EXPECT_THAT(defer_open(), throws_input_error("1.png", "9 x 6", "8 x 6"));
  write_depth("depth/1 (2).png");
  EXPECT_THAT(defer_open(), throws_input_error("1 (2).png", "both frame 1"));
}

TEST_F(Recordings, ErrorsNameMissingFiles) {
  EXPECT_THAT(defer_open(), throws_input_error("salle à manger", "cannot list the recording's directory"));
  write_text("notes.txt", "");
  EXPECT_THAT(defer_open(), throws_input_error("not an RGB-D recording"));
  write_text("depth.txt", "# depth maps\n");
  EXPECT_THAT(defer_open(), throws_input_error("no frames"));
  write_text("depth.txt", "# depth maps\n1.5 depth/lost.png\n");
  EXPECT_THAT(defer_open(), throws_input_error("depth.txt:2", "lost.png is missing"));
  write_text("depth.txt", "time file\nn/a depth/lost.png\n");
  EXPECT_THAT(defer_open(), throws_input_error("depth.txt:2", "'n/a'"));
  write_text("depth.txt", "1.5 depth/take #2.png # retaken\n");
  EXPECT_THAT(defer_open(), throws_input_error("take #2.png is missing"));
  EXPECT_THAT([&] { open_recording(get_host_threads(), root.path()); },
              throws_input_error("pass one, such as", "salle à manger"));
}

TEST_F(Recordings, AColmapProjectIsNotARecording) {
  EXPECT_FALSE(is_recording(directory));
  write_small_recording(1);
  EXPECT_TRUE(is_recording(directory));
  write_text("images/0.jpg", "");
  write_text("sparse/0/cameras.txt", "");
  EXPECT_FALSE(is_recording(directory));
}

TEST_F(Recordings, FrameQueueKeepsOrderAndRethrowsAtTheFailedFrame) {
  write_small_recording(20);
  const Recording recording = open();
  remove(directory / "depth/7.png");
  const std::vector<std::size_t> frame_indices = {19, 3, 3, 0, 7, 8, 9, 10, 11, 12, 1};
  for (const int thread_count : {0, 1, 3, 16}) {
    io::FrameQueue<RgbdFrame> queue(frame_indices.size(), thread_count,
                                    [&](std::size_t i) { return read_frame(recording, frame_indices[i]); });
    for (const std::size_t frame : frame_indices) {
      if (frame == 7) {
        EXPECT_THAT([&] { queue.pop(); }, throws_input_error("7.png"));
      } else {
        EXPECT_EQ(get_first_depth_value(queue.pop()), 2000 + frame);
      }
    }
    EXPECT_THROW(queue.pop(), Error);
  }
}

TEST_F(Recordings, FrameQueueLimitsPrefetchingAndStopsEarly) {
  write_small_recording(2);
  const Recording recording = open();
  std::vector<std::size_t> frame_indices(1000, 0);
  frame_indices[3] = 1;
  io::FrameQueue<RgbdFrame> queue(frame_indices.size(), 1,
                                  [&](std::size_t i) { return read_frame(recording, frame_indices[i]); });
  queue.pop();
  // A single thread may have prefetched indices 1 and 2 by now, but not 3.
  write_depth("depth/1.png", 77);
  queue.pop();
  queue.pop();
  EXPECT_EQ(get_first_depth_value(queue.pop()), 77);
}

TEST(RealRecordings, RedKitchenAgreesWithItsPosesInTumFormat) {
  SKIP_WITHOUT_TEST_DATA();
  const Recording recording = open_recording(get_host_threads(), get_test_data_path("rgbd/redkitchen"));
  const auto truth = read_trajectory(get_host_threads(), get_test_data_path("rgbd/redkitchen/groundtruth.txt"));
  ASSERT_EQ(recording.frames.size(), 120);
  ASSERT_EQ(truth.size(), 120);
  EXPECT_EQ(recording.sensor.colour_camera.fx, 530);
  EXPECT_THAT(recording.notes, testing::IsEmpty());
  for (std::size_t i = 0; i < truth.size(); ++i) {
    // groundtruth.txt has six decimal digits.
    EXPECT_NEAR(recording.frames[i].time, truth[i].time, 1e-6);
    const Vec3d point{1, 1, 1};
    EXPECT_LT(norm(recording.frames[i].world_from_camera.value() * point - truth[i].world_from_camera * point), 1e-5);
  }
}

TEST(RealRecordings, TumHasColourAndPosesForEveryFrame) {
  SKIP_WITHOUT_TEST_DATA();
  const Recording recording = open_recording(get_host_threads(), get_test_data_path("rgbd/tum_layout"));
  ASSERT_EQ(recording.frames.size(), 10);
  EXPECT_EQ(recording.sensor.depth_camera, (Pinhole{640, 480, 517.3, 516.5, 319.1, 255.8}));
  EXPECT_EQ(recording.frames[0].colour.filename(), "1305031229.528748.jpg");
  EXPECT_THAT(recording.notes, testing::IsEmpty());
  EXPECT_THAT(recording.median_depth_m, testing::AllOf(testing::Gt(0.8), testing::Lt(1.5)));  // The scene is a desk.
}

}  // namespace
}  // namespace rayknit
