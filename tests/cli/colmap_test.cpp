// rayknit's versions of COLMAP's commands, and COLMAP itself on their output.

#include <cstring>
#include <nlohmann/json.hpp>

#include "rayknit/io/colmap_map.h"
#include "rayknit/io/colmap_model.h"
#include "rayknit/io/file/directory_listing.h"
#include "rayknit/io/photo.h"
#include "rayknit/io/ply_reader.h"
#include "rayknit/io/view_lists.h"
#include "rayknit/pipeline/reconstruct.h"
#include "rayknit/pipeline/stages/workspace_files.h"
#include "support/command.h"
#include "support/scenes.h"

namespace rayknit {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

class ColmapCommands : public testing::Test {
 protected:
  ColmapCommands() {
    const Camera camera{CameraModel::simple_radial, 200, 150, {190, 100, 75, -0.1}};
    write_project(get_host_threads(), directory / "in", render_scene(get_host_threads(), {std::vector(5, camera)}));
  }

  /// Returns the command's standard error.
  std::string run_colmap_command(std::string_view arguments, int status = 0) {
    const CommandResult result = run_rayknit(directory, fmt::format("colmap {}", arguments));
    EXPECT_EQ(result.status, status) << arguments << '\n' << result.err;
    return result.err;
  }
  void undistort(std::string_view extra_flags = "") {
    run_colmap_command(fmt::format(
        "image_undistorter --image_path in/images --input_path in/sparse --output_path dense {}", extra_flags));
  }

  [[nodiscard]] std::size_t count_points(const Path& cloud) const {
    return PlyReader(directory / cloud).vertices(get_host_threads()).size();
  }
  [[nodiscard]] std::vector<std::string> list_maps(std::string_view suffix = ".geometric.bin") const {
    std::vector<std::string> names;
    for (const Path& path : io::DirectoryListing(directory / "dense/stereo/depth_maps").list_matching("", {suffix}))
      names.push_back(path.stem().stem().string());
    return names;
  }

  [[nodiscard]] Model read_model(const Path& project) const {
    return read_colmap_model(get_host_threads(), directory / project / "sparse");
  }

  /// Returns the fraction of the entries of dense/fused.ply.vis whose point has the depth of the named image's map.
  [[nodiscard]] double compute_visible_fraction(const std::vector<std::string>& image_names) const {
    const Model model = read_model("dense");
    const std::string bytes = read_file(directory / "dense/fused.ply.vis");
    std::vector<std::uint32_t> words(bytes.size() / sizeof(std::uint32_t));
    std::memcpy(words.data(), bytes.data(), bytes.size());
    std::vector<Image<float>> depths;
    for (const std::string& name : image_names)
      depths.push_back(read_colmap_map(directory / "dense/stereo/depth_maps" / (name + ".geometric.bin"), 1));
    double entry_count = 0, visible_count = 0;
    std::size_t offset = 2;
    for (const auto& vertex : PlyReader(directory / "dense/fused.ply").vertices(get_host_threads())) {
      for (std::uint32_t remaining = words.at(offset++); remaining > 0; --remaining, ++entry_count) {
        const std::uint32_t index = words.at(offset++);
        const PosedImage& image = *std::ranges::find(model.images, image_names.at(index), &PosedImage::name);
        const Vec3d point = image.camera_from_world * vertex.position;
        const Vec2d pixel = model.cameras.at(image.camera_id).paraxial().project(point);
        const Image<float>& depth = depths[index];
        const float z = depth.at(clamp(static_cast<int>(pixel.x), 0, depth.width - 1),
                                 clamp(static_cast<int>(pixel.y), 0, depth.height - 1));
        visible_count += abs(z / point.z - 1) < 0.02 ? 1 : 0;
      }
    }
    return visible_count / entry_count;
  }

  TemporaryDirectory directory;
};

/// Gives each image of `model`, which must have a camera of its own, a rig and a frame. The frames are in `order`.
void add_trivial_frames(Model& model, const std::vector<int>& order) {
  for (const int image_index : order) {
    const PosedImage& image = model.images.at(image_index);
    const Sensor sensor{.id = image.camera_id};
    model.rigs.push_back({.id = image.camera_id, .mounts = {{sensor, Pose{}}}});
    model.frames.push_back({.id = static_cast<std::uint32_t>(model.frames.size() + 1),
                            .rig_id = image.camera_id,
                            .rig_from_world = image.camera_from_world,
                            .captures = {{sensor, image.id}}});
  }
}

TEST_F(ColmapCommands, VisibilityIndicesFollowTheFrames) {
  const std::vector<std::string> frame_order = {"view03.jpg", "view00.jpg", "view04.jpg", "view02.jpg", "view01.jpg"};
  Model model = read_model("in");
  add_trivial_frames(model, {3, 0, 4, 2, 1});
  write_colmap_model(get_host_threads(), directory / "in/sparse", model, ModelEncoding::text);
  reconstruct(Context(), directory / "in", directory / "dense");
  // The remaining entries are at depth edges, where the mean point projects onto the neighboring surface.
  EXPECT_GT(compute_visible_fraction(frame_order), 0.95);
  // COLMAP 3.11 and earlier use the order of the images file.
  Model dense = read_model("dense");
  for (std::size_t i = 0; i < frame_order.size(); ++i) EXPECT_EQ(dense.images.at(i).name, frame_order[i]);

  // In a workspace of COLMAP 3.12, the two orders differ.
  std::ranges::sort(dense.images, {}, &PosedImage::name);
  write_colmap_model(get_host_threads(), directory / "dense/sparse", dense, ModelEncoding::text);
  run_colmap_command("stereo_fusion --workspace_path dense --output_path dense/fused.ply");
  EXPECT_GT(compute_visible_fraction(frame_order), 0.95);
}

TEST(ColmapImageOrder, IsByFrameAndThenByCamera) {
  Model model;
  for (const std::uint32_t id : {10, 11, 12, 13, 14}) model.images.emplace_back().id = id;
  EXPECT_THAT(pipeline::compute_colmap_image_order(model), ElementsAre(0, 1, 2, 3, 4));
  model.frames.resize(2);
  model.frames[0].captures = {{{.id = 2}, 13}, {{SensorType::imu, 1}, 10}, {{.id = 1}, 14}};
  model.frames[1].captures = {{{.id = 1}, 12}, {{.id = 2}, 11}};
  EXPECT_THAT(pipeline::compute_colmap_image_order(model), ElementsAre(4, 3, 2, 1, 0));
}

TEST_F(ColmapCommands, AListedImageThatTheModelLacksIsSkipped) {
  write_file(directory / "list.txt", "view00.jpg\nunregistered.jpg\nview02.jpg\n");
  EXPECT_THAT(run_colmap_command("image_undistorter --image_path in/images --input_path in/sparse --output_path dense "
                                 "--image_list_path list.txt"),
              AllOf(HasSubstr("warning"), HasSubstr("are skipped: unregistered.jpg")));
  EXPECT_THAT(read_model("dense").images, testing::SizeIs(2));
  write_file(directory / "list.txt", "unregistered.jpg\n");
  EXPECT_THAT(run_colmap_command("image_undistorter --image_path in/images --input_path in/sparse --output_path none "
                                 "--image_list_path list.txt",
                                 1),
              HasSubstr("no line is the name"));
}

TEST_F(ColmapCommands, TransparentPixelsStayMaskedAfterUndistortion) {
  Model model = read_model("in");
  for (PosedImage& image : model.images) {
    Photo photo = read_photo(directory / "in/images" / image.name);
    for (int i = 0; i < photo.width * 40; ++i) photo.values[photo.width * 55 + i] &= 0xffffff;
    image.name = Path(image.name).replace_extension(image.id % 2 == 0 ? ".png" : ".tif");
    write_photo(directory / "in/images" / image.name, photo, AlphaOutput::keep);
  }
  write_colmap_model(get_host_threads(), directory / "in/sparse", model, ModelEncoding::text);
  undistort();
  run_colmap_command("patch_match_stereo --workspace_path dense");
  for (const PosedImage& image : model.images) {
    const Photo photo = read_photo(directory / "dense/images" / image.name);
    const Image<float> depth =
        read_colmap_map(directory / "dense/stereo/depth_maps" / (image.name + ".geometric.bin"), 1);
    for (int x = 0; x < photo.width; ++x) {
      ASSERT_EQ(photo.at(x, photo.height / 2) >> 24, 0) << image.name;
      ASSERT_EQ(photo.at(x, 20) >> 24, 255) << image.name;
      ASSERT_EQ(depth.at(x, depth.height / 2), 0) << image.name;
    }
  }
}

TEST_F(ColmapCommands, TheMaskOfAJpegIsKeptInTheWorkspace) {
  Photo mask(200, 150);
  for (int i = 0; i < 200 * 150; ++i) mask.values[i] = i / 200 >= 55 && i / 200 < 95 ? rgba(0, 0, 0) : rgba(1, 1, 1);
  write_photo(directory / "in/masks/view02.jpg.png", mask);
  stereo(Context(), directory / "in", directory / "dense");
  EXPECT_FALSE(exists(directory / "dense/stereo/masks/view01.jpg.png"));
  const Photo written = read_photo(directory / "dense/stereo/masks/view02.jpg.png");
  EXPECT_EQ(written.at(100, written.height / 2), rgba(0, 0, 0));
  EXPECT_EQ(written.at(100, 20), rgba(255, 255, 255));

  run_colmap_command("patch_match_stereo --workspace_path dense");
  const Image<float> depth = read_colmap_map(directory / "dense/stereo/depth_maps/view02.jpg.geometric.bin", 1);
  for (int x = 0; x < depth.width; ++x) ASSERT_EQ(depth.at(x, depth.height / 2), 0) << x;
  EXPECT_GT(std::ranges::count_if(depth.values, std::identity()), 0.4 * depth.pixels());
}

TEST_F(ColmapCommands, TheRecipeGivesTheMapsOfReconstruct) {
  undistort("--output_type COLMAP --max_image_size=2000");
  auto before = read_directory_files(directory / "dense");
  before.erase(".rayknit-manifest");
  run_colmap_command(
      "patch_match_stereo --workspace_path dense --workspace_format COLMAP --PatchMatchStereo.geom_consistency true");
  run_colmap_command("stereo_fusion --workspace_path dense --input_type geometric --output_path 'a b/cloud.ply'");
  const auto after = read_directory_files(directory / "dense");
  for (const auto& [name, bytes] : before) EXPECT_TRUE(after.at(name) == bytes) << name;
  EXPECT_TRUE(exists(directory / "a b/cloud.ply.vis"));

  const Report reconstruct_report = reconstruct(Context(), directory / "dense", directory / "direct");
  const Path map = "stereo/depth_maps/view02.jpg.geometric.bin";
  EXPECT_TRUE(read_file(directory / "dense" / map) == read_file(directory / "direct" / map));
  EXPECT_NEAR(count_points("a b/cloud.ply"), reconstruct_report.fuse.value().points,
              0.01 * reconstruct_report.fuse.value().points);
}

TEST_F(ColmapCommands, TheListsChooseTheViews) {
  write_file(directory / "list.txt", "view00.jpg\nview01.jpg\nview02.jpg\nview04.jpg\n");
  undistort("--image_list_path list.txt");
  EXPECT_FALSE(exists(directory / "dense/images/view03.jpg"));
  write_file(directory / "dense/stereo/patch-match.cfg",
             "view01.jpg\nview00.jpg, view02.jpg\nview02.jpg\n__auto__, 2\n");
  run_colmap_command("patch_match_stereo --workspace_path dense --PatchMatchStereo.max_image_size 100");
  EXPECT_THAT(list_maps(), ElementsAre("view01.jpg", "view02.jpg"));
  EXPECT_EQ(colmap_map_size(directory / "dense/stereo/depth_maps/view01.jpg.geometric.bin").x, 100);
  EXPECT_THAT(run_colmap_command("stereo_fusion --workspace_path dense --output_path two.ply"),
              HasSubstr("they have no map: 2"));

  write_file(directory / "dense/stereo/patch-match.cfg", "view00.jpg\n__all__\nview04.jpg\n__all__\n");
  run_colmap_command("patch_match_stereo --workspace_path dense --PatchMatchStereo.max_image_size 100");
  EXPECT_THAT(list_maps(), testing::SizeIs(4));
  run_colmap_command("stereo_fusion --workspace_path dense --output_path four.ply");
  EXPECT_GT(count_points("four.ply"), count_points("two.ply"));
  write_file(directory / "dense/stereo/fusion.cfg", "view01.jpg\r\nview02.jpg");
  run_colmap_command("stereo_fusion --workspace_path dense --output_path again.ply");
  EXPECT_TRUE(read_file(directory / "again.ply") == read_file(directory / "two.ply"));
}

TEST_F(ColmapCommands, WithoutGeometricConsistencyTheMapsAreCalledPhotometric) {
  undistort();
  run_colmap_command("patch_match_stereo --workspace_path dense --PatchMatchStereo.geom_consistency 0");
  EXPECT_THAT(list_maps(), testing::IsEmpty());
  EXPECT_THAT(run_colmap_command("stereo_fusion --workspace_path dense --output_path a.ply", 1),
              HasSubstr("check --input_type"));
  run_colmap_command("stereo_fusion --workspace_path dense --output_path a.ply --input_type photometric");
  EXPECT_GT(count_points("a.ply"), 20'000);
}

TEST_F(ColmapCommands, AnotherProgramsMapsAndCloudAreKept) {
  undistort();
  write_file(directory / "dense/stereo/depth_maps/view03.jpg.photometric.bin", "foreign");
  EXPECT_THAT(run_colmap_command("patch_match_stereo --workspace_path dense", 1),
              AllOf(HasSubstr("view03"), HasSubstr("not written by rayknit")));
  run_colmap_command("patch_match_stereo --workspace_path dense --overwrite");
  write_file(directory / "cloud.ply", "foreign");
  EXPECT_THAT(run_colmap_command("stereo_fusion --workspace_path dense --output_path cloud.ply", 1),
              HasSubstr("cloud.ply: it was not written"));
  EXPECT_EQ(read_file(directory / "cloud.ply"), "foreign");
  for (const char* flag : {"--overwrite", ""})
    run_colmap_command(fmt::format("stereo_fusion --workspace_path dense --output_path cloud.ply {}", flag));
}

TEST_F(ColmapCommands, NewMapsRemoveTheCloudsOfThePreviousOnes) {
  undistort("--max_image_size 100");
  run_colmap_command("patch_match_stereo --workspace_path dense");
  for (const char* name : {"fused.ply", "other.ply"})
    run_colmap_command(fmt::format("stereo_fusion --workspace_path dense --output_path dense/{}", name));
  write_file(directory / "dense/foreign.ply", "foreign");
  run_colmap_command("patch_match_stereo --workspace_path dense --random_seed 1");
  for (const char* name : {"fused.ply", "fused.ply.vis", "other.ply"})
    EXPECT_FALSE(exists(directory / "dense" / name)) << name;
  EXPECT_TRUE(exists(directory / "dense/foreign.ply"));
}

TEST_F(ColmapCommands, FlagsTakeEffectInEitherSpellingOrAreNamed) {
  replace_in_file(directory / "in/sparse/cameras.txt", "190 100", "195 100");
  const auto get_adjusted_focal_length = [&](std::string_view flags) {
    run_colmap_command(fmt::format("bundle_adjuster --input_path in/sparse --output_path out {}", flags));
    EXPECT_EQ(find_colmap_model(directory / "out"), ModelEncoding::binary);
    return read_colmap_model(get_host_threads(), directory / "out").cameras.at(1).parameters[0];
  };
  EXPECT_NEAR(get_adjusted_focal_length(""), 190, 0.1);
  for (const char* flags : {"--BundleAdjustment.refine_focal_length 0", "--BundleAdjustment.max_num_iterations=0",
                            "--BundleAdjustmentCeres.max_num_iterations 0"})
    EXPECT_NEAR(get_adjusted_focal_length(flags), 195, 1e-6) << flags;

  EXPECT_THAT(run_colmap_command("bundle_adjuster --log_level 2 --input_path in/sparse --output_path out "
                                 "--BundleAdjustment.gradient_tolerance -1"),
              HasSubstr("warning: these flags are ignored: --BundleAdjustment.gradient_tolerance, --log_level\n"));
  for (const char* invalid_arguments :
       {"mapper", "bundle_adjuster --input_path in/sparse", "patch_match_stereo --workspace_path",
        "stereo_fusion --workspace_path a --output_path b --workspace_format PMVS",
        "patch_match_stereo --workspace_path a --PatchMatchStereo.max_image_size large"})
    run_colmap_command(invalid_arguments, 2);
}

TEST_F(ColmapCommands, ColmapFusesAndMeshesTheWorkspace) {
  if (run_shell(directory, "command -v colmap").status != 0) GTEST_SKIP() << "needs COLMAP";
  const Report report = reconstruct(Context(), directory / "in", directory / "dense");
  const CommandResult result = run_shell(
      directory,
      "export QT_QPA_PLATFORM=offscreen; (colmap stereo_fusion --workspace_path dense --output_path colmap.ply "
      "--StereoFusion.min_num_pixels 3 && colmap poisson_mesher --input_path dense/fused.ply --output_path mesh.ply "
      "--PoissonMeshing.depth 6 --PoissonMeshing.trim 0)");
  ASSERT_EQ(result.status, 0) << result.out << result.err;
  EXPECT_GT(count_points("colmap.ply"), report.fuse.value().points / 4);
  EXPECT_GT(file_size(directory / "mesh.ply"), 50'000);
}

TEST_F(ColmapCommands, TheRecipeRunsOnSceaux) {
  SKIP_WITHOUT_TEST_DATA();
  create_directory_symlink(absolute(get_test_data_path("mvs/sceaux")), directory / "sceaux");
  run_colmap_command("bundle_adjuster --input_path sceaux/sparse --output_path adjusted");
  run_colmap_command(
      "image_undistorter --image_path sceaux/images --input_path adjusted --output_path dense --output_type COLMAP "
      "--max_image_size 500");
  run_colmap_command(
      "patch_match_stereo --workspace_path dense --workspace_format COLMAP --PatchMatchStereo.geom_consistency true");
  run_colmap_command(
      "stereo_fusion --workspace_path dense --workspace_format COLMAP --input_type geometric --output_path "
      "dense/fused.ply");
  EXPECT_GT(count_points("dense/fused.ply"), 100'000);
}

TEST(SourceRules, AreReadAsUsersTypeThem) {
  const TemporaryDirectory directory;
  const std::vector<std::string> names = {"a.jpg", "b, c.jpg", "d e.jpg", "f.jpg"};
  const auto read_rules = [&](std::string_view text) {
    write_file(directory / "a.cfg", text);
    return read_source_rules(get_host_threads(), directory / "a.cfg", names);
  };
  const auto rules = read_rules(
      "\xEF\xBB\xBF# comment\r\na.jpg \r\nf.jpg;b, c.jpg,  d e.jpg,\r\n\r\nd e.jpg\r\n__AUTO__ 3\r\nf.jpg\r\n__all__");
  EXPECT_THAT(rules[0].allowed, ElementsAre(1, 2, 3));
  EXPECT_FALSE(rules[1].is_reference);
  EXPECT_EQ(rules[2].most, 3);
  EXPECT_TRUE(rules[3].is_reference && rules[3].allowed.empty());
  EXPECT_THAT([&] { read_rules("a.jpg\nf.jpg, g.jpg\n"); }, throws_input_error("a.cfg:2", "'g.jpg'"));
  EXPECT_THAT([&] { read_rules("a.jpg\n__auto__, many\n"); }, throws_input_error("a.cfg:2", "integer"));
  EXPECT_THAT([&] { read_rules("a.jpg\n"); }, throws_input_error("its sources"));
  EXPECT_THAT([&] { read_rules("\n"); }, throws_input_error("lists no image"));
}

}  // namespace
}  // namespace rayknit
