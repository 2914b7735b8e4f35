#include "rayknit/pipeline/convert.h"

#include <sys/stat.h>

#include <numbers>

#include "rayknit/geometry/up_direction.h"
#include "rayknit/io/colmap_map.h"
#include "rayknit/io/colmap_model.h"
#include "rayknit/io/photo.h"
#include "rayknit/io/ply.h"
#include "rayknit/pipeline/export/export_formats.h"
#include "rayknit/pipeline/workspace/marker.h"
#include "rayknit/pipeline/workspace/workspace.h"
#include "support/file_size_limit.h"
#include "support/files.h"
#include "support/scenes.h"

namespace rayknit {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Key;
using testing::Not;
using testing::StartsWith;

/// The directory has `photos`, with posed images only, and the workspace `dense`, which adds depth maps and a mesh.
class ConvertTest : public testing::Test {
 protected:
  ConvertTest() {
    static const SyntheticScene scene = render_small_scene(3, 96, 72);
    const pipeline::Workspace workspace(directory / "dense");
    for (const char* name : {"photos", "dense"}) {
      write_colmap_model(context.threads(), directory / name / "sparse", scene.model, ModelEncoding::binary);
      for (std::size_t i = 0; i < scene.photos.size(); ++i)
        write_photo(directory / name / "images" / scene.model.images[i].name, scene.photos[i]);
    }
    for (std::size_t i = 0; i < scene.truth.size(); ++i)
      write_colmap_map(workspace.get_map_path("depth", scene.model.images[i].name), scene.truth[i].depth);
    Mesh mesh;
    mesh.resolution = 0.01;
    mesh.vertices = {{{0, 0, 0}, rgba(1, 2, 3)}, {{1, 0, 0}, rgba(1, 2, 3)}, {{0, 1, 0}, rgba(1, 2, 3)}};
    mesh.triangles = {{0, 1, 2}};
    write_ply(context.threads(), workspace.get_mesh_path(), mesh);
    pipeline::write_marker(workspace.get_directory());
  }

  std::vector<std::string> run_convert(const Path& input, const Path& output,
                                       const ConvertOptions& options = {}) const {
    return convert(context, directory / input, directory / output, options).warnings;
  }

  /// Returns the files below `name`, except the manifest, which has modification times.
  [[nodiscard]] std::map<std::string, std::string> read_files(const Path& name = "") const {
    auto files = read_directory_files(directory / name);
    files.erase(std::string(pipeline::manifest_name));
    return files;
  }

  void expect_rejection(const Path& input, const Path& output, const ConvertOptions& options,
                        const std::string& expected_message) const {
    const auto files_before = read_directory_files(directory.path());
    EXPECT_THAT([&] { run_convert(input, output, options); }, throws_input_error(expected_message));
    EXPECT_TRUE(read_directory_files(directory.path()) == files_before);
  }

  /// Writes an export as release 0.1 did, without a manifest.
  void write_unlisted_export(const Path& output, ExportFormat format) const {
    run_convert("dense", "listed", {.to = format});
    remove(directory / "listed/.rayknit-manifest");
    rename(directory / "listed", directory / output);
  }

  static constexpr ExportFormat splatting = ExportFormat::gaussian_splatting;
  const Context context{{.device = "cpu"}};
  TemporaryDirectory directory;
};

TEST(ExportFormats, EachRowAgreesWithItsName) {
  std::vector<Path> workspace_names;
  for (std::size_t i = 0; i < export_format_names.size(); ++i) {
    const auto format = static_cast<ExportFormat>(i);
    const std::string name(export_format_names[i]);
    if (const auto* const bundle_format = std::get_if<BundleFormat>(&pipeline::get_export_format_row(format).writer)) {
      EXPECT_EQ(bundle_format_names.at(static_cast<std::size_t>(*bundle_format)), name);
      EXPECT_THAT([&] { export_name(format); }, throws_input_error(name, "rayknit convert"));
      continue;
    }
    workspace_names.push_back(export_name(format));
    if (pipeline::is_map_format(format)) {
      EXPECT_EQ(pipeline::find_export_format("maps" / workspace_names.back()), format) << name;
      continue;
    }
    EXPECT_EQ(workspace_names.back(), pipeline::is_mesh_format(format) ? "mesh." + name : name);
    EXPECT_EQ(pipeline::find_export_format("a." + name) == format, pipeline::is_mesh_format(format)) << name;
  }
  EXPECT_EQ(pipeline::list_workspace_export_names(), workspace_names);
}

TEST_F(ConvertTest, MapsNeedAGeoreferenceAndTheResultsThatTheyShow) {
  expect_rejection("dense", "dsm.tif", {}, "georeferenced");
  expect_rejection("photos", "orthophoto.tif", {}, "no depth maps");
  expect_rejection("dense/images", "dsm.tif", {}, "maps need the output directory");
  expect_rejection("dense", "a.tif", {}, "orthophoto or dsm");
  expect_rejection("dense", "cloud.las", {}, "there is no cloud");
  expect_rejection("dense", "cloud.las", {.resolution_m = 1}, "`resolution_m`");
}

TEST(UpDirection, IsRecoveredFromCamerasWithoutRoll) {
  // The level frame is that of a camera that looks at the horizon, so its up direction is -y.
  const Rotation world_from_level = Rotation::from_vector({0.4, -0.7, 1.1});
  const auto compute_error = [&](const std::vector<double>& headings_rad, double pitch_rad) {
    std::vector<Rotation> rotations;
    for (const double heading_rad : headings_rad)
      rotations.push_back(world_from_level * Rotation::from_vector({0, heading_rad, 0}) *
                          Rotation::from_vector({pitch_rad, 0, 0}));
    return norm(estimate_up_direction(rotations) - world_from_level * Vec3d{0, -1, 0});
  };
  constexpr double pi = std::numbers::pi, tolerance = 1e-6;  // The cameras are exact, so this covers only rounding.
  EXPECT_LT(compute_error({0.3}, 0), tolerance) << "one level camera";
  EXPECT_LT(compute_error({0, 0.4, 0.8}, -0.7), tolerance) << "an arc that looks down";
  EXPECT_LT(compute_error({0, 0.4, 0.8}, 0.7), tolerance) << "an arc that looks up";
  EXPECT_LT(compute_error({0, pi, 0, pi}, -pi / 2), tolerance) << "nadir flight lines";
  EXPECT_LT(compute_error({0, pi / 2, pi}, -pi / 2), tolerance) << "a nadir grid";
  EXPECT_EQ(estimate_up_direction(std::vector{Rotation::from_vector({0.05, 0, 0})}).y, -1);
}

TEST_F(ConvertTest, AnExportWithoutDepthRemovesThePreviousDepths) {
  run_convert("photos", "expected", {.to = splatting});
  for (const char* output : {"out", "dense/splats/"}) {
    run_convert("dense", output, {.to = splatting});
    ASSERT_THAT(read_files(output), Contains(Key("sparse/0/depth_params.json")));
    EXPECT_THAT(run_convert("photos", output, {.to = splatting}), Contains(HasSubstr("has no depth maps")));
    EXPECT_TRUE(read_files(output) == read_files("expected")) << output;
    EXPECT_FALSE(exists(directory / output / "depths"));
  }
}

TEST_F(ConvertTest, AnotherFormatRemovesThePreviousFilesAndKeepsTheUsersFiles) {
  run_convert("dense", "out", {.to = ExportFormat::mvsnet});
  for (const char* output : {"out", "expected"}) run_convert("dense", output, {.to = ExportFormat::nerfstudio});
  EXPECT_TRUE(read_files("out") == read_files("expected"));
  for (const char* output : {"out", "expected"}) {
    write_file(directory / output / "images/notes.txt", "user file");
    run_convert("dense", output, {.to = ExportFormat::npy});
  }
  EXPECT_THAT(read_files("out"),
              ElementsAre(Key(StartsWith("depth/")), Key(StartsWith("depth/")), Key(StartsWith("depth/")),
                          Key("images/notes.txt"), Key("rayknit-export.json")));
}

TEST_F(ConvertTest, AnExportWithoutAManifestIsReplacedLikeAnyOther) {
  run_convert("photos", "expected", {.to = ExportFormat::nerfstudio});
  for (const char* output : {"out", "dense/splats"}) {
    write_unlisted_export(output, splatting);
    run_convert("photos", output, {.to = ExportFormat::nerfstudio});
    EXPECT_TRUE(read_files(output) == read_files("expected")) << output;
  }
}

TEST_F(ConvertTest, AnEditedFileOfAnExportWithoutAManifestIsProtected) {
  write_unlisted_export("out", ExportFormat::nerfstudio);
  const Path edited_path = directory / "out/transforms.json";
  write_file(edited_path, "edited");
  last_write_time(edited_path, last_write_time(edited_path) + std::chrono::minutes(1));
  expect_rejection("dense", "out", {.to = ExportFormat::nerfstudio}, "transforms.json: ");
}

TEST_F(ConvertTest, AnExportThatWasMovedIntoAWorkspaceIsRecognized) {
  run_convert("dense", "out", {.to = splatting});
  rename(directory / "out", directory / "dense/splats");
  run_convert("photos", "dense/splats", {.to = splatting});
  EXPECT_THAT(read_directory_files(directory / "dense/splats"),
              Not(Contains(Key(testing::AnyOf(StartsWith("depths/"), StartsWith("."))))));
}

TEST_F(ConvertTest, AnEditedResultIsReplacedOnlyWithOverwrite) {
  struct Case {
    const char *output, *edited_file;
    ExportFormat format;
  };
  for (const auto& [output, edited_file, format] :
       {Case{"out", "out/transforms.json", ExportFormat::nerfstudio}, Case{"a.obj", "a.obj", ExportFormat::obj},
        Case{"model", "model/images.txt", ExportFormat::colmap_text}}) {
    run_convert("dense", output, {.to = format});
    run_convert("dense", output, {.to = format});
    const std::string expected = read_file(directory / edited_file);
    write_file(directory / edited_file, expected + "\n");
    expect_rejection("dense", output, {.to = format}, "modified");
    run_convert("dense", output, {.to = format, .overwrite = true});
    EXPECT_EQ(read_file(directory / edited_file), expected);
  }
}

TEST_F(ConvertTest, AnotherProgramsFileIsReplacedOnlyWithOverwrite) {
  for (const char* name : {"a.obj", "a.glb", "dense/mesh.obj"}) {
    write_file(directory / name, "# user file");
    expect_rejection("dense", name, {}, "not written by rayknit");
    run_convert("dense", name, {.overwrite = true});
    EXPECT_NE(read_file(directory / name), "# user file");
  }
  write_file(directory / "out/notes.txt", "user file");
  expect_rejection("dense", "out", {.to = ExportFormat::npy}, "not written by rayknit");
  // A text model would be hidden by the binary model that is there, so that counts as a replacement too.
  expect_rejection("dense", "photos/sparse", {.to = ExportFormat::colmap_text}, "not written by rayknit");
}

TEST_F(ConvertTest, AnInputIsReplacedOnlyWithOverwrite) {
  expect_rejection("dense/mesh.ply", "dense/mesh.ply", {.to = ExportFormat::obj}, "input");
  expect_rejection("dense", "dense", {.to = ExportFormat::mvsnet, .overwrite = true}, "input");
  run_convert("dense", "out", {.to = ExportFormat::nerfstudio});
  expect_rejection("out/transforms.json", "out", {.to = splatting}, "input");

  expect_rejection("photos", "photos/sparse", {.to = ExportFormat::colmap_text}, "input");
  run_convert("photos", "photos/sparse", {.to = ExportFormat::colmap_text, .overwrite = true});
  EXPECT_THAT(read_files("photos/sparse"), ElementsAre(Key("cameras.txt"), Key("images.txt"), Key("points3D.txt")));
}

TEST_F(ConvertTest, ASpecialFileOrADirectoryIsNotReplaced) {
  write_file(directory / "in.bal", "1 1 1\n0 0 1 2\n0 0 0 0 0 0 100 0 0\n0 0 -1\n");
  create_directory(directory / "model");
  for (const char* name : {"a.obj", "a.bal", "model/images.bin"})
    ASSERT_EQ(mkfifo((directory / name).c_str(), 0600), 0);
  expect_rejection("dense", "a.obj", {}, "special file");
  expect_rejection("in.bal", "a.bal", {}, "special file");
  expect_rejection("dense", "model", {.to = ExportFormat::colmap_binary}, "special file");
  for (const char* name : {"a.obj", "a.bal", "model/images.bin"}) EXPECT_TRUE(is_fifo(directory / name)) << name;

  create_symlink("/dev/null", directory / "device.obj");
  expect_rejection("dense", "device.obj", {.overwrite = true}, "device");
  for (const char* output : {"model", "new/"})
    expect_rejection("dense", output, {.to = ExportFormat::glb, .overwrite = true}, "it is a directory");
}

TEST_F(ConvertTest, AFailedExportLeavesThePreviousOneUnchanged) {
  run_convert("photos", "out", {.to = splatting});
  const auto files_before = read_directory_files(directory.path());
  for (const char* output : {"out", "new"}) {
    // The limit is below the 27,776 bytes of a depth map, and above the images, which are written first.
    const ScopedFileSizeLimit limit(25'000);
    EXPECT_THAT([&] { run_convert("dense", output, {.to = ExportFormat::nerfstudio}); },
                testing::ThrowsMessage<Error>(HasSubstr(".npy: cannot write it")));
  }
  EXPECT_TRUE(read_directory_files(directory.path()) == files_before);
  EXPECT_FALSE(exists(directory / "new"));
}

TEST_F(ConvertTest, InvalidOptionsAreRejectedBeforeAnythingIsWritten) {
  expect_rejection("dense", "out", {.to = ExportFormat::nerfstudio, .max_points = 0}, "`max_points`");
  expect_rejection("dense", "out", {}, "`to`");
  for (const char* output : {"model.fbx", "mesh.ply"}) expect_rejection("dense", output, {}, "glb, obj, bal");
  expect_rejection("photos", "out", {.to = ExportFormat::npy}, "has no depth maps");
  EXPECT_FALSE(exists(directory / "out"));
}

}  // namespace
}  // namespace rayknit
