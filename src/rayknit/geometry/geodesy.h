#pragma once

#include "rayknit/geometry/vector.h"

namespace rayknit {

/// Returns the east, north and up coordinates of `position` relative to `origin`, in metres. Each argument is a
/// latitude and a longitude in degrees, and a height in metres above the WGS 84 ellipsoid.
Vec3d convert_to_enu(Vec3d origin, Vec3d position);

/// The inverse of convert_to_enu(). The longitude is in [-180, 180].
Vec3d convert_to_geodetic(Vec3d origin, Vec3d enu);

}  // namespace rayknit
