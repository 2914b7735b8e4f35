#include "rayknit/georef/measurements.h"

#include <fast_float/fast_float.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "rayknit/core/error.h"
#include "rayknit/geometry/coordinate_median.h"
#include "rayknit/geometry/geodesy.h"
#include "rayknit/geometry/symmetric_eigen.h"
#include "rayknit/georef/crs.h"
#include "rayknit/io/image_list_reader.h"

namespace rayknit::georef {
namespace {

/// Decides whether listed coordinates can belong to the scene.
class ControlPointValidator {
 public:
  ControlPointValidator(const Crs& crs, std::vector<Vec3d> gps_positions)
      : crs_(crs), gps_positions_(std::move(gps_positions)) {}

  /// Returns the distance from the nearest photo, or zero if there are no GPS positions.
  [[nodiscard]] double measure_distance_m(Vec3d coordinates) const {
    const Vec3d position = crs_.convert_to_geodetic(coordinates);
    double distance_m = gps_positions_.empty() ? 0 : HUGE_VAL;
    for (const Vec3d photo : gps_positions_)
      distance_m = min(distance_m, norm(convert_to_enu(position, {photo.x, photo.y, position.z})));
    return distance_m;
  }

  [[nodiscard]] bool is_in_area(Vec3d coordinates) const {
    const Vec3d position = crs_.convert_to_geodetic(coordinates);
    return std::isfinite(norm(position)) && abs(position.x) <= 90 && abs(position.y) <= 360 &&
           crs_.is_usable_at(position);
  }

  [[nodiscard]] bool is_plausible(Vec3d coordinates) const {
    // No aerial photo resolves a target from further away.
    constexpr double max_distance_m = 5000;
    return is_in_area(coordinates) && measure_distance_m(coordinates) <= max_distance_m;
  }

 private:
  const Crs& crs_;
  std::vector<Vec3d> gps_positions_;
};

/// Checks the median of the coordinates. A single wrong point is left to the robust fit.
void validate_control_coordinates(const Crs& crs, const Measurements& measurements,
                                  std::span<const Vec3d> coordinates) {
  const Vec3d median = compute_coordinate_median(coordinates);
  const ControlPointValidator validator(crs, measurements.list_gps_positions());
  if (validator.is_plausible(median)) return;
  const std::string subject =
      fmt::format("{}: its points, near ({}, {}),", measurements.control_file, median.x, median.y);
  if (validator.is_plausible({median.y, median.x, median.z})) {
    throw InputError(fmt::format("{} have {} swapped; the first column must be the {}", subject,
                                 crs.is_geographic() ? "latitude and longitude" : "easting and northing",
                                 crs.is_geographic() ? "longitude" : "easting"));
  }
  if (!validator.is_in_area(median)) {
    throw InputError(fmt::format("{} are outside the area of '{:.100}'; check that coordinate system and its unit",
                                 subject, measurements.control_crs));
  }
  throw InputError(fmt::format(
      "{} are {:.0f} km from the photos' GPS positions; check the zone and the unit of '{:.100}', or set `no_gps`",
      subject, validator.measure_distance_m(median) / 1000, measurements.control_crs));
}

}  // namespace

std::vector<Vec3d> Measurements::list_gps_positions() const {
  std::vector<Vec3d> positions;
  for (const ImageMeasurements& image : images | std::views::values) {
    if (image.gps && !image.gps->is_repeated) positions.push_back(image.gps->geodetic_position);
  }
  return positions;
}

std::vector<Vec3d> Measurements::list_control_positions(std::size_t min_mark_count) const {
  std::vector<Vec3d> positions;
  for (const MarkedPoint& point : points) {
    if (point.position && !point.is_check_point && point.marks.size() >= min_mark_count)
      positions.push_back(*point.position);
  }
  return positions;
}

Vec3d select_central_position(std::span<const Vec3d> geodetic_positions) {
  const Vec3d median = compute_coordinate_median(geodetic_positions);
  return std::ranges::min(geodetic_positions, {},
                          [&](Vec3d position) { return norm(convert_to_enu(median, position)); });
}

PointSpread measure_point_spread(std::span<const Vec3d> points) {
  const double weight = 1. / static_cast<double>(max<std::size_t>(points.size(), 1));
  Vec3d mean{0, 0, 0};
  for (const Vec3d point : points) mean = mean + weight * point;
  Mat3d moments{};
  for (const Vec3d point : points) {
    const Vec3d d = point - mean;
    moments = moments + weight * Mat3d{d.x * d, d.y * d, d.z * d};
  }
  const Vec3d values = compute_eigensystem(Symmetric3<double>{moments.x.x, moments.x.y, moments.x.z, moments.y.y,
                                                              moments.y.z, moments.z.z})
                           .values;
  return {std::sqrt(max(values.z, 0.)), std::sqrt(max(values.y, 0.))};
}

void convert_control_points(Measurements& measurements) {
  std::vector<Vec3d> coordinates;
  for (const MarkedPoint& point : measurements.points) {
    if (point.position) coordinates.push_back(*point.position);
  }
  if (coordinates.empty()) return;
  const Crs crs(measurements.control_crs, measurements.control_file + ": the first line");
  validate_control_coordinates(crs, measurements, coordinates);
  for (MarkedPoint& point : measurements.points) {
    if (!point.position) continue;
    const Vec3d position = crs.convert_to_geodetic(*point.position);
    if (!std::isfinite(norm(position)) || abs(position.x) > 90) {
      throw InputError(fmt::format("{}: {} is at ({}, {}), which is outside the domain of '{:.100}'",
                                   measurements.control_file, point.name, point.position->x, point.position->y,
                                   measurements.control_crs));
    }
    point.position = position;
  }
}

std::string find_control_defect(const Measurements& measurements) {
  // Even a corridor is wider than this. The test against the cameras' distance follows once that is known.
  constexpr double min_relative_width = 0.005;
  std::vector<Vec3d> positions = measurements.list_control_positions(2);
  if (positions.size() < min_reference_count) {
    return fmt::format("too few control points: {} with marks in two or more photos, and {} are needed",
                       positions.size(), min_reference_count);
  }
  const Vec3d origin = select_central_position(positions);
  // A mistyped coordinate would make the others look collinear, so that case is left to the robust fit.
  std::vector<double> distances;
  for (Vec3d& position : positions) distances.push_back(norm(position = convert_to_enu(origin, position)));
  const double max_distance = 10 * compute_median(distances);
  if (std::ranges::max(distances) > max_distance && positions.size() > min_reference_count) return {};
  const auto [length, width] = measure_point_spread(positions);
  if (width > min_relative_width * length) return {};
  return fmt::format("its {} control points are collinear, and leave the rotation about their line undetermined",
                     positions.size());
}

std::vector<KnownDistance> parse_known_distances(std::string_view text) {
  std::vector<KnownDistance> distances;
  for (const std::string_view entry : io::split_list_fields(text, ';')) {
    const std::vector<std::string_view> fields = io::split_list_fields(entry, ',');
    double distance_m = 0;
    if (fields.size() != 3 || fields[0] == fields[1] ||
        fast_float::from_chars(fields[2].begin(), fields[2].end(), distance_m).ptr != fields[2].end() ||
        !(distance_m > 0) || std::isinf(distance_m)) {
      throw InputError(
          fmt::format("`known_distance` has '{:.100}'; expected the names of two images or marked points and a "
                      "positive distance in "
                      "meters, as in a.jpg,b.jpg,2.5",
                      entry));
    }
    distances.push_back({std::string(fields[0]), std::string(fields[1]), distance_m});
  }
  return distances;
}

}  // namespace rayknit::georef
