#pragma once

// What georeferencing did, and how well the result agrees with each measurement. Positions and residuals are in meters
// along the model's axes, which are east, north and up. A residual is the estimate minus the measurement.

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "rayknit/geometry/vector.h"

namespace rayknit::georef {

/// The measurements that define the model's frame. With `known_distance` it has a unit, but no place on the Earth.
enum class ReferenceSource { none, gps, control_points, known_distance };
inline constexpr std::array<std::string_view, 4> reference_source_names = {"none", "gps", "control_points",
                                                                           "known_distance"};

struct GpsResidual {
  std::string image_name;
  /// The camera's estimated center.
  Vec3d position{0, 0, 0};
  Vec3d residual{0, 0, 0};
  /// False for a gross error or a repeated fix, which constrains nothing.
  bool is_used = true;
};

enum class PointRole {
  /// Its coordinates constrain the model.
  control,
  /// Its coordinates are only compared with the model.
  check,
  /// A control point whose coordinates contradict the others, and are left out.
  outlier,
  /// It has fewer than two consistent marks in registered images, so it has no position and no residual.
  unmeasured,
};
inline constexpr std::array<std::string_view, 4> point_role_names = {"control", "check", "outlier", "unmeasured"};

struct PointResidual {
  std::string name;
  PointRole role = PointRole::control;
  /// The intersection of the marks' rays; for an unmeasured point, its listed position.
  Vec3d position{0, 0, 0};
  Vec3d residual{0, 0, 0};
  /// The number of marks that were used, and their RMS reprojection error.
  std::size_t mark_count = 0;
  double rms_px = 0;
};

/// A mark that contradicts the others of its point, and is left out.
struct RejectedMark {
  std::string point_name, image_name;
  /// Its line in the file, from 1.
  std::size_t line_number = 0;
  /// Its distance from the projection of the point, or zero if the point has no projection in that image.
  double error_px = 0;
};

struct DistanceResidual {
  std::string first_name, second_name;
  double distance_m = 0, residual_m = 0;
};

/// The statistics of a set of residuals. All are zero if it is empty.
struct ResidualStatistics {
  std::size_t count = 0;
  /// The median of the residuals' lengths.
  double median_m = 0;
  double horizontal_rms_m = 0, vertical_rms_m = 0;
};

struct GeoreferenceSummary {
  double seconds = 0;
  ReferenceSource source = ReferenceSource::none;
  /// The latitude, longitude and height of the model's origin, if it is georeferenced.
  std::optional<Vec3d> geodetic_origin = {};
  /// The first line of the control point file, or empty.
  std::string control_crs = {};
  /// Of the used GPS positions, of the control points, and of the check points.
  ResidualStatistics gps = {}, control = {}, check = {};
  /// The mean residual of the used GPS positions. It is estimated if control points define the frame, since a
  /// receiver's bias and vertical datum are common to all photos. It is not subtracted from the residuals.
  Vec3d gps_offset{0, 0, 0};
  /// An entry for each registered image that has a GPS position.
  std::vector<GpsResidual> gps_residuals = {};
  /// An entry for each point that has coordinates, in the order of the file.
  std::vector<PointResidual> points = {};
  std::vector<RejectedMark> rejected_marks = {};
  std::vector<DistanceResidual> distances = {};
};

}  // namespace rayknit::georef
