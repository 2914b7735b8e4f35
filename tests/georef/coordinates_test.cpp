// Map projections, the control point format, and the coordinate system in files.

#include <gmock/gmock.h>

#include "rayknit/geometry/geodesy.h"
#include "rayknit/geometry/pose.h"
#include "rayknit/georef/crs.h"
#include "rayknit/georef/measurements.h"
#include "rayknit/io/colmap_model.h"
#include "rayknit/io/coordinate_system_text.h"
#include "rayknit/io/gcp_list.h"
#include "rayknit/io/mesh_formats.h"
#include "rayknit/io/ply.h"
#include "support/devices.h"
#include "support/files.h"

namespace rayknit::georef {
namespace {

TEST(MapProjection, MatchesPublishedAndExactCoordinates) {
  struct Case {
    Vec3d origin;
    const char* crs;
    Vec3d expected;
  };
  // pyproj's results for the local point below: a UTM zone, US survey feet, and a system whose first axis is north.
  const Vec3d local_point{1500, -900, -60};
  for (const auto& [origin, crs, expected] :
       {Case{{34.4, -119.88, 5}, "", {236725.2338, 3809327.0496, -54.7601}},
        Case{{34.4, -119.88, 5}, "EPSG:2229", {5999456.7610, 1970208.8138, -179.6587}},
        Case{{34.4, -119.88, 5}, "EPSG:2229+5703", {5999456.7610, 1970208.8138, -54.7601}},
        Case{{-41, 174, 0}, "2193", {1685591.2796, 5459844.5691, -59.7602}}}) {
    const MapProjection projection({origin}, crs);
    EXPECT_LT(norm(projection.convert_to_map(local_point) - expected), 1e-3) << crs;
    EXPECT_LT(norm(projection.convert_to_local(expected) - local_point), 1e-3) << crs;
  }
  // The polynomial, and PROJ itself beyond its radius, across the antimeridian.
  const Vec3d origin{-17, 179.999, 100};
  const MapProjection projection({origin});
  EXPECT_EQ(projection.get_crs().epsg_code, 32760);
  const Crs reference("WGS84 UTM 60S", "");
  const std::vector<Vec3d> local_points = {{0, 0, 0}, {7000, -7500, 900}, {-30'000, 20'000, 0}};
  std::vector<Vec3d> points = local_points;
  projection.convert_to_map(get_host_threads(), points);
  for (std::size_t i = 0; i < points.size(); ++i) {
    const Vec3d position = convert_to_geodetic(origin, local_points[i]);
    EXPECT_LT(norm(convert_to_enu(origin, position) - local_points[i]), 1e-6);
    EXPECT_LT(norm(points[i] - reference.convert_from_geodetic(position)), 1e-3);
  }
  // Three degrees from the central meridian, the convergence is 3 sin(latitude) degrees.
  const Vec3d north = projection.compute_jacobian({0, 0, 0}).y;
  EXPECT_NEAR(std::atan2(north.x, north.y) / degree, 3 * std::sin(17 * degree), 0.01);
}

TEST(MapProjection, NamesTheCauseOfAnUnusableSystem) {
  const auto open = [](const char* crs) { return [=] { const MapProjection projection({Vec3d{50, 15, 0}}, crs); }; };
  EXPECT_THAT(open("EPSG:99999"), throws_input_error("`crs`", "EPSG:99999", "unknown"));
  EXPECT_THAT(open("foo"), throws_input_error("unknown"));
  EXPECT_THAT(open("EPSG:4326"), throws_input_error("geographic"));
  EXPECT_THAT(open("EPSG:32617"), throws_input_error("does not cover", "EPSG:32633"));
  EXPECT_THAT(open("EPSG:2065"), throws_input_error("left-handed"));
  EXPECT_THAT([] { const MapProjection projection({}); }, throws_input_error("georeferenced"));
  EXPECT_EQ(describe_map_crs("+proj=utm +zone=11 +datum=WGS84").epsg_code, 32611);
}

class GcpFile : public testing::Test {
 protected:
  io::GcpList parse_text(const std::string& text) {
    write_file(directory / "gcp.txt", text);
    return io::read_gcp_list(get_host_threads(), directory / "gcp.txt",
                             std::array<std::string, 2>{"a.JPG", "x/b 1.jpg"});
  }

  /// Returns the geodetic position of a point that is listed as `coordinates`.
  static Vec3d convert_point(const std::string& crs, Vec3d coordinates, std::optional<Vec3d> gps_position = {}) {
    Measurements measurements{.points = {{"p", coordinates}}, .control_file = "gcp.txt", .control_crs = crs};
    if (gps_position) measurements.images["a.jpg"].gps = GpsFix{*gps_position};
    convert_control_points(measurements);
    return measurements.points[0].position.value();
  }

  TemporaryDirectory directory;
};

TEST_F(GcpFile, EverySpellingGivesTheSameMarks) {
  for (const char* text :
       {"EPSG:32617\n1.5 2 3 10 20 a.JPG p\n1.5 2 3 30 40 x/b 1.jpg p extra\n1.5 2 3 5 5 other.jpg p\n",
        "\xEF\xBB\xBF# survey\r\nEPSG:32617\r\n\r\n1.5\t2\t3\t10\t20\ta.jpg\tp\r\n1.50  2\t\t3 30 40 \"b 1.jpg\" p\r\n",
        "Site 4\nEPSG:32617,,,\nx,y,z,column,row,image,name\n+1.5,2,3,10,20,a,p\n1.5, 2, 3, 30, 40, x\\b 1.jpg, p,\n",
        "EPSG:32617\n1.5;2;3;10;20;a.JPG;p\n1.5;2;3e0;30;40;b 1.jpg;p"}) {
    SCOPED_TRACE(text);
    const io::GcpList list = parse_text(text);
    EXPECT_EQ(list.crs, "EPSG:32617");
    ASSERT_EQ(list.points.size(), 1);
    const MarkedPoint& point = list.points[0];
    EXPECT_EQ(point.name, "p");
    EXPECT_EQ(norm(point.position.value() - Vec3d{1.5, 2, 3}), 0);
    ASSERT_EQ(point.marks.size(), 2);
    EXPECT_EQ(point.marks[0].image_name, "a.JPG");
    EXPECT_EQ(point.marks[1].image_name, "x/b 1.jpg");
    EXPECT_EQ(point.marks[1].pixel.y, 40.5);
  }
  const io::GcpList unnamed = parse_text("EPSG:32617\n1 2 NaN 5 5 a.JPG\n4 5 6 5 5 a.JPG\n1 2 nan 6 6 b 1.jpg\n");
  ASSERT_EQ(unnamed.points.size(), 2);
  EXPECT_EQ(unnamed.points[0].marks.size(), 2);
  EXPECT_FALSE(unnamed.points[0].has_height);
  EXPECT_EQ(unnamed.points[1].name, "point2");
  EXPECT_FALSE(parse_text("5 6 a.JPG end\n").points.at(0).position);
}

TEST_F(GcpFile, ErrorsNameTheLineAndTheCause) {
  const auto parse = [&](const char* text) { return [this, text] { parse_text(text); }; };
  EXPECT_THAT(parse("1 2 3 4 5 a.JPG\n"), throws_input_error("gcp.txt:1:", "coordinate system"));
  EXPECT_THAT(parse("EPSG:32617\n1;2;3,5;4;5;a.JPG;p\n"), throws_input_error("gcp.txt:2:", "expected"));
  EXPECT_THAT(parse("EPSG:32617\n1 2 4 5 a.JPG p\n"), throws_input_error("gcp.txt:2:", "expected"));
  EXPECT_THAT(parse("EPSG:32617\n1 2 3 4 5 a.JPG p\n1 2 4 4 5 a.JPG p\n"), throws_input_error("gcp.txt:3:", "line 2"));
  EXPECT_THAT(parse("EPSG:32617\n1 2 3 4 5 c.jpg p\n"), throws_input_error("c.jpg", "not among the photos"));
  EXPECT_THAT(parse("EPSG:32617\n"), throws_input_error("no marks"));
  EXPECT_THAT([] { parse_known_distances("a,b,-1"); }, throws_input_error("`known_distance`", "a,b,-1"));
  EXPECT_EQ(parse_known_distances("a,b,1; c 1.jpg,d,2.5").at(1).first_name, "c 1.jpg");
}

TEST_F(GcpFile, CoordinatesAreConvertedOrRejectedWithTheirCause) {
  const Vec3d feet = convert_point("EPSG:2229", {5999456.7610, 1970208.8138, -179.6587});
  EXPECT_LT(norm(convert_to_enu({34.4, -119.88, 5}, feet) - Vec3d{1500, -900, -60}), 1e-3);
  const Vec3d photo{47, 8, 500};
  EXPECT_NEAR(convert_point("EPSG:4326", {8, 47, 450}, photo).x, 47, 1e-12);
  EXPECT_THAT([&] { convert_point("EPSG:4326", {47, 8, 450}, photo); },
              throws_input_error("latitude and longitude swapped"));
  EXPECT_THAT([] { convert_point("EPSG:4326", {34, -119, 0}); }, throws_input_error("latitude and longitude swapped"));
  EXPECT_THAT([] { convert_point("+proj=utm +zone=11 +datum=WGS84", {3811198, 235269, 0}); },
              throws_input_error("easting and northing swapped"));
  EXPECT_THAT([&] { convert_point("WGS84 UTM 33N", {424000, 5205600, 0}, photo); },
              throws_input_error("km from", "zone"));
  EXPECT_THAT([] { convert_point("EPSG:1", {1, 2, 3}); }, throws_input_error("gcp.txt", "unknown coordinate system"));
}

TEST(CoordinateSystemFiles, ModelsAndMeshesCarryTheirOrigin) {
  const TemporaryDirectory directory;
  const Threads& threads = get_host_threads();
  const CoordinateSystem system{Vec3d{-33.123456789012, 151.1 / 3, 0.1}};
  const auto expect_system = [&](const CoordinateSystem& actual) {
    EXPECT_EQ(norm(actual.geodetic_origin.value() - system.geodetic_origin.value()), 0);
  };
  Model model;
  model.cameras[1] = Camera::from({8, 8});
  model.images = {{1, 1, "a.jpg", {{}, {10, 0, 0}}, {}}, {2, 1, "b.jpg", {{}, {-10, 5, 0}}, {}}};
  model.coordinate_system = system;
  write_colmap_model(threads, directory.path(), model, ModelEncoding::binary);
  expect_system(read_colmap_model(threads, directory.path()).coordinate_system);

  // Another program replaces the model, and leaves the file.
  const Path path = directory / io::coordinate_system_file_name;
  const std::string text = read_file(path);
  model.images[0].camera_from_world.translation.x = 1;
  model.coordinate_system = {};
  write_colmap_model(threads, directory.path(), model, ModelEncoding::text);
  EXPECT_FALSE(exists(path));
  write_file(path, text);
  EXPECT_FALSE(read_colmap_model(threads, directory.path()).coordinate_system.geodetic_origin);

  Mesh mesh;
  mesh.vertices = {{{0, 0, 0}, 0}, {{1, 0, 0}, 0}, {{0, 1, 0}, 0}};
  mesh.triangles = {{0, 1, 2}};
  mesh.coordinate_system = system;
  write_ply(threads, directory / "mesh.ply", mesh);
  write_obj(threads, directory / "mesh.obj", mesh);
  for (const char* name : {"mesh.ply", "mesh.obj"}) {
    expect_system(io::read_header_coordinate_system(directory / name));
    EXPECT_EQ(read_mesh_file(threads, directory / name).triangles.size(), 1);
  }
}

}  // namespace
}  // namespace rayknit::georef
