#include "rayknit/pipeline/input/unposed_images.h"

#include <libexif/exif-tag.h>

#include <set>
#include <thread>

#include "rayknit/image/undistort.h"
#include "rayknit/pipeline/input/input.h"
#include "rayknit/pipeline/input/inspect.h"
#include "rayknit/pipeline/input/photo_cache.h"
#include "rayknit/pipeline/reconstruct.h"
#include "rayknit/pipeline/stages/photo_features.h"
#include "support/command.h"
#include "support/exif.h"
#include "support/scenes.h"
#include "support/synthetic_video.h"

namespace rayknit {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

/// Tests that open photos and estimate no pose.
class UnposedInput : public testing::Test {
 protected:
  void write_tagged_photo(const Path& name, const std::string& device, std::uint16_t focal_length_mm,
                          const Photo& photo = {64, 48}) const {
    const ExifContents exif{.image = {{EXIF_TAG_MODEL, make_exif_text(device)}},
                            .photo = {{EXIF_TAG_FOCAL_LENGTH_IN_35MM_FILM, make_exif_short(focal_length_mm)}}};
    write_file(input / name, encode_tagged_jpeg(photo, exif));
  }
  [[nodiscard]] pipeline::Input open_input(const pipeline::InputOptions& options = {}) const {
    return pipeline::open_input(get_host_threads(), input, options);
  }
  [[nodiscard]] bool is_video(const pipeline::InputOptions& options = {}) const {
    return get_input_kind(open_input(options)) == pipeline::InputKind::video_sequence;
  }

  TemporaryDirectory directory;
  Path input = directory / "in";
};

TEST_F(UnposedInput, CamerasAreGroupedByDeviceSizeAndZoom) {
  write_tagged_photo("a.jpg", "first", 28);
  write_tagged_photo("b.jpg", "first", 50);
  write_tagged_photo("c.jpg", "second", 28);
  write_tagged_photo("d.jpg", "first", 28, {48, 64});
  write_tagged_photo("day 2/a.jpg", "first", 28);
  for (const char* name : {"e.png", "f.tif"}) write_photo(input / name, {64, 48});
  const ViewGraph graph = std::get<pipeline::UnposedImages>(open_input()).graph;
  std::vector<std::string> groups;
  for (const ViewGraphImage& image : graph.images)
    groups.push_back(fmt::format("{} {}", image.name, image.camera_index));
  EXPECT_THAT(groups, ElementsAre("a.jpg 0", "b.jpg 1", "c.jpg 2", "d.jpg 3", "day 2/a.jpg 0", "e.png 4", "f.tif 4"));
  EXPECT_EQ(graph.cameras[0].source, IntrinsicsSource::metadata);
  EXPECT_EQ(graph.cameras[4].source, IntrinsicsSource::unknown);

  const pipeline::Inspection inspection = pipeline::inspect_input(Context({.device = "cpu"}), input);
  EXPECT_EQ(inspection.camera_counts.at("first 64 x 48 in 2 photos, focal length 52 px from the metadata"), 1);
  EXPECT_THAT(inspection.warnings, testing::Contains("b.jpg is a duplicate of a.jpg"));

  EXPECT_THAT([&] { return open_input({.single_camera = true}); }, throws_input_error("d.jpg", "`single_camera`"));
  remove(input / "d.jpg");
  EXPECT_EQ(std::get<pipeline::UnposedImages>(open_input({.single_camera = true})).graph.cameras.size(), 1);
  write_file(input / "calibration.txt", "OPENCV_FISHEYE 64 48 30 30 32 24 0.1 0 0 0");
  EXPECT_EQ(std::get<pipeline::UnposedImages>(open_input()).graph.cameras.at(0).source, IntrinsicsSource::given);
  write_file(input / "calibration.txt", "600 600 320 240");
  EXPECT_THAT([&] { return open_input(); }, throws_input_error("calibration.txt", "principal point"));
}

TEST_F(UnposedInput, FramesDifferFromPhotosByMotionNamesAndMetadata) {
  std::vector<Photo> frames;
  for (const int i : {0, 1, 2, 20, 40}) frames.push_back(convert_to_photo(render_video_frame(get_video_pose(i))));
  const auto write_images = [&](std::string_view pattern, std::array<int, 3> frame_indices) {
    remove_all(input);
    for (std::size_t i = 0; i < frame_indices.size(); ++i)
      write_photo(input / fmt::format(fmt::runtime(pattern), i), frames[frame_indices.at(i)]);
  };
  write_images("IMG_{}.jpg", {0, 1, 2});
  EXPECT_FALSE(is_video());
  write_images("{}.jpg", {0, 3, 4});
  EXPECT_FALSE(is_video());
  EXPECT_TRUE(is_video({.numbered_image_kind = pipeline::InputKind::video_sequence}));
  write_images("frame_{}.jpg", {0, 1, 2});
  EXPECT_TRUE(is_video());
  write_tagged_photo("frame_1.jpg", "first", 28, frames[1]);
  EXPECT_FALSE(is_video());
}

TEST_F(UnposedInput, BadInputIsRejectedBeforeAnythingIsWritten) {
  const Context context({.device = "cpu"});
  const auto run = [&] { reconstruct(context, input, directory / "out"); };
  write_file(input / "a.NEF", "raw");
  EXPECT_THAT(run, throws_input_error("a.NEF", "raw photos"));
  const Photo photo = convert_to_photo(render_video_frame(get_video_pose(0)));
  write_photo(input / "a.jpg", photo);
  EXPECT_THAT(run, throws_input_error("a single photo"));
  for (const char* name : {"b.jpg", "c.png"}) write_file(input / name, "damaged");
  EXPECT_THAT(run, throws_input_error("2 of 3 images", "b.jpg: ", "c.png: "));
  for (const char* name : {"b.jpg", "c.png"}) write_file(input / name, read_file(input / "a.jpg").substr(0, 2000));
  EXPECT_THAT(run, throws_input_error("2 of 3 images", "truncated"));
  for (const char* name : {"b.jpg", "c.png"}) write_file(input / name, read_file(input / "a.jpg"));
  EXPECT_THAT(run, throws_input_error(input.string(), "duplicate"));
  EXPECT_THAT([&] { sfm(Context({.device = "cpu", .memory = 1 << 20}), input, directory / "out"); },
              throws_input_error("3 photos need", "`memory`"));
  EXPECT_THAT([&] { reconstruct(context, input, input / "out"); }, throws_input_error("into the input"));
  EXPECT_FALSE(exists(directory / "out") || exists(input / "out"));
}

/// Six photos of the courtyard, whose names are not in the order of their positions.
class SfmCommands : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (IsSkipped()) return;
    scene = render_small_scene(6, 320, 240);
    for (std::size_t i = 0; i < scene.photos.size(); ++i) {
      scene.model.images[i].name = fmt::format("{}photo{}.jpg", i == 2 ? "day 2/" : "", 5 * i % 6);
      write_photo(input / scene.model.images[i].name, scene.photos[i]);
    }
  }

  /// Returns the largest error of a rotation relative to the first image, in radians.
  [[nodiscard]] double compute_rotation_error(const Path& model_directory) const {
    const Model model = read_colmap_model(get_host_threads(), model_directory);
    std::vector<Rotation> world_rotations;
    for (const PosedImage& image : model.images) {
      const PosedImage& truth = *std::ranges::find(scene.model.images, image.name, &PosedImage::name);
      world_rotations.push_back(truth.camera_from_world.rotation.inverse() * image.camera_from_world.rotation);
    }
    double error = 0;
    for (const Rotation& rotation : world_rotations)
      error = max(error, norm((rotation * world_rotations[0].inverse()).vector()));
    return error;
  }

  [[nodiscard]] std::map<std::string, std::string> read_model_files(const Path& name) const {
    return read_directory_files(directory / name);
  }

  /// One degree, the strictest threshold of the usual pose benchmarks.
  static constexpr double max_rotation_error = 0.0175;
  SyntheticScene scene;
  TemporaryDirectory directory;
  Path input = directory / "photos";
};
RUN_ON(SfmCommands, get_backend_devices());

TEST_P(SfmCommands, SfmWritesAModelThatOtherCommandsRead) {
  write_photo(input / "other scene.png", convert_to_photo(render_video_frame(get_video_pose(0))));
  const Path output = directory / "model";
  const Report report = sfm(get_context(), input, output);
  EXPECT_LT(compute_rotation_error(output / "sparse/0"), max_rotation_error);
  const MapReport map = pipeline::read_report(output / "report.json").value().map.value();
  EXPECT_EQ(map.image_count, 7);
  EXPECT_EQ(map.registered_image_count, 6);
  EXPECT_THAT(map.unregistered_images, ElementsAre(testing::FieldsAre("other scene.png", testing::Not(""))));
  EXPECT_GE(map.edges.size(), 5);
  EXPECT_THAT(report.warnings, testing::Contains(HasSubstr("other scene.png")));
  EXPECT_THAT(sfm(get_context(), input, output).resumed, HasSubstr("already there"));
  EXPECT_TRUE(equivalent(pipeline::open_posed_images(get_host_threads(), output).image_directory, input));

  write_file(directory / "foreign/sparse/0/cameras.txt", "user data");
  EXPECT_THAT([&] { sfm(get_context(), input, directory / "foreign"); }, throws_input_error("not written by rayknit"));
}

TEST_P(SfmCommands, AGivenCalibrationIsKeptAndMaskedPixelsHaveNoKeypoints) {
  write_file(directory / "camera.txt", "304 304 159.5 119.5");
  Photo mask(32, 24);
  for (int i = 0; i < 32 * 24; ++i) mask.values[i] = i % 32 < 8 ? rgba(0, 0, 0) : rgba(255, 255, 255);
  write_photo(input / "masks/mask.png", mask);
  sfm(get_context(), input, directory / "model", {.calibration = directory / "camera.txt"});
  const Model model = read_colmap_model(get_host_threads(), directory / "model/sparse/0");
  ASSERT_EQ(model.images.size(), 6);
  EXPECT_THAT(model.cameras.begin()->second.parameters, ElementsAre(304, 304, 160, 120));
  for (const PosedImage& image : model.images)
    EXPECT_GE(std::ranges::min(image.keypoints, {}, [](const Keypoint& point) { return point.pixel.x; }).pixel.x, 80);
}

TEST_P(SfmCommands, ReconstructResumesAndEndsWithATexturedMesh) {
  sfm(make_context({.threads = 1}), input, directory / "model");
  const Path output = directory / "out";
  std::set<std::string> stages;
  const auto run_until = [&](std::string_view last_stage) {
    stages.clear();
    const Context context = make_context({.progress = [&](std::string_view stage, double) {
      stages.emplace(stage);
      if (stage == last_stage) throw std::logic_error("stop");
    }});
    return reconstruct(context, input, output, {.max_image_size = 160});
  };
  EXPECT_THROW(run_until("stereo"), std::logic_error);
  const Report report = run_until("");
  EXPECT_FALSE(stages.contains("features"));
  EXPECT_TRUE(report.features && report.match && report.map && report.mesh && report.texture);
  EXPECT_TRUE(read_model_files("out/distorted/sparse/0") == read_model_files("model/sparse/0"));
  EXPECT_TRUE(exists(output / "images/day 2/photo4.jpg") && exists(output / "textured.glb"));
  // The texture has the resolution of the original photos in both commands.
  const Report second_report = texture(get_context(), output);
  EXPECT_THAT(second_report.warnings, testing::IsEmpty());
  EXPECT_NEAR(second_report.texture.value().texel_size / report.texture.value().texel_size, 1, 0.1);
}

TEST_P(SfmCommands, SavedFeaturesAndMatchesAreSharedAmongRanksAndResumed) {
  if (!has_mpi()) GTEST_SKIP() << "needs Open MPI";
  const std::string arguments = fmt::format("sfm photos --device {} -q -o ", GetParam());
  const CommandResult result = run_rayknit_on_ranks(2, directory, arguments + "ranks");
  ASSERT_EQ(result.status, 0) << result.err;

  // A single process saves its work only after its first second.
  bool has_extracted = false;
  const auto run_until = [&](std::string_view last_stage) {
    has_extracted = false;
    const Context context = make_context({.progress = [&](std::string_view stage, double fraction) {
      if (stage == "features" && fraction < 1 && !std::exchange(has_extracted, true))
        std::this_thread::sleep_for(std::chrono::milliseconds(1100));
      if (stage == last_stage) throw std::logic_error("stop");
    }});
    sfm(context, input, directory / "resumed");
  };
  EXPECT_THROW(run_until("map"), std::logic_error);
  run_until("");
  EXPECT_FALSE(has_extracted);
  EXPECT_TRUE(read_model_files("ranks/sparse") == read_model_files("resumed/sparse"));
}

TEST_P(SfmCommands, CachedPhotosGiveTheSameFeaturesAndViews) {
  pipeline::PosedImages images = pipeline::open_photo_directory(get_host_threads(), input).images;
  const std::vector<ImageFeatures> expected = pipeline::extract_photo_features(get_context(), images);
  pipeline::cache_photos(get_context(), images, true);
  remove_all(input);
  const std::array<std::size_t, 2> image_indices = {1, 4};
  pipeline::extract_photo_features(
      get_context(), images, image_indices, {},
      [&](std::size_t i, const ImageFeatures& features) { EXPECT_TRUE(features == expected[i]); });
  const Undistorter undistorter(get_context(), images.get_camera(4), images.get_camera(4).paraxial().resized(200, 150));
  const Photo photo = images.read_photo(4);
  EXPECT_TRUE(undistorter(photo, images.get_device_photo(4)) == undistorter(photo));
  Photo device_photo(photo.width, photo.height);
  get_context().backend().download(device_photo.values.data(), images.get_device_photo(4),
                                   sizeof(Rgba) * photo.pixels());
  EXPECT_TRUE(device_photo == photo);
}

}  // namespace
}  // namespace rayknit
