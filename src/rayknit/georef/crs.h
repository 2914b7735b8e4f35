#pragma once

// Coordinate reference systems, through PROJ.

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "rayknit/georef/map_projection.h"

namespace rayknit::georef {

/// A geographic or projected system. Its coordinates are in the order of a GIS, whatever its authority defines:
/// easting or longitude, northing or latitude, and height. Heights are converted only in their unit. It is not
/// thread-safe.
class Crs {
 public:
  /// `definition` is an authority's code, a number of EPSG's, a PROJ string, WKT or "WGS84 UTM 17N". `subject` starts
  /// the message of the InputError that any other text causes.
  Crs(std::string_view definition, std::string_view subject);
  Crs(const Crs&) = delete;
  Crs& operator=(const Crs&) = delete;
  ~Crs();

  [[nodiscard]] bool is_geographic() const;
  [[nodiscard]] CrsDescription describe() const;

  // A geodetic position is a WGS 84 latitude and longitude in degrees, and a height in meters. The result of a
  // conversion is not finite outside the domain of the projection.
  [[nodiscard]] Vec3d convert_from_geodetic(Vec3d position) const;
  [[nodiscard]] Vec3d convert_to_geodetic(Vec3d coordinates) const;

  /// Returns whether a geodetic position is in or near the area that the system is meant for. If its definition states
  /// no area, that is where its scale error is small.
  [[nodiscard]] bool is_usable_at(Vec3d position) const;

 private:
  struct Objects;
  std::unique_ptr<Objects> objects_;
};

}  // namespace rayknit::georef
