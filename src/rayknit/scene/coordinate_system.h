#pragma once

#include <optional>

#include "rayknit/geometry/vector.h"

namespace rayknit {

/// Relates the coordinates of a model, cloud or mesh to the Earth. By default they are local, in an arbitrary unit.
struct CoordinateSystem {
  /// If set, x, y and z are meters east, north and up from this position: WGS 84 latitude and longitude in degrees,
  /// and height in meters, in the vertical datum of the GPS altitudes or the control points.
  std::optional<Vec3d> geodetic_origin = {};
};

}  // namespace rayknit
