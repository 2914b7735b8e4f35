#include "rayknit/pipeline/reconstruct.h"

#include <nlohmann/json.hpp>

#include "rayknit/io/colmap_map.h"
#include "rayknit/io/colmap_model.h"
#include "rayknit/io/photo.h"
#include "rayknit/pipeline/input/inspect.h"
#include "rayknit/pipeline/report/self_test.h"
#include "support/files.h"
#include "support/scenes.h"

namespace rayknit {
namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::Key;
using testing::Not;

class Reconstruct : public DeviceTest {
 protected:
  Report run_reconstruct(const ReconstructOptions& options = {}) {
    write_project(get_host_threads(), input, scene);
    return reconstruct(get_context(), input, output, options);
  }

  [[nodiscard]] Image<float> read_depth(const std::string& name) const {
    return read_colmap_map(output / "stereo/depth_maps" / (name + ".geometric.bin"), 1);
  }

  SyntheticScene scene = render_small_scene(4, 160, 120);
  TemporaryDirectory directory;
  Path input = directory / "my input";
  Path output = directory / "résultat";
};
RUN_ON(Reconstruct, get_backend_devices());

TEST_P(Reconstruct, WritesAColmapWorkspace) {
  scene.model.images[1].name = "sub directory/Château 1.PNG";
  const Report report = run_reconstruct({.keep_unfiltered = true});
  const auto files = read_directory_files(output);
  for (const char* name :
       {"images/view00.jpg", "images/sub directory/Château 1.PNG", "sparse/points3D.txt",
        "stereo/depth_maps/view00.jpg.photometric.bin", "stereo/normal_maps/view03.jpg.geometric.bin",
        "stereo/confidence_maps/view03.jpg.geometric.bin", "stereo/fusion.cfg", "fused.ply.vis"}) {
    EXPECT_TRUE(files.contains(name)) << name;
  }
  EXPECT_THAT(files.at("fused.ply"), HasSubstr("element vertex " + std::to_string(report.fuse.value().points) + "\n"));
  const Image<float> map = read_depth("sub directory/Château 1.PNG");
  EXPECT_GT(synthetic::score_depth({&map, 1}, {&scene.truth[1], 1}).within_1_percent, 0.75);

  const auto json = nlohmann::json::parse(files.at("report.json"));
  EXPECT_EQ(json["device"], get_context().device());
  EXPECT_EQ(json["stages"]["stereo"]["megapixels"], 4 * 160 * 120 / 1e6);
  EXPECT_GT(json["seconds"], json["stages"]["stereo"]["seconds"]);
  EXPECT_GT(json["peak_memory_bytes"], 1'000'000);

  std::vector<std::string> span_names;
  double end_seconds = 0;
  for (const TimelineSpan& span : pipeline::parse_report(files.at("report.json")).value().timeline) {
    span_names.push_back(span.name);
    EXPECT_EQ(span.start_seconds, end_seconds);
    EXPECT_GE(span.seconds, 0);
    end_seconds += span.seconds;
  }
  EXPECT_EQ(end_seconds, report.seconds);
  EXPECT_THAT(span_names, testing::IsSupersetOf({"input", "stereo", "fuse", "mesh", "texture", "write"}));
}

TEST_P(Reconstruct, UndistortsPhotos) {
  const Camera camera{CameraModel::opencv, 240, 180, {235, 230, 122, 88, -0.2, 0.05, 0.002, -0.001}};
  scene = render_scene(get_host_threads(), {std::vector(4, camera)});
  run_reconstruct();
  const Camera output_camera = read_colmap_model(get_host_threads(), output / "sparse").cameras.at(2);
  ASSERT_EQ(output_camera.model, CameraModel::pinhole);
  EXPECT_EQ(read_photo(output / "images/view01.jpg").width, output_camera.width);
  const Image<float> map = read_depth("view01.jpg");
  const DepthScore score = synthetic::score_depth(
      {&map, 1}, {&render_scene(get_host_threads(), {std::vector(4, output_camera)}).truth[1], 1});
  EXPECT_GT(score.within_1_percent, 0.8);
}

TEST_P(Reconstruct, ReducesImagesOnRequestAndLeavesNoOldResults) {
  run_reconstruct({.max_image_size = 100, .keep_unfiltered = true});
  EXPECT_EQ(read_depth("view00.jpg").width, 100);
  EXPECT_EQ(read_colmap_model(get_host_threads(), output / "sparse").cameras.at(1).height, 75);
  run_reconstruct({.quality = Quality::fast});
  EXPECT_EQ(read_depth("view00.jpg").width, 80);
  EXPECT_THAT(read_directory_files(output), Not(Contains(Key(HasSubstr("photometric")))));
}

TEST_P(Reconstruct, StereoThenFuseGivesTheSameCloudAndBothReports) {
  const auto point_count = static_cast<double>(run_reconstruct().fuse.value().points);
  stereo(get_context(), input, output);
  EXPECT_FALSE(exists(output / "fused.ply"));
  // The files hold depths and normals, which round differently from planes.
  EXPECT_NEAR(fuse(get_context(), output).fuse.value().points, point_count, 0.002 * point_count);
  const Report report = pipeline::parse_report(read_file(output / "report.json")).value();
  EXPECT_TRUE(report.stereo && report.fuse && !report.mesh);
}

TEST_P(Reconstruct, TextureReadsTheOriginalPhotosAndProtectsEditedFiles) {
  const double texel_size = run_reconstruct({.max_image_size = 80}).texture.value().texel_size;
  const auto get_texel_ratio = [&](const TextureOptions& options) {
    return texture(get_context(), output, options).texture.value().texel_size / texel_size;
  };
  EXPECT_NEAR(get_texel_ratio({}), 1, 0.1);
  std::filesystem::rename(input, directory / "moved");
  EXPECT_THAT(texture(get_context(), output).warnings, Contains(HasSubstr("`source`")));
  EXPECT_NEAR(get_texel_ratio({}), 2, 0.2);
  EXPECT_NEAR(get_texel_ratio({.source = directory / "moved"}), 1, 0.1);
  EXPECT_LE(texture(get_context(), output, {.max_triangles = 100}).texture.value().triangle_count, 100);

  write_file(output / "textured.glb", "edited");
  EXPECT_THAT([&] { texture(get_context(), output); }, throws_input_error("textured.glb", "modified"));
  texture(get_context(), output, {.overwrite = true});
  mesh(get_context(), output, output);
  EXPECT_FALSE(exists(output / "textured.glb"));
  EXPECT_TRUE(pipeline::read_report(output / "report.json").value().input.has_value());
  remove(output / "mesh.ply");
  EXPECT_THAT([&] { texture(get_context(), output); }, throws_input_error("there is no mesh"));
}

TEST_P(Reconstruct, FuseKeepsAnotherProgramsCloud) {
  run_reconstruct();
  remove(output / ".rayknit");
  remove(output / ".rayknit-manifest");
  remove(output / "report.json");
  write_file(output / "fused.ply", "foreign");
  EXPECT_THAT([&] { fuse(get_context(), output); }, throws_input_error("fused.ply", "not written by rayknit"));
  EXPECT_EQ(read_file(output / "fused.ply"), "foreign");

  remove(output / "fused.ply");
  remove(output / "fused.ply.vis");
  fuse(get_context(), output);
  EXPECT_GT(fuse(get_context(), output).fuse.value().points, 0);
  EXPECT_THAT([&] { run_reconstruct(); }, throws_input_error("images", "not written by rayknit"));
}

TEST_P(Reconstruct, NeverWritesIntoItsInput) {
  write_project(get_host_threads(), input, scene);
  const auto before = read_directory_files(input);
  create_directory_symlink(input, directory / "link");
  for (const Path& output_directory : {input, input / "images/..", input / "sparse/out", directory / "link"}) {
    EXPECT_THAT([&] { reconstruct(get_context(), input, output_directory); },
                throws_input_error("into the input", "choose another"));
  }
  reconstruct(get_context(), input, output);
  EXPECT_TRUE(read_directory_files(input) == before);
}

TEST_P(Reconstruct, ListsEveryBadImageBeforeWritingAnything) {
  write_project(get_host_threads(), input, scene);
  remove(input / "images/view00.jpg");
  resize_file(input / "images/view01.jpg", 100);
  write_photo(input / "images/view02.jpg", Photo(120, 160));
  EXPECT_THAT(
      [&] { reconstruct(get_context(), input, output); },
      throws_input_error("3 of 4 images", "view00.jpg: cannot read it", "view01.jpg: ", "view02.jpg: it is 120 x 160"));
  EXPECT_FALSE(exists(output));
  EXPECT_THAT(pipeline::inspect_input(get_context(), input).errors, testing::ElementsAre(HasSubstr("3 of 4 images")));

  // Damage behind a header shows when the images are decoded.
  write_project(get_host_threads(), input, scene, {.overwrite = true});
  for (const char* name : {"view01.jpg", "view03.jpg"}) resize_file(input / "images" / name, 2000);
  EXPECT_THAT([&] { reconstruct(get_context(), input, output); },
              throws_input_error("2 of 4 images", "view01.jpg: ", "view03.jpg: "));
  EXPECT_FALSE(exists(output));
}

TEST_P(Reconstruct, AFailedRunKeepsThePreviousResults) {
  run_reconstruct();
  const auto before = read_directory_files(output);
  for (Photo& photo : scene.photos) std::ranges::fill(photo.values, rgba(90, 90, 90));
  EXPECT_THAT([&] { run_reconstruct(); }, throws_input_error("the cloud would be empty", "filter"));
  EXPECT_TRUE(read_directory_files(output) == before);
}

TEST_P(Reconstruct, NamesStayInsideTheOutput) {
  write_project(get_host_threads(), input, scene);
  replace_in_file(input / "sparse/images.txt", "view01.jpg", "../images/view01.jpg");
  EXPECT_THAT([&] { reconstruct(get_context(), input, output); },
              throws_input_error("images.txt", "within the image directory"));
}

TEST_P(Reconstruct, AnImageWithoutSparsePointsGetsItsDepth) {
  for (SparsePoint& point : scene.model.points) {
    std::erase_if(point.track, [](Observation observation) { return observation.image_id == 1; });
  }
  EXPECT_THAT(run_reconstruct().stereo.value().unconfirmed_images, testing::IsEmpty());
  const Image<float> map = read_depth("view00.jpg");
  // The first view is at the end of the arc, so the others show less of it than of view 1.
  EXPECT_GT(synthetic::score_depth({&map, 1}, {scene.truth.data(), 1}).within_1_percent, 0.5);
}

TEST_P(Reconstruct, SelfTestPassesAndComparesAGpuWithTheCpu) {
  const std::vector<pipeline::DeviceCheck> checks = pipeline::run_self_test(get_context());
  for (const pipeline::DeviceCheck& check : checks) EXPECT_TRUE(check.passed) << check.device;
  EXPECT_EQ(checks.back().same_as_cpu.has_value(), get_context().on_gpu());
}

}  // namespace
}  // namespace rayknit
