#include "rayknit/core/statistics.h"
#include "rayknit/io/colmap_model.h"
#include "rayknit/io/geotiff.h"
#include "rayknit/io/mesh_formats.h"
#include "rayknit/pipeline/export/map_preview.h"
#include "rayknit/pipeline/reconstruct.h"
#include "support/devices.h"
#include "support/files.h"
#include "support/flight.h"

namespace rayknit {
namespace {

/// The rasters of a workspace, addressed by positions in the generated flight's own frame.
class FlightRasters {
 public:
  FlightRasters(const Path& directory, const MapExportReport& report, const synthetic::Flight& flight)
      : colors_(io::read_geotiff_level(directory / "orthophoto.tif", INT32_MAX).colors),
        heights_(io::read_geotiff_level(directory / "dsm.tif", INT32_MAX).values),
        report_(report),
        projection_(flight.model.coordinate_system) {}

  /// Returns the position in cells, from the rasters' corner, and the height.
  [[nodiscard]] Vec3d convert_to_cells(Vec3d position) const {
    const auto [easting, northing, height] = projection_.convert_to_map(position);
    return {(easting - report_.west) / report_.resolution_m, (report_.north - northing) / report_.resolution_m, height};
  }

  [[nodiscard]] double get_height_error(Vec3d position) const {
    const auto [x, y, height] = convert_to_cells(position);
    return heights_.at(static_cast<int>(x), static_cast<int>(y)) - height;
  }

  /// Returns the distance in meters from `position` to the centroid of the bright cells within `radius` of it.
  [[nodiscard]] double get_target_error(Vec3d position, double radius) const {
    constexpr double dark_level = 80;
    const auto [center_x, center_y, height] = convert_to_cells(position);
    const int cell_radius = static_cast<int>(radius / report_.resolution_m) + 1;
    Vec3d sum{0, 0, 0};
    for (int y = static_cast<int>(center_y) - cell_radius; y <= center_y + cell_radius; ++y) {
      for (int x = static_cast<int>(center_x) - cell_radius; x <= center_x + cell_radius; ++x) {
        const Vec3d offset = report_.resolution_m * Vec3d{x + 0.5 - center_x, y + 0.5 - center_y, 0};
        if (norm(offset) > radius) continue;
        sum = sum + max((colors_.at(x, y) >> 8 & 255) - dark_level, 0.) * Vec3d{offset.x, offset.y, 1};
      }
    }
    return std::hypot(sum.x, sum.y) / sum.z;
  }

 private:
  Photo colors_;
  Image<float> heights_;
  const MapExportReport& report_;
  georef::MapProjection projection_;
};

void expect_accurate_rasters(const FlightRasters& rasters, const synthetic::Flight& flight) {
  const synthetic::Terrain& terrain = flight.terrain;
  const double pixel_size = flight.ground_sample_distance_m;
  for (const auto& [name, position] : terrain.get_targets()) {
    EXPECT_LT(rasters.get_target_error(position, 1.6 * terrain.get_target_radius()), pixel_size) << name;
    EXPECT_LT(abs(rasters.get_height_error(position)), 2 * pixel_size) << name;
  }
  std::vector<double> errors;
  for (int y = -50; y <= 50; ++y) {
    for (int x = -50; x <= 50; ++x) {
      const Vec2d position{x * terrain.get_half_extent().x / 50, y * terrain.get_half_extent().y / 50};
      // Stereo's windows blur a depth edge by this much.
      if (abs(terrain.get_building_distance(position)) < 3 * pixel_size) continue;
      errors.push_back(abs(rasters.get_height_error({position.x, position.y, terrain.get_height(position)})));
    }
  }
  EXPECT_LT(compute_quantile(errors, 0.99), 2 * pixel_size);
}

void expect_matching_preview(const Threads& threads, const Path& directory, const MapExportReport& report) {
  const Model model = read_colmap_model(threads, directory / "sparse");
  const auto preview = pipeline::read_map_preview(threads, pipeline::Workspace(directory), report, model, 512);
  ASSERT_TRUE(preview);
  EXPECT_LE(preview->image.width, 512);
  for (const PosedImage& image : model.images) {
    const auto [x, y] = preview->convert_to_pixel(image.camera_from_world.centre());
    ASSERT_TRUE(x > 0 && x < preview->image.width && y > 0 && y < preview->image.height) << image.name;
    EXPECT_THAT(preview->overlap.at(static_cast<int>(x), static_cast<int>(y)),
                testing::AllOf(testing::Ge(3), testing::Le(16)));
  }
}

class FlightMaps : public DeviceTest {};

// One test has all checks, since the reconstruction takes most of its time.
TEST_P(FlightMaps, PhotosWithNoisyGpsAndFiveControlPointsGiveMapsWithinOneGroundSample) {
  const TemporaryDirectory directory;
  const Threads& threads = get_context().threads();
  const synthetic::Flight flight = synthetic::render_flight(threads);
  write_flight_photos(threads, directory / "flight/images", flight);
  write_file(directory / "flight/gcp_list.txt", format_flight_targets(flight));
  const Path output = directory / "out";
  const Report report =
      reconstruct(get_context(), directory / "flight", output, {.to = {ExportFormat::orthophoto, ExportFormat::dsm}});

  const double pixel_size = flight.ground_sample_distance_m;
  ASSERT_TRUE(report.georeference && report.map_export);
  EXPECT_EQ(report.georeference->control.count, 5);
  EXPECT_EQ(report.georeference->check.count, 4);
  for (const georef::PointResidual& point : report.georeference->points) {
    EXPECT_LT(std::hypot(point.residual.x, point.residual.y), pixel_size) << point.name;
    EXPECT_LT(abs(point.residual.z), 2 * pixel_size) << point.name;
  }
  const MapExportReport& maps = *report.map_export;
  EXPECT_EQ(maps.crs, "EPSG:32632");
  EXPECT_NEAR(maps.resolution_m, pixel_size, 0.1 * pixel_size);
  expect_accurate_rasters(FlightRasters(output, maps, flight), flight);
  expect_matching_preview(threads, output, maps);
  EXPECT_TRUE(read_textured_glb(output / "textured.glb").coordinate_system.geodetic_origin);

  const std::string orthophoto = read_file(output / "orthophoto.tif");
  convert(get_context(), output, directory / "orthophoto.tif", {});
  EXPECT_TRUE(read_file(directory / "orthophoto.tif") == orthophoto);

  // A second run reuses the reconstruction, and adds its export to the report.
  const Report second_report =
      reconstruct(get_context(), directory / "flight", output, {.to = {ExportFormat::orthophoto, ExportFormat::las}});
  EXPECT_FALSE(second_report.resumed.empty());
  EXPECT_EQ(pipeline::read_report(output / "report.json").value().map_export.value().point_count, report.fuse->points);
  EXPECT_TRUE(read_file(output / "orthophoto.tif") == orthophoto);

  std::filesystem::remove_all(directory / "flight");
  EXPECT_THAT(convert(get_context(), output, directory / "a.tif", {.to = ExportFormat::orthophoto}).warnings,
              testing::Contains(testing::HasSubstr("not from the original photos")));
}

RUN_ON(FlightMaps, get_backend_devices());

}  // namespace
}  // namespace rayknit
