#pragma once

// The conversion between a model's east-north-up coordinates and those of a map. PROJ is loaded on first use, and
// never uses the network.

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "rayknit/core/threads.h"
#include "rayknit/scene/coordinate_system.h"

namespace rayknit::georef {

/// A projected coordinate reference system, as file formats name it.
struct CrsDescription {
  /// For example "WGS 84 / UTM zone 17N".
  std::string name;
  /// The EPSG code of the horizontal system, if it has one, and that of the vertical system of a compound one.
  std::optional<int> epsg_code = {}, vertical_epsg_code = {};
  /// GDAL's dialect of WKT 1, on one line, which LAS requires. WKT 2 for a system that WKT 1 cannot express.
  std::string wkt = {};
  /// The horizontal system as a PROJ string, or empty if it has none.
  std::string proj_string = {};
  /// The lengths of the unit of x and y, and of that of z. Without a vertical system they are equal.
  double meters_per_unit = 1, meters_per_height_unit = 1;
};

/// Returns "EPSG:326zz" or "EPSG:327zz", the WGS 84 UTM zone of a latitude and longitude in degrees. Beyond the zones'
/// latitudes it returns the polar stereographic system.
std::string select_utm_crs(Vec3d geodetic_position);

/// Parses an EPSG code, a PROJ string, WKT or "WGS84 UTM 17N". Throws InputError, naming `crs`, if PROJ does not know
/// the system or if it is not projected. This validates the option before the scene's position is known.
CrsDescription describe_map_crs(std::string_view crs);

/// Map coordinates are (easting, northing, height) in the system's units, whatever axis order its authority defines.
/// They are right-handed, but not a similarity of the local ones: they include the grid's scale and convergence, and
/// the Earth's curvature. So geometry, such as projection into a camera, is computed in local coordinates.
///
/// Heights keep the vertical datum of the GPS altitudes or the control points. Results are within 1 mm of PROJ's.
/// Copies share their state, and all functions are thread-safe.
class MapProjection {
 public:
  /// An empty `crs` selects the UTM zone of the origin. Throws InputError as describe_map_crs() does, if `system` has
  /// no geodetic origin, or if that is far outside the area in which `crs` is usable.
  explicit MapProjection(const CoordinateSystem& system, std::string_view crs = {});

  [[nodiscard]] const CrsDescription& get_crs() const;

  /// Within some kilometers of the origin, a point costs about 60 multiplications, and its inverse four times that.
  [[nodiscard]] Vec3d convert_to_map(Vec3d local_point) const;
  [[nodiscard]] Vec3d convert_to_local(Vec3d map_point) const;

  /// Converts `points` in place.
  void convert_to_map(const Threads& threads, std::span<Vec3d> points) const;

  /// Returns the derivative of convert_to_map() at `local_point`; its columns are the images of east, north and up.
  /// The affine map that it defines is accurate to about d^2 / 6,000 km at a distance d: 2 mm at 100 m.
  [[nodiscard]] Mat3d compute_jacobian(Vec3d local_point) const;

 private:
  class Implementation;
  std::shared_ptr<const Implementation> implementation_;
};

}  // namespace rayknit::georef
