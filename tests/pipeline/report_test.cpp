#include "rayknit/pipeline/report/report.h"

#include <nlohmann/json.hpp>

#include "support/files.h"

namespace rayknit::pipeline {
namespace {

/// Returns a report that has every optional part, with distinct values.
Report make_complete_report() {
  const Camera camera = Camera::from({.width = 64, .height = 48, .fx = 50, .fy = 51, .cx = 32, .cy = 24});
  AdjustReport adjust;
  adjust.seconds = 0.1;
  adjust.initial_cost = 9;
  adjust.final_cost = 1. / 3;
  adjust.stop_reason = StopReason::max_seconds;
  adjust.trace = {{.cost = 9}, {.seconds = 0.05, .cost = 1. / 3, .steps = 4, .used_cholesky = true}};
  adjust.oddities = {1, 2, 3, 4, 5};
  adjust.images = {{.observations = 7, .rms_px = 0.5, .max_px = 2}};
  adjust.names = {"a.jpg"};
  adjust.points = 6;
  adjust.use_counts = {7, 8, 9, 10};
  adjust.geodetic_origin = Vec3d{47, 8, 400};

  Report report;
  report.device = "cpu:avx2";
  report.threads = 3;
  report.adjust = adjust;
  report.stereo = {.seconds = 2,
                   .views = 11,
                   .options = {.quality = Quality::best, .seed = 12},
                   .levels = 2,
                   .batches = 1,
                   .counts = {1'234'567, 17, 16, 15, 14, 13}};
  report.fuse = {.seconds = 3, .points = 18};
  report.recording = {
      .layout = "TUM", .frames = 19, .units_per_metre = 5000, .median_depth_m = 2, .missing_share = 0.25};
  report.track = {
      .seconds = 4,
      .frames = 20,
      .lost_frames = {3, 5},
      .video = VideoReport{.layout = "video",
                           .method = "dense",
                           .keyframes = 6,
                           .camera = camera,
                           .segments = {{.first_frame = 0, .last_frame = 19, .frames = 18, .has_parallax = true}},
                           .points = 21,
                           .map_camera = camera,
                           .discarded_solution_count = 2},
      .quality = {{{18, 2, 40, LoopKind::loop}, {6, 2, 30, LoopKind::relocalization}}, {0.75f, 0, 1e-5f}}};
  report.mesh = {.seconds = 5, .voxel_size = 0.01, .triangles = 22};
  report.features = {.seconds = 6, .image_count = 2, .feature_count = 23};
  report.match = {.seconds = 7, .pair_count = 24};
  report.map = {.unregistered_images = {{"b.jpg", "a reason"}},
                .models = {{.image_count = 1, .mean_error_px = 0.5}},
                .cameras = {camera},
                .geodetic_origin = Vec3d{46, 7, 300},
                .image_names = {"a.jpg", "b.jpg"},
                .model_indices = {0, -1},
                .rejected_edges = {{0, 1, 25}}};
  report.texture = {.seconds = 8, .triangle_count = 26};
  report.georeference = {.source = georef::ReferenceSource::control_points,
                         .geodetic_origin = Vec3d{45, 6, 200},
                         .gps = {27, 0.5, 0.75, 1.5},
                         .gps_residuals = {{"a.jpg", {1, 2, 3}, {4, 5, 6}, false}},
                         .points = {{"CHK-1", georef::PointRole::check, {7, 8, 9}, {0.25, 0, -0.5}, 3, 0.5}},
                         .rejected_marks = {{"CHK-1", "b.jpg", 28, 29}},
                         .distances = {{"a.jpg", "b.jpg", 30, 0.125}}};
  report.map_export = {.crs = "EPSG:32632", .resolution_m = 0.02, .width = 31, .point_count = 32};
  report.input = {.path = "/photos"};
  report.score = DepthScore{.estimated = 0.9};
  report.warnings = {"a warning"};
  report.resumed = "stereo";
  report.fingerprint = "0123";
  return report;
}

TEST(ReportJson, ParsingRestoresEveryField) {
  Report report = make_complete_report();
  const Report parsed = parse_report(report.json()).value();
  EXPECT_EQ(parsed.json(), report.json());
  EXPECT_EQ(parsed.stereo->counts.pixels, 1'234'567);
  EXPECT_EQ(parsed.adjust->count_of(Use::outlier), 10);
  EXPECT_EQ(parsed.track->video->method, "dense");
  EXPECT_EQ(parsed.track->quality.loops, report.track->quality.loops);
  // Rounding must not make a tracked frame look lost.
  EXPECT_THAT(parsed.track->quality.confidences, testing::ElementsAre(0.75f, 0, 0.001f));
  EXPECT_EQ(nlohmann::json::parse(report.json())["stages"]["track"]["loop_count"], 1);
  EXPECT_EQ(parsed.get_geodetic_origin()->x, 45);
  EXPECT_EQ(parsed.georeference->points.at(0).residual.z, -0.5);

  report.track = {.frames = 20, .weak_frames = 4};
  EXPECT_EQ(parse_report(report.json()).value().track->weak_frames, 4);
  EXPECT_EQ(parse_report(Report{}.json()).value().json(), Report{}.json());
}

TEST(ReportJson, DiscardedSolutionCountIsOptional) {
  const std::string json = replace_all(make_complete_report().json(), R"("discarded_solution_count": 2,)", "");
  EXPECT_EQ(parse_report(json).value().track->video->discarded_solution_count, 0);
}

TEST(ReportJson, LoopsAndConfidencesAreOptional) {
  auto json = nlohmann::ordered_json::parse(make_complete_report().json());
  for (const char* key : {"loop_count", "loops", "confidences"}) json["stages"]["track"].erase(key);
  EXPECT_EQ(parse_report(json.dump()).value().track->quality, TrackingQuality{});
}

TEST(ReportJson, ForeignOrDamagedTextIsNotAReport) {
  const std::string json = make_complete_report().json();
  for (const std::string& text :
       {std::string(), std::string("[1]"), std::string(R"({"stages": {}})"), json.substr(0, json.size() / 2),
        replace_all(json, R"("best")", R"("good")"), replace_all(json, R"("views": 11)", R"("views": "11")"),
        replace_all(json, "PINHOLE", "OPENCV"), replace_all(json, R"("stages": {)", R"("stages": 1, "other": {)")}) {
    EXPECT_FALSE(parse_report(text).has_value()) << text;
  }
}

TEST(ReportJson, KeepsTheOtherStagesOfAPreviousReport) {
  const auto list_report_stages = [](const std::string& text) {
    const auto document = nlohmann::ordered_json::parse(text);
    std::vector<std::string> names;
    for (const auto& stage : document["stages"].items()) names.push_back(stage.key());
    return names;
  };
  Report report;
  report.fuse = {.seconds = 1, .points = 99};
  const std::string json = report.json(make_complete_report().json());
  EXPECT_THAT(list_report_stages(json),
              testing::ElementsAre("features", "match", "map", "adjust", "georeference", "stereo", "fuse", "track",
                                   "mesh", "texture", "map_export"));
  EXPECT_EQ(parse_report(json).value().input->path, "/photos");
  EXPECT_EQ(parse_report(json).value().fuse->points, 99);
  EXPECT_THAT(list_report_stages(report.json(R"({"stages": {"foreign": {}}})")), testing::ElementsAre("fuse"));
}

}  // namespace
}  // namespace rayknit::pipeline
