#include "rayknit/io/dataset/video_sequence.h"

#include <fmt/format.h>

#include "rayknit/io/depth_image.h"
#include "rayknit/io/photo.h"
#include "rayknit/pipeline/input/video_masks.h"
#include "support/command.h"
#include "support/devices.h"
#include "support/files.h"

namespace rayknit {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pointwise;

class VideoSequences : public testing::Test {
 protected:
  /// Writes an image whose left half has `intensity` and whose right half is black.
  void write_frame(const Path& name, unsigned intensity, int width = 96) const {
    Photo photo(width, 64);
    for (int i = 0; i < width * 64; ++i)
      photo.values[i] = i % width < width / 2 ? rgba(intensity, intensity, intensity) : rgba(0, 0, 0);
    write_photo(directory / name, photo);
  }
  void write_text(const Path& name, std::string_view content) const { write_file(directory / name, content); }
  [[nodiscard]] io::VideoSequence open(const Path& name = "", const RecordingOptions& options = {}) const {
    return io::open_video_sequence(get_host_threads(), directory / name, options);
  }
  [[nodiscard]] auto defer_open(const Path& name = "", const RecordingOptions& options = {}) const {
    return [=, this] { return open(name, options); };
  }

  struct DecodedFrames {
    std::vector<double> times, intensities, second_intensities;
    std::vector<std::ptrdiff_t> masked_counts;
    std::string decoder_error;
  };
  static DecodedFrames read_all_frames(const io::VideoSequence& sequence) {
    DecodedFrames result;
    result.decoder_error =
        io::read_video_frames(get_host_threads(), sequence, [&](const VideoFrame& frame, double /*fraction*/) {
          result.times.push_back(frame.time);
          result.masked_counts.push_back(std::ranges::count(frame.mask.values, 0));
          result.intensities.push_back(frame.grey.at(4, 4));
          if (frame.second.pixels() > 0) result.second_intensities.push_back(frame.second.at(4, 4));
        });
    return result;
  }

  TemporaryDirectory root;
  Path directory = root / "vidéo d'été";
};

class VideoFiles : public VideoSequences {
 protected:
  void SetUp() override {
    if (!has_ffmpeg()) GTEST_SKIP() << "needs ffmpeg";
    for (unsigned i = 0; i < 4; ++i) write_frame(fmt::format("{}.png", i), 60 + 50 * i);
  }
  void run_ffmpeg(std::string_view arguments) const {
    ASSERT_EQ(run_shell(directory, fmt::format("ffmpeg -nostdin -v error {}", arguments)).status, 0);
  }
};

TEST_F(VideoSequences, FramesAreSortedByTheNumbersInTheirNames) {
  for (const unsigned i : {10, 9, 200})
    write_frame(fmt::format("images/take 2 frame{}.{}", i, i == 9 ? "PNG" : "png"), i);
  EXPECT_FALSE(open().camera.knows_focal_length);
  EXPECT_THAT(read_all_frames(open()).intensities, ElementsAre(9, 10, 200));
  EXPECT_THAT(read_all_frames(open("images", {.fps = 4})).times, ElementsAre(0, 0.25, 0.5));
  write_text("calib.txt", "80 81 47.5 31.5 0.1 0 0 0\r\n");
  EXPECT_EQ(open().camera.camera, (Camera{CameraModel::opencv, 96, 64, {80, 81, 48, 32, 0.1, 0, 0, 0}}));
  write_text("calib.txt", "800 800 320 240");
  EXPECT_THAT(defer_open(), throws_input_error("calib.txt", "96 x 64"));
}

TEST_F(VideoSequences, ErrorsForUnorderedPhotosSuggestStructureFromMotion) {
  write_frame("north.jpg", 1);
  write_frame("south.jpg", 1);
  EXPECT_THAT(defer_open(), throws_input_error("north.jpg", "structure from motion"));
  write_frame("sizes/1.jpg", 1);
  write_frame("sizes/2.jpg", 1, 64);
  EXPECT_THAT(defer_open("sizes"), throws_input_error("2.jpg", "64 x 64", "structure from motion"));
  write_text("sizes/2.jpg", "");
  EXPECT_THAT(defer_open("sizes"), throws_input_error("2.jpg", "empty"));
}

TEST_F(VideoSequences, KittiHasTimesAndABaseline) {
  for (unsigned i = 0; i < 6; ++i) write_frame(fmt::format("image_{}/{:06}.png", 2 + i / 3, i % 3), i);
  write_text("times.txt", "0.000000e+00\r\n1.036e-01\r\n2.073e-01\r\n");
  write_text(
      "calib.txt",
      "P0: 1 0 0 0 0 1 0 0 0 0 1 0\nP2: 80 0 47 4 0 80 31 0 0 0 1 0\nP3: 80 0 47 -38.73 0 80 31 1.91 0 0 1 0.01\n");
  const io::VideoSequence sequence = open();
  EXPECT_EQ(sequence.camera.camera.paraxial(), (Pinhole{96, 64, 80, 80, 47.5, 31.5}));
  EXPECT_LT(norm(sequence.camera.second.value().second_from_first.translation - Vec3d{-0.54, 0.02, 0.01}), 1e-12);
  EXPECT_THAT(read_all_frames(sequence).times, ElementsAre(0, 0.1036, 0.2073));
  EXPECT_THAT(read_all_frames(sequence).second_intensities, ElementsAre(3, 4, 5));
  EXPECT_FALSE(open("", {.monocular = true}).camera.second);
  write_text("single.txt", "80 80 47 31");
  EXPECT_THAT(open("", {.calibration = directory / "single.txt"}).warnings,
              ElementsAre(HasSubstr("image_3 is not used")));
  write_text("times.txt", "0\n1\n");
  EXPECT_THAT(defer_open(), throws_input_error("times.txt", "000002.png"));
}

TEST_F(VideoSequences, EurocHasDistortionAndStereoExtrinsics) {
  for (unsigned camera = 0; camera < 2; ++camera) {
    const Path camera_directory = fmt::format("mav0/cam{}", camera);
    std::string list = "#timestamp [ns],filename\r\n";
    for (unsigned i = camera; i < 4; ++i) {
      const std::uint64_t time = 1403636579763555584 + 50'000'000 * std::uint64_t{i};
      write_frame(camera_directory / fmt::format("data/{}.png", time), 10 * camera + i);
      list += fmt::format("{0},{0}.png\r\n", time);
    }
    write_text(camera_directory / "data.csv", list);
    write_text(
        camera_directory / "sensor.yaml",
        fmt::format("%YAML:1.0\nT_BS:\n  cols: 4\n  data: [0, -1, 0, 0,\n   1, 0, 0, {}, 0, 0, 1, 0, 0, 0, 0, 1]\n"
                    "resolution: [96, 64]\nintrinsics: [60, 61, 47, 31] #fu, fv, cu, cv\ndistortion_model: {}\n"
                    "distortion_coefficients: [-0.28, 0.07, 0, 1.7e-05]\n",
                    0.11 * camera, camera == 0 ? "radial-tangential" : "equidistant"));
  }
  const io::VideoSequence sequence = open();
  EXPECT_EQ(sequence.camera.camera,
            (Camera{CameraModel::opencv, 96, 64, {60, 61, 47.5, 31.5, -0.28, 0.07, 0, 1.7e-05}}));
  EXPECT_EQ(sequence.camera.second.value().camera.model, CameraModel::opencv_fisheye);
  EXPECT_LT(norm(sequence.camera.second.value().second_from_first.translation - Vec3d{-0.11, 0, 0}), 1e-12);
  EXPECT_THAT(sequence.warnings, ElementsAre(HasSubstr("1 frames have no image")));
  EXPECT_NEAR(read_all_frames(sequence).times.at(0), 1403636579.813555584, 1e-6);
  EXPECT_THAT(read_all_frames(sequence).second_intensities, ElementsAre(11, 12, 13));
  EXPECT_THAT(read_all_frames(open("mav0/cam0")).intensities, ElementsAre(0, 1, 2, 3));
  replace_in_file(directory / "mav0/cam1/sensor.yaml", "intrinsics: [60, ", "intrinsics: [");
  EXPECT_THAT(defer_open("mav0"), throws_input_error("cam1/sensor.yaml", "intrinsics", "4 numbers"));
}

TEST_F(VideoSequences, AKalibrCamchainCalibratesTheEurocLayout) {
  for (const char* camera : {"cam0", "cam1"}) {
    for (unsigned i = 1; i <= 2; ++i) write_frame(fmt::format("mav0/{}/data/{}.png", camera, i), i);
    write_text(fmt::format("mav0/{}/data.csv", camera), "#timestamp [ns],filename\n1,1.png\n2,2.png\n");
  }
  EXPECT_THAT(open().warnings, ElementsAre(HasSubstr("cam1 is not used")));
  write_text("dso/camchain.yaml", R"(cam0:
  camera_model: pinhole
  distortion_coeffs: [0.003, 0.001, -0.002, 0.0002]
  distortion_model: equidistant
  intrinsics: [40, 41, 47, 31]
  resolution: [96, 64]
cam1:
  T_cn_cnm1:
  - [0, -1, 0, -0.1]
  - [1, 0, 0, 0.02]
  - [0, 0, 1, 0]
  - [0, 0, 0, 1]
  camera_model: pinhole
  distortion_coeffs: [-0.2, 0, 0, 0]
  distortion_model: radtan
  intrinsics: [50, 51, 47, 31]
  resolution: [96, 64]
)");
  const Camera second_camera{CameraModel::opencv, 96, 64, {50, 51, 47.5, 31.5, -0.2, 0, 0, 0}};
  for (const io::VideoSequence& sequence :
       {open(), open("mav0"), open("", {.calibration = directory / "dso/camchain.yaml"})}) {
    EXPECT_EQ(sequence.camera.camera,
              (Camera{CameraModel::opencv_fisheye, 96, 64, {40, 41, 47.5, 31.5, 0.003, 0.001, -0.002, 0.0002}}));
    EXPECT_EQ(sequence.camera.second.value().camera, second_camera);
    EXPECT_LT(norm(sequence.camera.second.value().second_from_first * Vec3d{1, 0, 0} - Vec3d{-0.1, 1.02, 0}), 1e-12);
  }
  EXPECT_EQ(open("mav0/cam1/").camera.camera, second_camera);
  replace_in_file(directory / "dso/camchain.yaml", "[0, 0, 1, 0]", "[0, 0, 2, 0]");
  EXPECT_THAT(defer_open(), throws_input_error("camchain.yaml", "cam1.T_cn_cnm1", "rigid"));
  replace_in_file(directory / "dso/camchain.yaml", "pinhole", "omni");
  EXPECT_THAT(defer_open(), throws_input_error("cam0.camera_model", "omni"));
}

TEST_F(VideoSequences, FramesFindTheirMasksByName) {
  for (unsigned i = 0; i < 3; ++i) write_frame(fmt::format("images/{}.png", i), 100);
  write_frame("images/0.mask.png", 255);
  write_frame("masks/1.png", 1, 96);
  io::VideoSequence sequence = open();
  pipeline::find_video_masks(sequence, {});
  EXPECT_THAT(sequence.warnings, ElementsAre(HasSubstr("1 frames have no mask")));
  EXPECT_THAT(read_all_frames(sequence).masked_counts, ElementsAre(48 * 64, 48 * 64, 0));
  write_frame("masks/1.png", 255, 64);
  EXPECT_THAT([&] { read_all_frames(sequence); }, throws_input_error("1.png", "64 x 64", "aspect"));
}

TEST_F(VideoSequences, TheColorImagesOfARecordingAreAVideo) {
  for (unsigned i = 0; i < 2; ++i) {
    write_frame(fmt::format("frame-{}.color.png", 3 * i), i);
    write_depth_image(directory / fmt::format("frame-{}.depth.png", 3 * i), {96, 64});
  }
  write_text("lens.txt", "80 80 47 31");
  EXPECT_THAT(read_all_frames(open("", {.calibration = directory / "lens.txt", .no_depth = true})).times,
              ElementsAre(0, 0.1));
}

TEST_F(VideoFiles, EachFrameIsDecodedOnceWithItsTimestamp) {
  run_ffmpeg("-framerate 10 -i %d.png -vf 'setpts=N*N/10/TB' -fps_mode passthrough -c:v ffv1 'file:-a:b é.mkv'");
  const io::VideoSequence sequence = open("-a:b é.mkv");
  EXPECT_THAT(read_all_frames(sequence).times, ElementsAre(0, 0.1, 0.4, 0.9));
  EXPECT_THAT(read_all_frames(sequence).intensities, Pointwise(DoubleNear(1), {60, 110, 160, 210}));
  EXPECT_THAT(read_all_frames(open("-a:b é.mkv", {.fps = 2})).times, ElementsAre(0, 0.5, 1, 1.5));
  std::vector<Rgba> colors(2);
  io::read_color_frames(get_host_threads(), sequence, std::vector<std::size_t>{1, 3},
                        [&](std::size_t i, const Photo& photo) { colors[i] = photo.at(4, 4); });
  EXPECT_THAT(colors, ElementsAre(rgba(110, 110, 110), rgba(210, 210, 210)));
}

TEST_F(VideoFiles, NoFrameIsLostOrRepeatedAtLowRatesEqualTimestampsOrAChangeOfSize) {
  run_ffmpeg("-framerate 2 -i %d.png -c:v ffv1 slow.mkv");
  run_ffmpeg("-i %d.png -vf 'setpts=floor(N/2)' -fps_mode passthrough -c:v ffv1 equal.mkv");
  for (const char* name : {"slow.mkv", "equal.mkv"}) {
    const DecodedFrames frames = read_all_frames(open(name));
    EXPECT_THAT(frames.intensities, Pointwise(DoubleNear(1), {60, 110, 160, 210})) << name;
    EXPECT_EQ(frames.decoder_error, "");
  }
  // FFmpeg rebuilds its filters at the third frame.
  for (unsigned i = 2; i < 4; ++i) write_frame(fmt::format("{}.png", i), 60 + 50 * i, 128);
  run_ffmpeg("-framerate 10 -i %d.png -c:v copy resized.mov");
  const DecodedFrames frames = read_all_frames(open("resized.mov"));
  EXPECT_THAT(frames.intensities, Pointwise(DoubleNear(1), {60, 110, 160, 210}));
  EXPECT_THAT(frames.times, ElementsAre(0, 0.1, 0.2, 0.3));
}

TEST_F(VideoFiles, AStillInTheFirstStreamIsSkipped) {
  write_frame("cover.png", 7, 64);
  run_ffmpeg("-i cover.png -i %d.png -map 0 -map 1 -c:v ffv1 covered.mkv");
  const io::VideoSequence sequence = open("covered.mkv");
  EXPECT_THAT(read_all_frames(sequence).intensities, Pointwise(DoubleNear(1), {60, 110, 160, 210}));
  io::read_color_frames(get_host_threads(), sequence, std::vector<std::size_t>{2},
                        [](std::size_t, const Photo& photo) { EXPECT_EQ(photo.at(4, 4), rgba(160, 160, 160)); });
}

TEST_F(VideoFiles, TakeOneMaskOrOneForEachFrame) {
  run_ffmpeg("-i %d.png -c:v ffv1 clip.mkv");
  const auto count_masked_pixels = [&](const Path& mask_directory) {
    io::VideoSequence sequence = open("clip.mkv");
    pipeline::find_video_masks(sequence, directory / mask_directory);
    return read_all_frames(sequence).masked_counts;
  };
  write_frame("static/mask.png", 255);
  EXPECT_THAT(count_masked_pixels("static"), testing::Each(48 * 64));
  for (unsigned i = 1; i <= 3; ++i) write_frame(fmt::format("numbered/{}.png", i), i == 2 ? 0 : 255);
  EXPECT_THAT([&] { count_masked_pixels("numbered"); }, throws_input_error("3 numbered masks", "4 frames"));
  write_frame("numbered/4.png", 255);
  EXPECT_THAT(count_masked_pixels("numbered"), ElementsAre(48 * 64, 96 * 64, 48 * 64, 48 * 64));
}

TEST_F(VideoFiles, RotationMetadataIsAppliedAndPixelsAreMadeSquare) {
  run_ffmpeg("-i %d.png -c:v mpeg4 -q:v 1 flat.mp4");
  // This sets the track's display matrix to a clockwise rotation by 90 degrees.
  std::string bytes = read_file(directory / "flat.mp4");
  bytes.replace(bytes.find("tkhd") + 44, 20, std::string("\0\0\0\0\0\1\0\0\0\0\0\0\xff\xff\0\0\0\0\0\0", 20));
  write_text("portrait.mp4", bytes);
  io::read_video_frames(get_host_threads(), open("portrait.mp4"), [](const VideoFrame& frame, double /*fraction*/) {
    ASSERT_EQ(frame.grey.height, 96);
    EXPECT_GT(frame.grey.at(60, 4), frame.grey.at(60, 90) + 40);
  });
  run_ffmpeg("-i %d.png -vf setsar=3/2 -c:v mpeg4 wide.mp4");
  EXPECT_EQ(open("wide.mp4").camera.camera.width, 144);
}

TEST_F(VideoFiles, ErrorsNameTheUnreadableFile) {
  write_text("notes.mp4", "not a video");
  EXPECT_THAT(defer_open("notes.mp4"), throws_input_error("notes.mp4", "finds no video"));
  EXPECT_THAT(defer_open("0.png"), throws_input_error("single frame"));
  run_ffmpeg("-stream_loop 9 -i %d.png -c:v ffv1 complete.mkv");
  const std::string complete_bytes = read_file(directory / "complete.mkv");
  write_text("truncated.mkv", complete_bytes.substr(0, complete_bytes.size() * 2 / 3));
  EXPECT_THAT(read_all_frames(open("truncated.mkv")).decoder_error, HasSubstr("truncated"));
  EXPECT_EQ(read_all_frames(open("complete.mkv")).decoder_error, "");
}

}  // namespace
}  // namespace rayknit
