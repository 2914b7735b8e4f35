#pragma once

// The input of georeferencing besides the model. A geodetic position is a WGS 84 latitude and longitude in degrees, and
// a height in meters.

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "rayknit/scene/marked_point.h"

namespace rayknit::georef {

/// Standard deviations along one horizontal axis and along the vertical, in meters.
struct Accuracy {
  double horizontal_m = 0, vertical_m = 0;
};

struct GpsFix {
  Vec3d geodetic_position{0, 0, 0};
  /// What the receiver or the user states.
  std::optional<Accuracy> accuracy = {};
  /// Whether it repeats the fix of an earlier photo, and is therefore not used.
  bool is_repeated = false;
};

struct ImageMeasurements {
  std::optional<GpsFix> gps = {};
  /// The metadata's focal length, divided by the longer side of the image.
  std::optional<double> relative_focal_length = {};
};

struct KnownDistance {
  /// Each is the name of a marked point, or else of an image.
  std::string first_name, second_name;
  double distance_m = 0;
};

struct Measurements {
  /// By image name. An image may be absent.
  std::map<std::string, ImageMeasurements, std::less<>> images = {};
  /// Their positions are geodetic.
  std::vector<MarkedPoint> points = {};
  std::vector<KnownDistance> distances = {};
  /// The horizontal standard deviation of the control points, or zero if it is unknown.
  double control_accuracy_m = 0;
  /// The file of `points`, and the coordinate system that it has them in.
  std::string control_file = {}, control_crs = {};

  /// Returns the positions of the fixes that are not repeated.
  [[nodiscard]] std::vector<Vec3d> list_gps_positions() const;
  /// Returns the positions of the control points that have at least `min_mark_count` marks.
  [[nodiscard]] std::vector<Vec3d> list_control_positions(std::size_t min_mark_count = 0) const;
};

/// A similarity needs this many GPS positions or control points.
inline constexpr std::size_t min_reference_count = 3;

/// Returns the geodetic position that is nearest to the median, so that it is no outlier. There must be one.
Vec3d select_central_position(std::span<const Vec3d> geodetic_positions);

/// The RMS distances of points from their centroid along their longest axis, and along their second longest.
struct PointSpread {
  double length = 0, width = 0;
};
PointSpread measure_point_spread(std::span<const Vec3d> points);

/// Converts the positions of `measurements.points` from `control_crs` to geodetic ones. Throws InputError if that
/// system is unknown, if their first two coordinates are swapped, or if they are far from the photos' GPS positions.
void convert_control_points(Measurements& measurements);

/// Returns why the control points cannot define a frame on their own, whatever the images show, or an empty string.
std::string find_control_defect(const Measurements& measurements);

/// Parses "FIRST,SECOND,METERS;...". Throws InputError, naming `known_distance`, for any other text.
std::vector<KnownDistance> parse_known_distances(std::string_view text);

}  // namespace rayknit::georef
