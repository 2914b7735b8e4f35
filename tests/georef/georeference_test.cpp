#include "rayknit/georef/georeference.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <ranges>

#include "rayknit/bundle/sparse/adjust.h"
#include "rayknit/geometry/geodesy.h"
#include "rayknit/geometry/similarity.h"
#include "support/bundles.h"
#include "support/devices.h"
#include "support/files.h"

namespace rayknit::georef {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr Vec3d survey_origin{47, 8, 500};
constexpr double flight_height_m = 60, true_focal_length = 800;
constexpr double sample_distance_m = flight_height_m / true_focal_length;

Vec3d get_ground_point(double x, double y) { return {x, y, 4 * std::sin(x / 25) + 3 * std::cos(y / 20 + 1)}; }

/// A nadir flight of 5 strips of 7 photos over hills. Its model is domed by a wrong distortion, stretched by a wrong
/// focal length, and in an arbitrary frame.
class Georeferencing : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (IsSkipped()) return;
    make_cameras();
    make_points();
    model = truth;
    model.cameras[1].parameters = {1.03 * true_focal_length, 500, 375, -0.09, 0.02};
    adjust_model(get_context(), model, {.fixed_focal_length = true, .fixed_distortion = true, .tolerance = 1e-5});
    const Similarity transform{{5, 6, 7}, {1, -2, 3}, Rotation::from_vector({2, -1, 0.5}), 0.04};
    for (PosedImage& image : model.images)
      image.camera_from_world = transform.transform_camera(image.camera_from_world);
    for (SparsePoint& point : model.points) point.position = transform * point.position;
  }

  void add_gps(double noise_m, Vec3d bias = {0, 0, 0}, std::optional<Accuracy> accuracy = {}) {
    for (const PosedImage& image : truth.images) {
      const Vec3d position = image.camera_from_world.centre() + bias + random.sample_normal_vector(noise_m);
      measurements.images[image.name].gps = {convert_to_geodetic(survey_origin, position), accuracy};
    }
  }

  MarkedPoint& add_point(const std::string& name, double x, double y, Vec3d listed_error = {0, 0, 0}) {
    const Vec3d position = get_ground_point(x, y);
    MarkedPoint point{name, convert_to_geodetic(survey_origin, position + listed_error), true, name.starts_with("CHK")};
    for (const PosedImage& image : truth.images) {
      if (const auto pixel = observe_point(image, position)) point.marks.push_back({image.name, *pixel, ++line_count});
    }
    return measurements.points.emplace_back(point);
  }

  void add_corners_and_center() {
    for (const auto [x, y] : {Vec2d{-45, -50}, {45, -50}, {45, 50}, {-45, 50}, {0, 0}})
      add_point(fmt::format("gcp{}", measurements.points.size()), x, y);
  }

  void add_check_points() {
    for (const auto [x, y] : {Vec2d{-25, -20}, {30, -25}, {20, 30}, {-35, 10}, {0, 45}})
      add_point(fmt::format("CHK{}", measurements.points.size()), x, y);
  }

  GeoreferenceSummary run_georeferencing(Correction correction = Correction::adjustment) {
    warnings.clear();
    result = model;
    return georeference_model(get_context(), measurements, {.correction = correction, .is_mapped = is_mapped}, result,
                              warnings);
  }

  /// Returns the RMS errors of the result's points.
  [[nodiscard]] Accuracy measure_point_error() const {
    const Vec3d origin = result.coordinate_system.geodetic_origin.value();
    Accuracy sum;
    for (const auto& [point, expected] : std::views::zip(result.points, truth.points)) {
      const Vec3d error =
          convert_to_enu(survey_origin, convert_to_geodetic(origin, point.position)) - expected.position;
      sum = {sum.horizontal_m + square(error.x) + square(error.y), sum.vertical_m + square(error.z)};
    }
    const auto count = static_cast<double>(truth.points.size());
    return {std::sqrt(sum.horizontal_m / count), std::sqrt(sum.vertical_m / count)};
  }

  /// The noise of the points' own triangulation is about a third of a sample in plan, and one in height.
  void expect_accurate_points() const {
    EXPECT_LT(measure_point_error().horizontal_m, sample_distance_m);
    EXPECT_LT(measure_point_error().vertical_m, 2 * sample_distance_m);
  }

  Model truth, model, result;
  Measurements measurements{.control_file = "gcp_list.txt"};
  std::vector<std::string> warnings;
  BundleGenerator random;
  std::size_t line_count = 1;
  bool is_mapped = false;

 private:
  void make_cameras() {
    truth.cameras[1] = {CameraModel::radial, 1000, 750, {true_focal_length, 500, 375, -0.1, 0.02}};
    for (int i = 0; i < 35; ++i) {
      const int strip = i / 7;
      const Vec3d center =
          Vec3d{15. * (i % 7 - 3), 25. * (strip - 2), flight_height_m} + random.sample_normal_vector(0.3);
      const Vec3d target = Vec3d{center.x, center.y, 0} + random.sample_normal_vector(1);
      truth.images.push_back({static_cast<std::uint32_t>(i + 1),
                              1,
                              fmt::format("{:02}.jpg", i),
                              Pose::look_at(center, target, {strip % 2 == 0 ? 1. : -1., 0, 0}),
                              {}});
      measurements.images[truth.images.back().name].relative_focal_length = 1.01 * true_focal_length / 1000;
    }
  }

  std::optional<Vec2d> observe_point(const PosedImage& image, Vec3d position) {
    const Vec3d point = image.camera_from_world * position;
    if (abs(point.x) > 0.63 * point.z || abs(point.y) > 0.47 * point.z) return std::nullopt;
    const Vec2d pixel = truth.cameras[1].project(point).value();
    const Vec3d noise = random.sample_normal_vector(0.3);
    return Vec2d{pixel.x + noise.x, pixel.y + noise.y};
  }

  void make_points() {
    for (int i = 0; i < 40 * 40; ++i) {
      const int row = i / 40;
      SparsePoint point{
          .id = truth.points.size() + 1, .position = get_ground_point(3. * (i % 40) - 58, 4. * row - 78), .track = {}};
      std::vector<std::pair<PosedImage*, Vec2d>> views;
      for (PosedImage& image : truth.images) {
        if (const auto pixel = observe_point(image, point.position)) views.emplace_back(&image, *pixel);
      }
      if (views.size() < 3) continue;
      for (const auto& [image, pixel] : views) {
        point.track.push_back({image->id, static_cast<std::uint32_t>(image->keypoints.size())});
        image->keypoints.push_back({pixel, point.id});
      }
      truth.points.push_back(std::move(point));
    }
  }
};

TEST_P(Georeferencing, FiveControlPointsRemoveTheDomeAndTheBiasOfGps) {
  add_gps(2, {3, -2, 48});
  add_corners_and_center();
  add_check_points();
  EXPECT_GT(run_georeferencing(Correction::similarity).check.vertical_rms_m, 2 * sample_distance_m);
  const GeoreferenceSummary summary = run_georeferencing();
  EXPECT_THAT(warnings, IsEmpty());
  EXPECT_EQ(summary.source, ReferenceSource::control_points);
  EXPECT_EQ(summary.control.count, 5);
  EXPECT_EQ(summary.check.count, 5);
  EXPECT_LT(summary.check.horizontal_rms_m, sample_distance_m / 2);
  EXPECT_LT(summary.check.vertical_rms_m, sample_distance_m);
  // The mean of 35 fixes has a deviation of 0.34 m along each axis, and the focal length adds to that of the height.
  EXPECT_LT(norm(summary.gps_offset + Vec3d{3, -2, 48}), 1.5);
  expect_accurate_points();

  // A check point constrains nothing.
  const Model expected = result;
  measurements.points.back().position.value().z += 5;
  EXPECT_NEAR(run_georeferencing().points.back().residual.z, -5, 2 * sample_distance_m);
  EXPECT_EQ(result.points.back().position.z, expected.points.back().position.z);
}

TEST_P(Georeferencing, RtkPositionsRemoveTheDomeAndOnePointGivesTheHeight) {
  add_gps(0.02, {0, 0, 0}, Accuracy{0.02, 0.03});
  const GeoreferenceSummary summary = run_georeferencing();
  EXPECT_EQ(summary.source, ReferenceSource::gps);
  EXPECT_LT(summary.gps.median_m, 0.05);
  // The metadata's focal length is 1% too long, and the model's 3%.
  EXPECT_NEAR(result.cameras[1].parameters[0], true_focal_length, 0.01 * true_focal_length);
  EXPECT_LT(measure_point_error().horizontal_m, sample_distance_m);
  add_point("base", 10, 10);
  run_georeferencing();
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("too few control points: 1")));
  expect_accurate_points();
}

TEST_P(Georeferencing, AMappedModelIsAdjustedAgainIfItsHeightsShowADome) {
  add_gps(0.1);
  for (ImageMeasurements& image : measurements.images | std::views::values) {
    Vec3d& position = image.gps.value().geodetic_position;
    position = convert_to_geodetic(position, {random.sample_normal(2), random.sample_normal(2), 0});
  }
  const double domed_rms_m = run_georeferencing(Correction::similarity).gps.vertical_rms_m;
  model = result;
  is_mapped = true;
  EXPECT_LT(run_georeferencing().gps.vertical_rms_m, domed_rms_m / 2);
  model = truth;
  run_georeferencing();
  EXPECT_EQ(result.cameras[1], truth.cameras[1]);
}

TEST_P(Georeferencing, MissingRepeatedAndWrongFixesDoNotMoveTheRest) {
  add_gps(0.2);
  run_georeferencing();
  const Model expected = result;
  measurements.images["03.jpg"].gps.reset();
  for (const char* name : {"11.jpg", "12.jpg", "13.jpg"})
    measurements.images[name].gps = {measurements.images["10.jpg"].gps.value().geodetic_position, {}, true};
  measurements.images["20.jpg"].gps.value().geodetic_position.z += 15;
  measurements.images["34.jpg"].gps.value().geodetic_position = {-33, 151, 20};
  const GeoreferenceSummary summary = run_georeferencing();
  EXPECT_EQ(summary.gps.count, 29);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("1 of 35 photos have no GPS"), HasSubstr("3 of 34 GPS positions repeat"),
                                    AllOf(HasSubstr("2 of 34 GPS positions are gross errors"), HasSubstr("34.jpg"))));
  const Vec3d origin = summary.geodetic_origin.value();
  for (const auto& [image, reference] : std::views::zip(result.images, expected.images)) {
    const Vec3d position =
        convert_to_geodetic(expected.coordinate_system.geodetic_origin.value(), reference.camera_from_world.centre());
    // Losing a sixth of the fixes changes the fit by less than their noise.
    EXPECT_LT(norm(image.camera_from_world.centre() - convert_to_enu(origin, position)), 0.2) << image.name;
  }

  for (ImageMeasurements& image : measurements.images | std::views::values) image.gps = {survey_origin, {}, true};
  measurements.images["00.jpg"].gps.value().is_repeated = false;
  EXPECT_FALSE(run_georeferencing().geodetic_origin);
  EXPECT_THAT(warnings, ElementsAre(AllOf(HasSubstr("repeat"), HasSubstr("not georeferenced"))));
  EXPECT_EQ(result.points[0].position.x, model.points[0].position.x);
}

TEST_P(Georeferencing, WrongMarksAndCoordinatesAreNamedAndLeftOut) {
  add_corners_and_center();
  add_point("east", 45, 0);
  add_point("west", -45, 0).has_height = false;
  add_point("north", 0, 50);
  add_point("south", 0, -50);
  add_point("typo", 20, 20, {1000, 0, 0});
  add_point("pole", -20, 25, {0, 0, 2});
  add_point("single", -20, -20).marks.resize(1);
  MarkedPoint& pair = add_point("pair", 20, -20);
  pair.marks.resize(2);
  pair.marks[1].pixel.x += 80;
  PointMark& mark = measurements.points[4].marks[2];
  mark.pixel.y += 30;

  const GeoreferenceSummary summary = run_georeferencing();
  ASSERT_EQ(summary.rejected_marks.size(), 2);
  EXPECT_EQ(summary.rejected_marks[0].line_number, mark.line_number);
  EXPECT_NEAR(summary.rejected_marks[0].error_px, 30, 1.5);
  EXPECT_EQ(summary.rejected_marks[1].line_number, pair.marks[1].line_number);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("gcp4 in " + mark.image_name), HasSubstr("mark of pair"),
                                    HasSubstr("coordinates of typo"), HasSubstr("coordinates of pole"),
                                    HasSubstr("single, pair")));
  EXPECT_EQ(summary.control.count, 9);
  expect_accurate_points();
}

TEST_P(Georeferencing, CoarseControlPointsDoNotBendTheBlock) {
  add_corners_and_center();
  add_point("east", 45, 0);
  add_point("west", -45, 0);
  for (MarkedPoint& point : measurements.points)
    point.position = convert_to_geodetic(point.position.value(), random.sample_normal_vector(2));
  EXPECT_EQ(run_georeferencing().control.count, 7);
  // Apart from a similarity, the shape is right to a fraction of the points' noise.
  std::vector<PointMatch> matches;
  for (const auto& [point, expected] : std::views::zip(result.points, truth.points))
    matches.push_back({point.position, expected.position});
  const Similarity fit = fit_similarity(matches);
  EXPECT_LT(norm(fit * matches[matches.size() / 2].source - matches[matches.size() / 2].target), 0.5);
  EXPECT_LT(norm(fit * matches[0].source - matches[0].target), 0.5);
}

TEST_P(Georeferencing, AKnownDistanceGivesTheScale) {
  const auto measure_baseline = [](const Model& source) {
    return norm(source.images[0].camera_from_world.centre() - source.images[34].camera_from_world.centre());
  };
  measurements.distances = {{"00.jpg", "34.jpg", measure_baseline(truth)}};
  const GeoreferenceSummary summary = run_georeferencing();
  EXPECT_EQ(summary.source, ReferenceSource::known_distance);
  EXPECT_FALSE(summary.geodetic_origin);
  EXPECT_NEAR(measure_baseline(result), measure_baseline(truth), 1e-9);

  add_point("a", -30, 0).position.reset();
  add_point("b", 30, 10).position.reset();
  measurements.distances = {{"a", "b", norm(get_ground_point(-30, 0) - get_ground_point(30, 10))}};
  run_georeferencing();
  // The dome spreads the cameras, so the scale is compared on the ground.
  const auto measure_ground = [](const Model& source) {
    return norm(source.points[source.points.size() / 2].position - source.points[source.points.size() / 3].position);
  };
  EXPECT_NEAR(measure_ground(result) / measure_ground(truth), 1, 0.01);
  measurements.distances = {{"a", "unregistered.jpg", 1}};
  EXPECT_THAT([&] { run_georeferencing(); }, throws_input_error("`known_distance`", "unregistered.jpg"));
}

TEST_P(Georeferencing, DegenerateAndSwappedMeasurementsAreRejected) {
  const auto run = [&] { run_georeferencing(Correction::similarity); };
  add_point("a", -40, -40);
  add_point("b", 40, 40);
  EXPECT_THAT(run, throws_input_error("gcp_list.txt", "too few control points: 2"));
  // Along this line, the ground is nearly straight.
  measurements.points.clear();
  for (const double y : {-15., 0., 15.}) add_point("line", 0, y + 11);
  EXPECT_THAT(run, throws_input_error("collinear"));

  measurements.points.clear();
  add_corners_and_center();
  for (MarkedPoint& point : measurements.points) {
    const Vec3d position = convert_to_enu(survey_origin, point.position.value());
    point.position = convert_to_geodetic(survey_origin, {position.y, position.x, position.z});
  }
  EXPECT_THAT(run, throws_input_error("mirror image", "swapped"));

  measurements.points.clear();
  add_gps(1);
  for (ImageMeasurements& image : measurements.images | std::views::values)
    std::swap(image.gps.value().geodetic_position.x, image.gps.value().geodetic_position.y);
  EXPECT_THAT(run, throws_input_error("latitude and longitude swapped"));
}

RUN_ON(Georeferencing, get_backend_devices());

}  // namespace
}  // namespace rayknit::georef
