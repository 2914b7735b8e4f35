#include "rayknit/pipeline/report/report_page.h"

#include <nlohmann/json.hpp>

#include "rayknit/io/colmap_map.h"
#include "rayknit/io/photo.h"
#include "rayknit/io/trajectory.h"
#include "rayknit/pipeline/reconstruct.h"
#include "rayknit/pipeline/report/page_mesh.h"
#include "support/command.h"
#include "support/devices.h"
#include "support/scenes.h"

namespace rayknit {
namespace {

using testing::HasSubstr;

/// Returns the elements that the scripts of out/report.html create, and expects that none logs an error.
std::string render_in_browser(const TemporaryDirectory& directory) {
  const CommandResult result =
      run_shell(directory,
                "HOME=$PWD chromium --headless --no-sandbox --disable-gpu --disable-background-networking "
                "--enable-logging=stderr --dump-dom \"file://$PWD/out/report.html\"");
  EXPECT_EQ(result.status, 0) << result.err;
  EXPECT_THAT(result.err, testing::Not(HasSubstr("CONSOLE")));
  return result.out.substr(0, result.out.find("<script"));
}

class ReportPage : public testing::Test {
 protected:
  ReportPage() {
    scene.model.images[1].name = "</script><img src=x onerror=alert(1)><!--{DATA}&amp;.png";
    std::ranges::fill(scene.photos[1].values, rgba(90, 90, 90));
    write_project(get_host_threads(), directory / "in", scene);
  }

  const Context context;
  SyntheticScene scene = render_small_scene(5, 160, 120);
  TemporaryDirectory directory;
};

TEST_F(ReportPage, RendersInABrowserAndEscapesImageNames) {
  if (run_shell(directory, "command -v chromium").status != 0) GTEST_SKIP() << "needs Chromium";
  reconstruct(context, directory / "in", directory / "out", {.adjust = AdjustModelOptions{}});
  nlohmann::json report = nlohmann::json::parse(read_file(directory / "out/report.json"));
  Report sfm_report;
  sfm_report.map = {.image_count = 3,
                    .registered_image_count = 2,
                    .unregistered_images = {{"<b>c.jpg", "it matches no other image"}},
                    .models = {{2, 100, 200, 0.5}},
                    .image_names = {"a.jpg", "b.jpg", "<b>c.jpg"},
                    .model_indices = {0, 0, -1},
                    .edges = {{0, 1, 100}},
                    .rejected_edges = {{1, 2, 15}}};
  report["stages"]["map"] = nlohmann::json::parse(sfm_report.json())["stages"]["map"];
  // The appended script counts the different images that the three modes and a drag give.
  write_file(directory / "out/report.html",
             pipeline::render_report_page(get_host_threads(), pipeline::Workspace(directory / "out"), report.dump(),
                                          scene.model) +
                 R"(<script>
      onload = () => {
        const canvas = document.querySelector("#scene canvas"), images = new Set([canvas.toDataURL()]);
        for (const mode of ["shaded", "cloud"]) {
          document.querySelector(`#scene input[value=${mode}]`).click();
          images.add(canvas.toDataURL());
        }
        canvas.dispatchEvent(new PointerEvent("pointermove", {buttons: 1, movementX: 40}));
        canvas.title = `${images.add(canvas.toDataURL()).size} images`;
      };
    </script>)");
  const std::string rendered_html = render_in_browser(directory);
  EXPECT_THAT(
      rendered_html,
      HasSubstr("Lowest coverage: &lt;/script&gt;&lt;img src=x onerror=alert(1)&gt;&lt;!--{DATA}&amp;amp;.png</li>"));
  for (const char* expected_text : {"points of fused.ply", ">adjust</td>", "5 of 5 views", "data:image/jpeg",
                                    "4 images", "triangles of textured.glb", ">texture</td>", "2 of 3 images",
                                    "&lt;b&gt;c.jpg</td>", ">it matches no other image</td>", "class=\"rejected\""})
    EXPECT_THAT(rendered_html, HasSubstr(expected_text));
  EXPECT_THAT(rendered_html, testing::Not(HasSubstr(" hidden")));
}

TEST_F(ReportPage, StaysSmallForThousandsOfViews) {
  const Report report = reconstruct(context, directory / "in", directory / "out");
  const pipeline::Workspace workspace(directory / "out");
  Model model = scene.model;
  model.images.resize(3000, {0, 1, "", model.images[0].camera_from_world, {}});
  for (std::size_t i = 5; i < model.images.size(); ++i) {
    model.images[i].name = std::to_string(i);
    for (const char* kind : {"depth", "normal"})
      create_hard_link(workspace.get_map_path(kind, model.images[i % 5].name),
                       workspace.get_map_path(kind, model.images[i].name));
  }
  const std::string page = pipeline::render_report_page(get_host_threads(), workspace, report.json(), model);
  EXPECT_THAT(page, HasSubstr(R"("view_count":3000,"low_coverage_view_count":600)"));
  EXPECT_LT(page.size(), 3'000'000);
}

TEST(LargeReportPage, PlotsLoopsAndResidualsInABoundedSize) {
  const TemporaryDirectory directory;
  constexpr std::size_t frame_count = 20'000, photo_count = 10'000;
  Report report;
  TrackReport& track = report.track.emplace(TrackReport{.frames = frame_count, .lost_frames = {5000}});
  std::vector<TimedPose> poses;
  for (std::size_t i = 0; i < frame_count; ++i) {
    const double angle = static_cast<double>(i) / 2000;
    track.quality.confidences.push_back(i == 5000 ? 0 : 0.8f);
    if (i != 5000) poses.push_back({angle, {{}, {std::cos(angle), 0, std::sin(angle)}}});
    if (i == 5001) track.quality.loops.push_back({i, 4999, 77, LoopKind::relocalization});
    if (i >= 12'566) track.quality.loops.push_back({i, i - 12'566, 50, LoopKind::loop});
  }
  write_trajectory(directory / "out/trajectory.txt", poses);
  report.georeference = {.source = georef::ReferenceSource::control_points,
                         .geodetic_origin = Vec3d{47, 8, 400},
                         .gps = {photo_count - 1, 0.5, 0.5, 0},
                         .points = {{"<i>P1", georef::PointRole::outlier, {5, 5, 0}, {3, 4, -2}, 3, 0.5}},
                         .rejected_marks = {{"<i>P1", "<b>7.jpg", 12, 345.6}}};
  for (std::size_t i = 0; i < photo_count; ++i) {
    const std::size_t row = i / 100;
    report.georeference->gps_residuals.push_back({fmt::format("{}.jpg", i),
                                                  {static_cast<double>(i % 100), static_cast<double>(row), 50},
                                                  {0.5, 0, 0},
                                                  i != 4321});
  }
  const std::string page =
      pipeline::render_report_page(get_host_threads(), pipeline::Workspace(directory / "out"), report.json());
  EXPECT_LT(page.size(), 500'000);

  if (run_shell(directory, "command -v chromium").status != 0) GTEST_SKIP() << "needs Chromium";
  write_file(directory / "out/report.html", page);
  const std::string rendered_html = render_in_browser(directory);
  for (const char* expected_text :
       {">7,434 loops<", ">1 relocalization<", "Frame 5001 to frame 4999: relocalization, 77 inliers",
        "1 of 20,000 frames lost", "mean 78%, minimum 0%", "The trajectory from above",
        "4321.jpg: 50.0 cm horizontally", "&lt;i&gt;P1: 5.00 m horizontally and -2.00 m vertically",
        ">&lt;b&gt;7.jpg</td>", ">345.6</td>"})
    EXPECT_THAT(rendered_html, HasSubstr(expected_text));
  EXPECT_THAT(rendered_html, testing::Not(HasSubstr("NaN")));
}

TEST(PageMesh, IsReducedWithinItsCharts) {
  // Two charts meet at x = 0. Their texture coordinates are in opposite halves of the atlas.
  constexpr int side = 60;
  TexturedPart part{{}, {}, encode_jpeg(Photo(64, 64))};
  for (int i = 0; i < 2 * side * side; ++i) {
    const int column = i % side, row = i / side % side, chart = i / (side * side);
    const float x = static_cast<float>(column) / (side - 1), y = static_cast<float>(row) / (side - 1);
    part.vertices.push_back({{x - static_cast<float>(chart), y, 0}, {0.4f * x + 0.6f * static_cast<float>(chart), y}});
    if (max(column, row) < side - 1)
      part.triangles.insert(part.triangles.end(), {{i, i + 1, i + side}, {i + 1, i + side + 1, i + side}});
  }
  TexturedMesh mesh{{0, 0, 0}, {part}};
  EXPECT_FALSE(pipeline::cluster_vertices(get_host_threads(), mesh, part.triangles.size()));
  EXPECT_TRUE(pipeline::cluster_vertices(get_host_threads(), mesh, 1000));
  EXPECT_THAT(mesh.parts[0].triangles.size(), testing::AllOf(testing::Gt(500), testing::Le(1000)));
  for (const Triangle& triangle : mesh.parts[0].triangles) {
    const auto is_in_first_chart = [&](int i) { return mesh.parts[0].vertices[i].texture_coordinates.x < 0.5f; };
    ASSERT_EQ(std::ranges::count_if(triangle, is_in_first_chart) % 3, 0);
  }
  EXPECT_TRUE(pipeline::reduce_atlases(get_host_threads(), mesh, 1000));
  EXPECT_EQ(decode_jpeg(mesh.parts[0].jpeg).width, 16);
}

TEST_F(ReportPage, OmitsTheInputsPath) {
  reconstruct(context, directory / "in", directory / "out", {.quality = Quality::fast});
  const auto has_input_path = testing::HasSubstr(canonical(directory / "in").string());
  EXPECT_THAT(read_file(directory / "out/report.json"), has_input_path);
  EXPECT_FALSE(testing::Value(read_file(directory / "out/report.html"), has_input_path));
}

TEST_F(ReportPage, AnotherProgramsPageIsKept) {
  write_file(directory / "out/report.html", "foreign page");
  reconstruct(context, directory / "in", directory / "out");
  EXPECT_EQ(read_file(directory / "out/report.html"), "foreign page");
}

}  // namespace
}  // namespace rayknit
