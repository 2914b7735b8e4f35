#include "rayknit/pipeline/input/input.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "rayknit/io/colmap_bundle.h"
#include "rayknit/io/depth_image.h"
#include "rayknit/io/photo.h"
#include "rayknit/io/trajectory.h"
#include "rayknit/pipeline/input/inspect.h"
#include "rayknit/pipeline/reconstruct.h"
#include "rayknit/pipeline/workspace/marker.h"
#include "support/command.h"
#include "support/devices.h"
#include "support/files.h"
#include "support/scenes.h"

namespace rayknit {
namespace {

using pipeline::InputKind;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::UnorderedElementsAre;

class OpenInput : public testing::Test {
 protected:
  static constexpr int frame_count = 3;

  void write_text(const Path& name, std::string_view text) const { write_file(directory / name, text); }
  void write_image(const Path& name) const { write_photo(directory / name, {64, 48}); }

  /// `pattern` is formatted with the frame index.
  void write_frames(std::string_view pattern) const {
    for (int i = 0; i < frame_count; ++i) write_image(fmt::format(fmt::runtime(pattern), i));
  }

  void write_depth_frames(std::string_view pattern) const {
    Image<std::uint16_t> image(64, 48);
    std::ranges::fill(image.values, 2000);
    for (int i = 0; i < frame_count; ++i) write_depth_image(directory / fmt::format(fmt::runtime(pattern), i), image);
  }

  void write_recording() const {
    write_frames("color/{}.png");
    write_depth_frames("depth/{}.png");
    write_text("calibration.txt", "60 60 31.5 23.5");
  }

  void write_model(const Path& name) const {
    write_text(name / "cameras.txt", "1 PINHOLE 64 48 60 60 32 24\n");
    write_text(name / "images.txt", "1 1 0 0 0 0 0 0 1 0.png\n\n2 1 0 0 0 1 0 0 1 1.png\n\n");
    write_text(name / "points3D.txt", "");
  }

  void write_transforms(std::string_view image_directory) const {
    write_text("transforms.json", fmt::format(R"({{"fl_x": 60, "frames": [{{"file_path": "{}/0.png",
        "transform_matrix": [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0]]}}]}})",
                                              image_directory));
  }

  /// Writes the files that reconstruct() leaves after tracking a video.
  void write_workspace(const Path& name) const {
    pipeline::write_marker(directory / name);
    write_model(name / "sparse");
    for (const char* image : {"0.png", "1.png"}) write_image(name / "images" / image);
    write_text(name / "stereo/confidence_maps/0.png.geometric.bin", "");
    write_trajectory(directory / name / "trajectory.txt", std::vector<TimedPose>(frame_count));
  }

  [[nodiscard]] pipeline::Input open(const pipeline::InputOptions& options = {}, const Path& name = "") const {
    return pipeline::open_input(get_host_threads(), directory / name, options);
  }
  [[nodiscard]] InputKind detect_kind(const pipeline::InputOptions& options = {}, const Path& name = "") const {
    return get_input_kind(open(options, name));
  }
  [[nodiscard]] auto defer_open(const pipeline::InputOptions& options = {}, const Path& name = "") const {
    return [=, this] { return open(options, name); };
  }

  /// Returns the input files relative to `directory`.
  [[nodiscard]] std::vector<std::string> list_files(const pipeline::InputOptions& options = {},
                                                    const Path& name = "") const {
    std::vector<std::string> names;
    for (const Path& path : pipeline::list_input_files(open(options, name)))
      names.push_back(path.lexically_normal().lexically_relative(directory).string());
    return names;
  }

  /// Adds a workspace under each name that layout detection looks for, one at a time, and expects the same input.
  void expect_workspaces_are_ignored(const pipeline::InputOptions& options = {}) const {
    const InputKind expected_kind = detect_kind(options);
    const std::vector<std::string> expected_files = list_files(options);
    for (const Path name : {"dense",       "dense/0",     "colmap",     "sparse",         "sparse/0",    "stereo",
                            "Stereo/run",  "images",      "images/out", "images/7.png",   "frames",      "frames/out",
                            "rgb",         "color/7.png", "depth",      "depth/out",      "depth/7.png", "results",
                            "cams",        "visualize",   "cameras",    "image_0",        "image_2",     "mav0",
                            "pose",        "intrinsic",   "masks",      "7.png",          "run.json",    "traj.log",
                            "run_par.txt", "run.p",       "rgb.txt",    "transforms.json"}) {
      if (exists(directory / name)) continue;
      const Path created = directory / (exists(directory / *name.begin()) ? name : *name.begin());
      write_workspace(name);
      EXPECT_EQ(detect_kind(options), expected_kind) << name;
      EXPECT_EQ(list_files(options), expected_files) << name;
      remove_all(created);
    }
  }

  TemporaryDirectory root;
  Path directory = root / "capture";
  pipeline::InputOptions posed_only{.accepted_kinds = {InputKind::posed_images}};
  pipeline::InputOptions sequences_only{.accepted_kinds = {InputKind::video_sequence, InputKind::rgbd_sequence}};
  pipeline::InputOptions without_rgbd{.accepted_kinds = {InputKind::posed_images, InputKind::video_sequence}};
};

TEST_F(OpenInput, AColmapModelMakesImagesPosed) {
  write_frames("images/{}.png");
  EXPECT_EQ(detect_kind(), InputKind::video_sequence);
  EXPECT_THAT(defer_open(posed_only), throws_input_error("images without poses", "expected posed images"));
  create_directory(directory / "sparse");
  EXPECT_EQ(detect_kind(), InputKind::video_sequence);
  write_text("sparse/0/cameras.txt.tmp", "");
  EXPECT_THAT(defer_open(), throws_input_error("no model found"));
  write_model("sparse/0");
  EXPECT_EQ(detect_kind(), InputKind::posed_images);
  EXPECT_THAT(defer_open(sequences_only), throws_input_error("is a COLMAP project", "expected a video"));
}

TEST_F(OpenInput, ARecordingIsAVideoOnlyWithNoDepth) {
  write_recording();
  EXPECT_EQ(detect_kind(), InputKind::rgbd_sequence);
  EXPECT_EQ(detect_kind({.recording = {.no_depth = true}}), InputKind::video_sequence);
  EXPECT_THAT(defer_open(without_rgbd), throws_input_error("is an RGB-D recording", "`no_depth`"));
  EXPECT_THAT(defer_open({}, ".."), throws_input_error("contains recordings", "capture"));
}

TEST_F(OpenInput, AcceptedKindsSelectAmongSeveralLayouts) {
  write_recording();
  write_model("colmap/sparse/0");
  write_frames("images/{}.png");
  EXPECT_EQ(detect_kind(), InputKind::rgbd_sequence);
  EXPECT_EQ(detect_kind(without_rgbd), InputKind::posed_images);
  write_model("sparse");
  EXPECT_EQ(detect_kind(), InputKind::posed_images);
  EXPECT_EQ(detect_kind(sequences_only), InputKind::rgbd_sequence);
}

TEST_F(OpenInput, TransformsPrecedeOnlyANonstandardColmapModel) {
  write_frames("images/{}.png");
  write_transforms("images");
  const auto get_model_path = [&] { return std::get<pipeline::PosedImages>(open()).model_path; };
  write_model("colmap/sparse/0");
  EXPECT_EQ(get_model_path(), directory / "transforms.json");
  write_model("sparse/0");
  EXPECT_EQ(get_model_path(), directory / "sparse/0");
  EXPECT_THAT(defer_open({.image_directory = directory / "images"}, "transforms.json"),
              throws_input_error("transforms.json", "`images`"));
}

TEST_F(OpenInput, AnUnknownInputListsTheAcceptedKinds) {
  EXPECT_THAT(defer_open(), throws_input_error("no such file or directory", "posed images", "a video", "RGB-D"));
  write_text("notes.txt", "");
  EXPECT_THAT(defer_open(sequences_only), throws_input_error("no model, frames or depth images", "expected a video"));
}

TEST_F(OpenInput, NestedWorkspacesDoNotAffectFrames) {
  for (const char* pattern : {"{}.png", "images/{}.png", "frames/{}.png", "image/{}.png"}) {
    SCOPED_TRACE(pattern);
    write_frames(pattern);
    ASSERT_EQ(list_files().size(), frame_count);
    expect_workspaces_are_ignored();
    remove_all(directory);
  }
}

TEST_F(OpenInput, NestedWorkspacesDoNotAffectVideoDatasets) {
  write_frames("image_2/{}.png");
  expect_workspaces_are_ignored();
  remove_all(directory);
  write_frames("cam0/data/{}.png");
  write_text("cam0/data.csv", "0,0.png\n1,1.png\n");
  expect_workspaces_are_ignored();
}

TEST_F(OpenInput, NestedWorkspacesDoNotAffectARecording) {
  write_recording();
  expect_workspaces_are_ignored();
  expect_workspaces_are_ignored({.recording = {.no_depth = true}});
}

TEST_F(OpenInput, NestedWorkspacesDoNotAffectPosedImages) {
  write_frames("{}.png");
  for (int i = 0; i < frame_count; ++i) write_text(fmt::format("calib/{}.P", i), "60 0 32 0\n0 60 24 0\n0 0 1 0\n");
  expect_workspaces_are_ignored();
  remove_all(directory);
  write_frames("images/{}.png");
  write_model("");
  expect_workspaces_are_ignored();
}

TEST_F(OpenInput, ANestedExportOrInterruptedRunDoesNotAffectFrames) {
  write_frames("images/{}.png");
  const std::vector<std::string> expected_files = list_files();
  write_model("colmap/sparse/0");
  write_text("colmap/rayknit-export.json", "{}");
  create_directories(directory / "depth/.rayknit-work");
  EXPECT_EQ(list_files(), expected_files);
}

TEST_F(OpenInput, AFrameDirectoryThatReceivedATrajectoryIsStillRead) {
  write_frames("images/{}.png");
  pipeline::write_marker(directory / "images");
  EXPECT_THAT(list_files(), ElementsAre("images/0.png", "images/1.png", "images/2.png"));
  EXPECT_EQ(list_files({}, "images"), list_files());
}

TEST_F(OpenInput, AWorkspaceItselfIsPosedImages) {
  write_workspace("dense");
  EXPECT_THAT(std::get<pipeline::PosedImages>(open({}, "dense")).warnings, testing::IsEmpty());
  // Without a capture beside it, the workspace is also found from its parent.
  EXPECT_THAT(std::get<pipeline::PosedImages>(open()).warnings, ElementsAre(HasSubstr("a previous run")));

  // Screenshots, depth priors and a trainer's cameras are not a capture.
  directory /= "dense";
  const std::vector<std::string> expected_files = list_files();
  for (const char* name : {"snapshot00.png", "snapshot01.png"}) write_image(name);
  EXPECT_EQ(list_files(), expected_files);
  write_depth_frames("depth/{}.png");
  EXPECT_EQ(list_files(), expected_files);
  write_transforms("images");
  EXPECT_EQ(list_files(), expected_files);
}

TEST_F(OpenInput, ACaptureIsPreferredToOutputsInTheSameDirectory) {
  write_workspace("");
  write_frames("frames/{}.png");
  EXPECT_THAT(list_files(), ElementsAre("frames/0.png", "frames/1.png", "frames/2.png"));
  EXPECT_THAT(list_files(posed_only), testing::Contains("sparse/cameras.txt"));
  write_transforms("frames");
  EXPECT_THAT(list_files(), ElementsAre("frames/0.png", "transforms.json"));
  EXPECT_THAT(list_files(posed_only), testing::Contains("sparse/cameras.txt"));
}

TEST_F(OpenInput, InspectionReadsTheFramesBesideAWorkspace) {
  write_frames("images/{}.png");
  write_workspace("dense");
  const Context context({.device = "cpu"});
  const pipeline::Inspection inspection = pipeline::inspect_input(context, directory);
  EXPECT_EQ(inspection.layout, io::image_directory_layout);
  EXPECT_EQ(inspection.image_count, frame_count);
}

TEST_F(OpenInput, ListsTheFilesOfPosedImages) {
  write_model("sparse");
  write_frames("images/{}.png");
  write_image("masks/1.png");
  write_depth_frames("priors/{}.png");
  EXPECT_THAT(list_files({.depth_prior_directory = directory / "priors"}),
              ElementsAre("images/0.png", "images/1.png", "masks/1.png", "priors/0.png", "priors/1.png",
                          "sparse/cameras.txt", "sparse/images.txt", "sparse/points3D.txt"));
  EXPECT_THAT(list_files({.prepares_images = false}), testing::Not(testing::Contains("masks/1.png")));
  remove_all(directory);
  write_image("0.png");
  write_text("0.P", "60 0 32 0\n0 60 24 0\n0 0 1 0\n");
  EXPECT_THAT(list_files(), ElementsAre("0.P", "0.png"));
}

TEST_F(OpenInput, ListsTheFilesOfAStereoSequence) {
  for (const char* name : {"image_0/0.png", "image_0/1.png", "image_1/0.png", "image_1/1.png"}) write_image(name);
  write_text("times.txt", "0\n1\n");
  write_text("calib.txt", "P0: 60 0 32 0 0 60 24 0 0 0 1 0\nP1: 60 0 32 -6 0 60 24 0 0 0 1 0\n");
  EXPECT_THAT(list_files(), ElementsAre("calib.txt", "image_0/0.png", "image_0/1.png", "image_1/0.png", "image_1/1.png",
                                        "times.txt"));
}

TEST_F(OpenInput, ListsAVideoFileAndItsCalibration) {
  if (!has_ffmpeg()) GTEST_SKIP() << "needs ffmpeg";
  write_frames("{}.png");
  write_text("lens.txt", "60 60 31.5 23.5");
  ASSERT_EQ(run_shell(directory, "ffmpeg -nostdin -v error -i %d.png -c:v ffv1 clip.mkv").status, 0);
  EXPECT_THAT(list_files({.recording = {.calibration = directory / "lens.txt"}}, "clip.mkv"),
              ElementsAre("clip.mkv", "lens.txt"));
}

TEST_F(OpenInput, ListsTheFilesOfARecording) {
  write_recording();
  write_text("depth.txt", "0.5 depth/0.png\n");
  write_text("rgb.txt", "0.5 color/1.png\n");
  write_text("groundtruth.txt", "0.5 0 0 0 0 0 0 1\n");
  EXPECT_THAT(
      list_files({.recording = {.units_per_metre = 1000}}),
      UnorderedElementsAre("calibration.txt", "color/1.png", "depth/0.png", "depth.txt", "groundtruth.txt", "rgb.txt"));
  for (const char* name : {"depth.txt", "rgb.txt"}) remove(directory / name);
  write_text("pose/1.txt", "1 0 0 0 0 1 0 0 0 0 1 0 0 0 0 1\n");
  EXPECT_THAT(list_files(), testing::Contains("pose/1.txt"));
}

/// Tests of the values that the readers of posed images return.
class PosedInput : public OpenInput {
 protected:
  using Json = nlohmann::json;

  [[nodiscard]] pipeline::PosedImages open_posed(const Path& name = "") const {
    return std::get<pipeline::PosedImages>(open({}, name));
  }

  /// Opens a transforms.json of one image of 64 x 48 pixels, after merging the keys into the top level and the frame.
  [[nodiscard]] pipeline::PosedImages open_transforms(std::string_view root_keys,
                                                      std::string_view frame_keys = "{}") const {
    write_image("images/0.png");
    write_transforms("images");
    Json transforms = Json::parse(read_file(directory / "transforms.json"));
    transforms.merge_patch(Json::parse(root_keys));
    transforms["frames"][0].merge_patch(Json::parse(frame_keys));
    write_text("transforms.json", transforms.dump());
    return open_posed();
  }

  /// The left half of the mask is white, and the right half is black.
  void write_mask(const Path& name) const {
    Photo mask(64, 48);
    for (int i = 0; i < 64 * 48; ++i) mask.values[i] = i % 64 < 32 ? rgba(255, 255, 255) : rgba(0, 0, 0);
    write_photo(directory / name, mask);
  }
};

TEST_F(PosedInput, DistortionParamsAreInNerfstudiosOrder) {
  const auto get_coefficients = [&](std::string_view keys) {
    const std::vector<double> parameters = open_transforms(keys).get_camera(0).parameters;
    return std::vector(parameters.begin() + 4, parameters.end());
  };
  EXPECT_THAT(get_coefficients(R"({"distortion_params": [0.1, 0.2, 0.3, 0, 0.01, 0.02]})"),
              ElementsAre(0.1, 0.2, 0.01, 0.02, 0.3, 0, 0, 0));
  EXPECT_THAT(
      get_coefficients(R"({"camera_model": "OPENCV_FISHEYE", "distortion_params": [0.1, 0.2, 0.3, 0.4, 0, 0]})"),
      ElementsAre(0.1, 0.2, 0.3, 0.4));
  EXPECT_THAT(get_coefficients(R"({"k1": 0.1, "k4": 0.4, "k5": 0.5, "k6": 0.6})"),
              ElementsAre(0.1, 0, 0, 0, 0, 0.4, 0.5, 0.6));
  EXPECT_THAT(get_coefficients(
                  R"({"camera_model": "FISHEYE624", "distortion_params": [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12]})"),
              ElementsAre(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12));
  EXPECT_THAT([&] { return get_coefficients(R"({"distortion_params": [0.1, 0.2]})"); },
              throws_input_error("frame 0", "distortion_params has 2 values"));
}

TEST_F(PosedInput, K4IsTheCoefficientOfTheEighthPowerOfTheRadius) {
  for (const std::array<double, 4>& k :
       std::vector<std::array<double, 4>>{{0, 0, 0, 0.1}, {-0.13, 0.11, -0.04, 0.01}, {0.2, -0.9, 1.6, -1}}) {
    const Json keys = {{"w", 4000},  {"h", 3000},  {"fl_x", 3500}, {"k1", k[0]},
                       {"k2", k[1]}, {"k3", k[2]}, {"k4", k[3]}};
    const pipeline::PosedImages images = open_transforms(keys.dump());
    for (int i = 0; i <= 20; ++i) {
      // The image's corner is near r = 0.7. The reader warns about errors of 0.1 pixels of the full size.
      const double r = 0.035 * i, s = r * r;
      const double expected = 2000 + 3500 * r * (1 + s * (k[0] + s * (k[1] + s * (k[2] + s * k[3]))));
      EXPECT_NEAR(images.get_camera(0).resized(4000, 3000).project({r, 0, 1}).value().x, expected, 0.1)
          << k[3] << ' ' << r;
    }
  }
}

TEST_F(PosedInput, InstantNgpKeysAreReadOrReported) {
  EXPECT_NEAR(open_transforms(R"({"fl_x": null, "x_fov": 90})").get_camera(0).paraxial().fy, 32, 1e-12);
  EXPECT_EQ(open_transforms(R"({"fl_x": null, "fl_y": 50})").get_camera(0).paraxial().fx, 50);
  EXPECT_NEAR(open_transforms("{}", R"({"x_fov": 90})").get_camera(0).paraxial().fx, 32, 1e-12);
  EXPECT_EQ(open_transforms(R"({"latlong": true})").get_camera(0).model, CameraModel::equirectangular);
  EXPECT_THAT(open_transforms("{}", R"({"depth_path": "d.png"})").depth_prior_paths, ElementsAre(directory / "d.png"));
  EXPECT_THAT(open_transforms(R"({"white_transparent": true, "black_transparent": false})").warnings,
              ElementsAre(HasSubstr("white_transparent is ignored")));
  EXPECT_THAT([&] { return open_transforms(R"({"orthographic": true})"); }, throws_input_error("orthographic"));
}

TEST_F(PosedInput, AUniformScaleOfThePoseIsRemoved) {
  const auto read_pose = [&](std::string_view matrix) {
    return open_transforms("{}", fmt::format(R"({{"transform_matrix": {}}})", matrix))
        .model.images[0]
        .camera_from_world;
  };
  const Pose pose = read_pose("[[0, -0.25, 0, 1], [0.25, 0, 0, 2], [0, 0, 0.25, 3], [0, 0, 0, 1]]");
  EXPECT_LT(norm(pose * Vec3d{1, 3, 1} - Vec3d{1, 0, 2}), 1e-12);
  EXPECT_THAT([&] { return read_pose("[[2, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0]]"); },
              throws_input_error("lengths 2, 1 and 1"));
  EXPECT_THAT([&] { return read_pose("[[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [1, 2, 3, 1]]"); },
              throws_input_error("transpose"));
}

TEST_F(PosedInput, MvsnetCamerasMayHaveLabelsAndAScale) {
  write_image("images/0.png");
  write_text("cams/0_cam.txt",
             "extrinsic\n2 0 0 2\n0 2 0 4\n0 0 2 6\n0 0 0 1\n\nintrinsic\n60 0 31.5\n0 60 23.5\n0 0 1\n\ndepth "
             "range\n425 905");
  const pipeline::PosedImages images = open_posed();
  EXPECT_LT(norm(images.model.images[0].camera_from_world.translation - Vec3d{1, 2, 3}), 1e-12);
  EXPECT_NEAR(images.get_camera(0).paraxial().fx, 60, 1e-12);
}

TEST_F(PosedInput, AProjectionMatrixKeepsItsSkew) {
  write_image("0.png");
  write_text("0.P", "60 5 31.5 0\n0 50 23.5 0\n0 0 1 0\n");
  const Camera camera = open_posed().get_camera(0);
  EXPECT_EQ(camera.model, CameraModel::skewed_pinhole);
  EXPECT_THAT(camera.parameters, testing::Pointwise(testing::DoubleNear(1e-9), {60, 50, 32, 24, 5}));
}

TEST_F(PosedInput, ListedImagesThatDoNotExistAreSkipped) {
  write_image("b.png");
  const std::string_view camera = "60 0 32 0 60 24 0 0 1 1 0 0 0 1 0 0 0 1 0 0 0";
  write_text("a_par.txt", fmt::format("2\na.png {0}\nb.png {0}\n", camera));
  EXPECT_THAT(open_posed().get_image_names(), ElementsAre("b.png"));
  const std::string_view matrix = R"("transform_matrix": [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0]])";
  write_text("transforms.json",
             fmt::format(R"({{"fl_x": 60, "frames": [{{"file_path": "a", {0}}}, {{"file_path": "b", {0}}},
      {{"file_path": "c.png", "w": 64, "h": 48, {0}}}]}})",
                         matrix));
  EXPECT_THAT(open_posed().get_image_names(), ElementsAre("b.png"));
  EXPECT_THAT(open_posed().warnings, ElementsAre(HasSubstr("2 of the 3 listed images do not exist")));
  remove(directory / "b.png");
  EXPECT_THAT(defer_open(), throws_input_error("3 of the 3 listed images do not exist"));
}

TEST_F(PosedInput, TheNumberedModelWithTheMostImagesIsUsed) {
  write_frames("images/{}.png");
  for (const char* name : {"sparse/0", "sparse/2", "sparse/10"}) write_model(name);
  write_text("sparse/0/images.txt",
             "# One image\n1 1 0 0 0 0 0 0 1 2.png\n1 1 -1 2 2 -1 3 3 -1 4 4 -1 5 5 -1 6 6 -1\n");
  EXPECT_EQ(open_posed().model_path, directory / "sparse/2");
  EXPECT_THAT(open_posed().warnings, ElementsAre(testing::AllOf(HasSubstr("of 3 models"), HasSubstr("sparse/0"))));
  EXPECT_EQ(open_posed("sparse").model_path, directory / "sparse/2");
  EXPECT_EQ(io::find_bundle_directory(directory), directory / "sparse/2");
  EXPECT_EQ(io::find_bundle_directory(directory / "sparse/0"), directory / "sparse/0");
  EXPECT_THAT(open_posed("sparse/0").get_image_names(), ElementsAre("2.png"));
  write_colmap_model(get_host_threads(), directory / "sparse/1", open_posed().model, ModelEncoding::binary);
  EXPECT_EQ(open_posed().model_path, directory / "sparse/1");
}

TEST_F(PosedInput, AnImageNameWithALineBreakIsRejected) {
  write_image("a\nb.png");
  write_text("a\nb.P", "60 0 32 0\n0 60 24 0\n0 0 1 0\n");
  EXPECT_THAT(defer_open(), throws_input_error(R"("a\nb.png")", "line break"));
}

TEST_F(PosedInput, MasksAreFoundInAnyFormat) {
  write_model("sparse");
  write_frames("images/{}.png");
  write_text("masks/0.npy", "");
  EXPECT_THAT(open_posed().warnings, ElementsAre(HasSubstr("0.npy")));
  write_mask("masks/0.TIF");
  write_text("masks/1.pgm", "P5 1 1 255 x");
  EXPECT_THAT(open_posed().mask_paths, ElementsAre(directory / "masks/0.TIF", directory / "masks/1.pgm"));
  write_mask("masks/0.png");
  EXPECT_EQ(open_posed().mask_paths[0], directory / "masks/0.png");
}

TEST_F(PosedInput, ADynamicMaskExcludesItsNonzeroPixels) {
  write_model("sparse");
  Photo photo(64, 48);
  std::ranges::fill(photo.values, rgba(9, 9, 9));
  for (const char* name : {"images/0.png", "images/1.png"}) write_photo(directory / name, photo);
  write_mask("images/0.mask.png");
  write_mask("images/dynamic_mask_1.png");
  const pipeline::PosedImages images = open_posed();
  const auto get_alphas = [&](std::size_t i) {
    return std::array{images.read_photo(i).at(8, 8) >> 24, images.read_photo(i).at(56, 8) >> 24};
  };
  EXPECT_THAT(get_alphas(0), ElementsAre(255, 0));
  EXPECT_THAT(get_alphas(1), ElementsAre(0, 255));
}

TEST_F(PosedInput, SparsePointsDecideOrientationTagsThatKeepTheSize) {
  const SyntheticScene scene = render_small_scene(4, 160, 120);
  write_project(get_host_threads(), directory, scene);
  const auto write_tagged = [&](std::size_t i, const Photo& photo, char orientation) {
    std::string exif(
        "\xff\xe1\0\x22"
        "Exif\0\0"
        "MM\0*\0\0\0\x08"
        "\0\1"
        "\1\x12\0\3\0\0\0\1\0?\0\0"
        "\0\0\0\0",
        36);
    exif[exif.find('?')] = orientation;
    write_text("images" / Path(scene.model.images[i].name), encode_jpeg(photo).insert(2, exif));
  };
  // Orientations 2 to 4 are their own inverses.
  for (const char orientation : {2, 3, 4}) {
    for (const std::size_t i : {1, 3}) write_tagged(i, upright(scene.photos[i], orientation), orientation);
    EXPECT_TRUE(open_posed().applies_orientation) << int{orientation};
    for (const std::size_t i : {1, 3}) write_tagged(i, scene.photos[i], orientation);
    EXPECT_FALSE(open_posed().applies_orientation) << int{orientation};
    EXPECT_THAT(open_posed().warnings, testing::IsEmpty());
  }
  for (std::size_t i = 0; i < 4; ++i) write_tagged(i, upright(scene.photos[i], 3), 3);
  EXPECT_TRUE(open_posed().applies_orientation);

  Model model = scene.model;
  model.points.clear();
  for (PosedImage& image : model.images) image.keypoints.clear();
  write_colmap_model(get_host_threads(), directory / "sparse", model, ModelEncoding::text);
  EXPECT_FALSE(open_posed().applies_orientation);
  EXPECT_THAT(open_posed().warnings, ElementsAre(HasSubstr("orientation tags of 4 images are not applied")));
}

}  // namespace
}  // namespace rayknit
