#include "rayknit/pipeline/adjust.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <sstream>

#include "rayknit/io/colmap_model.h"
#include "rayknit/pipeline/adjust_model.h"
#include "rayknit/pipeline/reconstruct.h"
#include "rayknit/scene/model_bundle.h"
#include "support/bundles.h"
#include "support/command.h"
#include "support/scenes.h"

namespace rayknit {
namespace {

class AdjustModel : public DeviceTest {
 protected:
  /// Perturbs the courtyard's model, and gives it non-consecutive point ids and keypoints without a point.
  AdjustModel() {
    for (SparsePoint& point : scene.model.points) point.id = 3 * point.id + 1000;
    for (PosedImage& image : scene.model.images) {
      for (Keypoint& keypoint : image.keypoints) keypoint.point_id = 3 * keypoint.point_id + 1000;
      image.keypoints.push_back({{1.25, 2.5}});
    }
    Bundle bundle = make_bundle(scene.model);
    BundleGenerator().perturb_bundle(bundle, 0.003);
    update_model(bundle, scene.model);
  }

  Model adjust_files(const AdjustModelOptions& options = {}) {
    write_colmap_model(get_host_threads(), directory / "in", scene.model, ModelEncoding::binary);
    report = adjust(get_context(), directory / "in", directory / "out", options);
    return read_colmap_model(get_host_threads(), directory / "out");
  }

  Path write_list(const std::string& text) {
    Path path = directory / fmt::format("list{}.txt", ++list_count);
    write_file(path, text);
    return path;
  }

  SyntheticScene scene = render_small_scene(6, 240, 180);
  TemporaryDirectory directory;
  Report report;
  int list_count = 0;
};
RUN_ON(AdjustModel, get_backend_devices());

/// Returns the files of `model` in the text encoding, which writes every value exactly.
std::map<std::string, std::string> serialize_model(const Model& model) {
  const TemporaryDirectory directory;
  write_colmap_model(get_host_threads(), directory.path(), model, ModelEncoding::text);
  return read_directory_files(directory.path());
}

/// Returns the files of `model`, with the parameters that adjustment changes set to constants.
std::map<std::string, std::string> serialize_without_parameters(Model model) {
  for (auto& [id, camera] : model.cameras) camera.parameters[0] = camera.parameters[1] = 1;
  for (PosedImage& image : model.images) image.camera_from_world = {};
  for (SparsePoint& point : model.points) point = {point.id, {0, 0, 0}, point.colour, 0, point.track};
  return serialize_model(model);
}

TEST_P(AdjustModel, PreservesEverythingButTheParameters) {
  const Model model = adjust_files();
  EXPECT_EQ(find_colmap_model(directory / "out"), ModelEncoding::binary);
  EXPECT_TRUE(serialize_without_parameters(model) == serialize_without_parameters(scene.model));
  EXPECT_LT(compute_reference_cost(make_bundle(model)), 1e-6);
  const auto stage = nlohmann::json::parse(report.json())["stages"]["adjust"];
  EXPECT_GT(stage["initial_cost"], 1000);
  EXPECT_EQ(stage["images"][5]["name"], "view05.jpg");
  EXPECT_GT(stage["trace"][1]["seconds"], stage["trace"][0]["seconds"]);
}

TEST_P(AdjustModel, UpdatesRigsAndFrames) {
  const std::vector<PosedImage>& images = scene.model.images;
  const Sensor first{SensorType::camera, 1};
  const Sensor second{SensorType::camera, 2};
  const Pose second_from_first = images[1].camera_from_world * images[0].camera_from_world.inverse();
  scene.model.rigs = {{9, {{first, Pose{}}, {{SensorType::imu, 4}, std::nullopt}, {second, second_from_first}}}};
  scene.model.frames = {{5, 9, images[0].camera_from_world, {{first, 1}, {second, 2}}}};
  const Model model = adjust_files();
  EXPECT_LT(compute_reference_cost(make_bundle(model)), 1e-6);
  EXPECT_EQ(model.rigs.at(0).mounts.size(), 3);

  // A reader without rig support gets the same poses.
  remove(directory / "out/rigs.bin");
  remove(directory / "out/frames.bin");
  EXPECT_LT(compute_reference_cost(read_bundle(get_host_threads(), directory / "out").bundle), 1e-6);
}

TEST_P(AdjustModel, ListFilesSelectSharedAndConstantParameters) {
  const SparsePoint constant_point = scene.model.points[4];
  const Model model = adjust_files({.intrinsics_groups = write_list("view01.jpg a\nview02.jpg a\n"),
                                    .constant_images = write_list("view05.jpg\n"),
                                    .constant_points = write_list(std::to_string(constant_point.id))});
  EXPECT_EQ(model.images[2].camera_id, model.images[1].camera_id);
  EXPECT_NE(model.images[3].camera_id, model.images[1].camera_id);
  EXPECT_EQ(model.cameras.at(6), scene.model.cameras.at(6));
  EXPECT_EQ(model.images[5].camera_from_world.translation.x, scene.model.images[5].camera_from_world.translation.x);
  EXPECT_EQ(model.points[4].position.x, constant_point.position.x);
  EXPECT_NEAR(compute_reference_cost(make_bundle(model)), report.adjust.value().final_cost, 1e-8);
}

TEST_P(AdjustModel, RemovesOutliersFromTracksAndKeepsTheirKeypoints) {
  const auto find_point_with_track_length = [&](std::size_t count) {
    return *std::ranges::find(scene.model.points, count, [](const SparsePoint& point) { return point.track.size(); });
  };
  const SparsePoint short_track_point = find_point_with_track_length(2);
  const SparsePoint long_track_point = find_point_with_track_length(6);
  for (const Observation observation : {short_track_point.track[0], long_track_point.track[0]})
    scene.model.images[observation.image_id - 1].keypoints[observation.keypoint].pixel.y += 30;
  const Model model = adjust_files({.solver = {.max_error_px = 2}});
  EXPECT_EQ(report.adjust.value().count_of(Use::outlier), 3);
  EXPECT_EQ(std::ranges::count(model.points, short_track_point.id, &SparsePoint::id), 0);
  EXPECT_EQ(std::ranges::find(model.points, long_track_point.id, &SparsePoint::id)->track.size(), 5);
  EXPECT_EQ(model.images[0].keypoints.size(), scene.model.images[0].keypoints.size());
  EXPECT_EQ(model.images[0].keypoints[long_track_point.track[0].keypoint].point_id, no_point);
}

TEST_P(AdjustModel, GpsPriorsGiveEastNorthUpMeters) {
  const Model truth = render_small_scene(6, 32, 24).model;
  std::string text;
  for (const PosedImage& image : truth.images) {
    // The courtyard is scaled by 10, with x east, z north and y down.
    const Vec3d position = 10. * image.camera_from_world.centre();
    text += fmt::format("{},{},{},{},0.1\n", image.name, 45 + position.z / 111132, 7 + position.x / 78847,
                        300 - position.y);
  }
  const Model model = adjust_files({.gps = write_list(text)});
  const Vec3d expected =
      10. * (truth.images[5].camera_from_world.centre() - truth.images[0].camera_from_world.centre());
  EXPECT_LT(norm(model.images[5].camera_from_world.centre() - Vec3d{expected.x, expected.z, -expected.y}), 0.02);
  EXPECT_NEAR(report.adjust.value().geodetic_origin.value().x, 45, 1e-3);

  // An outlier on the first line does not become the origin.
  const Model with_outlier = adjust_files({.gps = write_list(replace_all(text, "view00.jpg,4", "view00.jpg,-4"))});
  EXPECT_NEAR(report.adjust.value().geodetic_origin.value().x, 45, 1e-3);
  EXPECT_THAT(report.warnings, testing::Contains(testing::HasSubstr("that of view00.jpg")));
  const auto compute_baseline = [](const Model& input) {
    return input.images[5].camera_from_world.centre() - input.images[0].camera_from_world.centre();
  };
  EXPECT_LT(norm(compute_baseline(with_outlier) - compute_baseline(model)), 0.02);

  // The model in memory has the origin. Adjusting it again keeps the origin, unless priors define other coordinates.
  pipeline::adjust_posed_model(get_context(), scene.model, {.gps = write_list(text)}, report);
  EXPECT_TRUE(serialize_model(scene.model) == serialize_model(model));
  pipeline::adjust_posed_model(get_context(), scene.model, {}, report);
  EXPECT_NEAR(scene.model.coordinate_system.geodetic_origin.value().x, 45, 1e-3);
  pipeline::adjust_posed_model(get_context(), scene.model, {.priors = write_list("view00.jpg 1 2 3\n")}, report);
  EXPECT_FALSE(scene.model.coordinate_system.geodetic_origin);
}

TEST_P(AdjustModel, InMemoryResultEqualsTheFileResult) {
  for (const std::size_t i : {3, 10, 17}) {
    const Observation observation = scene.model.points[i].track[0];
    scene.model.images[observation.image_id - 1].keypoints[observation.keypoint].pixel.y += 30;
  }
  const AdjustOptions solver{.max_error_px = 2};
  Model model = scene.model;
  const Keypoint* const keypoints = model.images[0].keypoints.data();
  const AdjustSummary summary = adjust_model(get_context(), model, solver);
  EXPECT_GE(std::ranges::count(summary.uses, Use::outlier), 3);
  EXPECT_TRUE(serialize_model(model) == serialize_model(adjust_files({.solver = solver})));
  // A copy of the model would have new arrays.
  EXPECT_EQ(model.images[0].keypoints.data(), keypoints);

  const AdjustModelOptions options{.solver = solver,
                                   .intrinsics_groups = write_list("view01.jpg a\nview02.jpg a\n"),
                                   .constant_images = write_list("view05.jpg\n"),
                                   .constant_points = write_list(std::to_string(scene.model.points[4].id))};
  model = scene.model;
  Report memory_report;
  pipeline::adjust_posed_model(get_context(), model, options, memory_report);
  EXPECT_TRUE(serialize_model(model) == serialize_model(adjust_files(options)));
  EXPECT_EQ(memory_report.adjust.value().use_counts, report.adjust.value().use_counts);
  EXPECT_EQ(memory_report.adjust.value().points, report.adjust.value().points);
}

TEST_P(AdjustModel, FailureLeavesTheModelInMemoryUnchanged) {
  Model model = scene.model;
  const Context cancelling = make_context({.progress = [](std::string_view, double) { throw Error("cancelled"); }});
  EXPECT_THROW(adjust_model(cancelling, model), Error);
  EXPECT_THROW(pipeline::adjust_posed_model(cancelling, model, {.shared_intrinsics = true}, report), Error);
  EXPECT_TRUE(serialize_model(model) == serialize_model(scene.model));
}

TEST_P(AdjustModel, AdjustmentImprovesStereo) {
  // The filter keeps most depth despite the fixture's error, so this doubles it.
  Bundle bundle = make_bundle(scene.model);
  BundleGenerator().perturb_bundle(bundle, 0.003);
  update_model(bundle, scene.model);
  write_project(get_host_threads(), directory / "project", scene);
  const auto input_files = read_directory_files(directory / "project");
  const auto count_supported_pixels = [&](const ReconstructOptions& options) {
    report = reconstruct(get_context(), directory / "project", directory / "dense", options);
    return static_cast<double>(report.stereo.value().counts.supported);
  };
  const double unadjusted_count = count_supported_pixels({});
  EXPECT_GT(count_supported_pixels({.adjust = AdjustModelOptions{}}), 1.2 * unadjusted_count);
  const Report written = pipeline::parse_report(read_file(directory / "dense/report.json")).value();
  EXPECT_TRUE(written.adjust && written.stereo && written.fuse && written.mesh);
  EXPECT_TRUE(read_directory_files(directory / "project") == input_files);
}

TEST_P(AdjustModel, CommandInfersTheFormatFromTheOutputName) {
  adjust_files();
  const auto run_command = [&](std::string_view arguments) {
    return run_rayknit(directory, fmt::format("{} --device {}", arguments, GetParam()));
  };
  EXPECT_THAT(run_command("adjust in -o a.nvm").err, testing::HasSubstr("--distortion measurement"));
  const CommandResult result =
      run_command("adjust in -o a.nvm --distortion measurement --shared-intrinsics --loss Huber --json");
  EXPECT_LT(nlohmann::json::parse(result.out)["stages"]["adjust"]["rms_px"], 1e-3);
  EXPECT_TRUE(read_file(directory / "a.nvm").starts_with("NVM_V3"));
  EXPECT_EQ(run_command("adjust a.nvm -o text --to colmap-text --distortion none --structure-only").status, 0);
  EXPECT_TRUE(exists(directory / "text/points3D.txt"));
  EXPECT_EQ(run_command("adjust in -o a.nvm/inside/").status, 1);
  EXPECT_EQ(run_command("reconstruct in -o dense --loss huber").status, 2);
}

struct CameraCase {
  Camera camera;
  double start_cost = 0;
  double final_cost = 0;
};

std::vector<CameraCase> read_camera_cases() {
  std::istringstream table(read_file(get_test_data_path("models/sceaux-camera-models.csv")));
  std::vector<CameraCase> camera_cases;
  for (std::string line_remainder, name; std::getline(table, line_remainder) && std::getline(table, name, ',');) {
    CameraCase& camera_case = camera_cases.emplace_back();
    camera_case.camera.model = find_camera_model(name).value();
    camera_case.camera.parameters.resize(get_parameter_count(camera_case.camera.model));
    for (double& parameter : camera_case.camera.parameters) table >> parameter;
    (table.ignore() >> camera_case.start_cost).ignore() >> camera_case.final_cost;
  }
  return camera_cases;
}

using RealModels = DeviceTest;
RUN_ON(RealModels, get_backend_devices());

TEST_P(RealModels, LoadAndAdjustToTheirKnownCosts) {
  SKIP_WITHOUT_TEST_DATA();
  const TemporaryDirectory directory;
  for (const char* name : {"sceaux-text", "sceaux-rigs-bin"}) {
    const std::string archive = get_test_data_path(fmt::format("models/{}.tar.xz", name));
    ASSERT_EQ(run_shell(directory, fmt::format("tar -xf '{}'", archive)).status, 0);
  }
  copy(directory / "sceaux-text", directory / "rigs-text");
  copy(get_test_data_path("models/sceaux-rigs-text"), directory / "rigs-text");
  // For a model without a known minimum, the initial cost is the bound.
  for (const auto& [path, start, minimum] : std::vector<std::tuple<Path, double, double>>{
           {get_test_data_path("models/sceaux-bin"), 11815.4234, 11809.1427},
           {directory / "sceaux-text", 11907.0371, 11890.0459},
           {directory / "sceaux-rigs-bin", 11907.0371, 11890.0459},
           {directory / "rigs-text", 11907.0371, 11890.0459},
           {get_test_data_path("models/sceaux-corner-origin.nvm.xz"), 51880.03, 51880},
           {get_test_data_path("models/visualsfm-22.nvm"), 2533.72026, 2533.72},
           {get_test_data_path("models/kermit.out"), 247.943396, 247.9},
           {get_test_data_path("bal/problem-49-7776-pre.txt.bz2"), 850912.4607, 13344.25},
           {get_test_data_path("bal/problem-21-11315-pre.txt.bz2"), 4413239.314, 30378.64},
           {get_test_data_path("bal/problem-16-22106-pre.txt.bz2"), 4185659.518, 18033.91}}) {
    const TemporaryDirectory output_directory;
    const AdjustReport stage = adjust(get_context(), path, output_directory / "model").adjust.value();
    EXPECT_NEAR(stage.initial_cost / start, 1, 1e-7) << path;
    EXPECT_LT(stage.final_cost, minimum * (1 + 1e-8)) << path;
    const AdjustReport second_report =
        adjust(get_context(), output_directory / "model", output_directory / "model", {.solver = {.max_iterations = 0}})
            .adjust.value();
    EXPECT_NEAR(second_report.initial_cost / stage.final_cost, 1, 1e-8) << path;
  }
}

TEST_P(RealModels, EachCameraModelReachesColmapsMinimum) {
  SKIP_WITHOUT_TEST_DATA();
  const Bundle start = read_bundle(get_host_threads(), get_test_data_path("models/sceaux-bin")).bundle;
  const std::vector<CameraCase> camera_cases = read_camera_cases();
  for (const CameraCase& camera_case : camera_cases) {
    Bundle bundle = start;
    bundle.cameras = {{camera_case.camera}};
    const AdjustSummary summary = adjust(get_context(), bundle);
    // The table has nine significant digits.
    EXPECT_NEAR(summary.initial_cost / camera_case.start_cost, 1, 1e-8)
        << get_camera_model_name(camera_case.camera.model);
    EXPECT_LT(summary.final_cost, camera_case.final_cost * (1 + 1e-8))
        << get_camera_model_name(camera_case.camera.model);
  }
  EXPECT_EQ(camera_cases.size(), 12);
}

}  // namespace
}  // namespace rayknit
