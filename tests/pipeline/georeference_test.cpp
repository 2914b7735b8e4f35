// Georeferencing in the commands: its sources, its early errors, and where its result is stored.

#include <gmock/gmock.h>

#include "rayknit/io/colmap_model.h"
#include "rayknit/io/coordinate_system_text.h"
#include "rayknit/pipeline/reconstruct.h"
#include "support/devices.h"
#include "support/files.h"
#include "support/flight.h"

namespace rayknit {
namespace {

class GeoreferencedFlight : public testing::Test {
 protected:
  void SetUp() override { write_flight_photos(context.threads(), input / "images", flight); }

  /// Returns the largest distance of a camera of `model` from the true one.
  [[nodiscard]] double measure_camera_error(const Model& model) const {
    double error = 0;
    for (const PosedImage& image : model.images) {
      const Vec3d position =
          convert_to_geodetic(model.coordinate_system.geodetic_origin.value(), image.camera_from_world.centre());
      const Vec3d expected =
          std::ranges::find(flight.model.images, image.name, &PosedImage::name)->camera_from_world.centre();
      error =
          max(error, norm(convert_to_enu(flight.model.coordinate_system.geodetic_origin.value(), position) - expected));
    }
    return error;
  }

  Context context{{.device = "cpu"}};
  synthetic::Flight flight = synthetic::render_flight(
      context.threads(), {.strip_count = 3, .photos_per_strip = 4, .width = 240, .height = 180});
  TemporaryDirectory directory;
  Path input = directory / "in", output = directory / "out";
};

TEST_F(GeoreferencedFlight, TheFrameReachesEveryResultAndGivenPosesNeedAdjust) {
  write_file(input / "gcp_list.txt", format_flight_targets(flight));
  const Report report = sfm(context, input, directory / "models", {.max_features = 600});
  const georef::GeoreferenceSummary& summary = report.georeference.value();
  EXPECT_EQ(summary.source, georef::ReferenceSource::control_points);
  EXPECT_EQ(summary.control.count, 5);
  EXPECT_EQ(summary.check.count, 4);
  EXPECT_LT(summary.check.horizontal_rms_m, flight.ground_sample_distance_m);
  EXPECT_LT(summary.check.vertical_rms_m, 2 * flight.ground_sample_distance_m);
  Model model = read_colmap_model(context.threads(), directory / "models/sparse/0");
  // The focal length is a few percent uncertain, and with it the height of 50 m.
  EXPECT_LT(measure_camera_error(model), 2.5);

  // The same poses, as another program would give them.
  model.coordinate_system = {};
  write_colmap_model(context.threads(), input / "sparse", model, ModelEncoding::binary);
  remove(input / "gcp_list.txt");
  ReconstructOptions options{.quality = Quality::fast, .to = {ExportFormat::las}};
  EXPECT_THAT([&] { reconstruct(context, input, output, options); }, throws_input_error("given poses", "`adjust`"));
  options = {.quality = Quality::fast, .adjust = AdjustModelOptions(), .to = {}};
  const Vec3d origin = reconstruct(context, input, output, options).get_geodetic_origin().value();
  const Model adjusted = read_colmap_model(context.threads(), output / "sparse");
  // Twelve fixes with 2 m of noise along each axis.
  EXPECT_LT(measure_camera_error(adjusted), 4);
  for (const CoordinateSystem& system :
       {adjusted.coordinate_system, io::read_header_coordinate_system(output / "fused.ply"),
        io::read_header_coordinate_system(output / "mesh.ply")})
    EXPECT_EQ(norm(system.geodetic_origin.value() - origin), 0);
}

TEST_F(GeoreferencedFlight, BadInputIsRejectedBeforeAnyWork) {
  const auto expect_rejected = [&](const ReconstructOptions& options, const auto&... fragments) {
    const Context idle({.device = "cpu", .progress = [](std::string_view stage, double) { ADD_FAILURE() << stage; }});
    EXPECT_THAT([&] { reconstruct(idle, input, output, options); }, throws_input_error(fragments...));
    EXPECT_FALSE(exists(output));
  };
  const std::vector maps = {ExportFormat::dsm};
  expect_rejected({.to = maps, .crs = "EPSG:99999"}, "`crs`", "unknown coordinate system");
  expect_rejected({.to = maps, .crs = "EPSG:32617"}, "`crs`", "does not cover");
  expect_rejected({.to = maps, .georeference = {.no_gps = true}}, "need a georeference", "`no_gps`");
  expect_rejected({.georeference = {.known_distance = "a.jpg,b.jpg,1"}}, "`known_distance`", "a.jpg");
  expect_rejected({.georeference = {.check_points = "a"}}, "`check_points`", "`gcp`");

  const Path path = directory / "points.txt";
  const auto write_points = [&](std::string_view crs, const std::vector<Vec2d>& positions, int column = 10) {
    std::string text = fmt::format("{}\n", crs);
    for (const auto [x, y] : positions) {
      for (const int i : {0, 1}) text += fmt::format("{} {} 540 {} 10 {}\n", x, y, column, flight.model.images[i].name);
    }
    write_file(path, text);
  };
  const ReconstructOptions control{.georeference = {.gcp = path, .no_gps = true}};
  write_points("EPSG:32632", {{393'000, 5'200'000}, {393'050, 5'200'000}});
  expect_rejected(control, "points.txt", "too few control points: 2");
  write_points("EPSG:32632", {{393'000, 5'200'000}, {393'050, 5'200'020}, {393'100, 5'200'040}});
  expect_rejected(control, "points.txt", "collinear");
  write_points("EPSG:32632", {{393'000, 5'200'000}}, 2000);
  expect_rejected(control, "points.txt:2:", "outside", "240 x 180");
  write_points("EPSG:4326", {{46.95, 7.6}});
  expect_rejected({.georeference = {.gcp = path}}, "latitude and longitude swapped");

  std::ranges::fill(flight.gps_positions, Vec3d{0, 0, 50});
  write_flight_photos(context.threads(), input / "images", flight);
  expect_rejected({.to = maps}, "12 of 12 photos have a GPS position, 1 of them distinct");
}

}  // namespace
}  // namespace rayknit
