#pragma once

#include <optional>
#include <string>

#include "rayknit/geometry/camera.h"
#include "rayknit/io/photo.h"

namespace rayknit::io {

/// What a photo's EXIF and XMP say about its camera. A value that is absent, damaged or implausible is unset.
struct PhotoMetadata {
  PhotoHeader header;
  /// The make, model, lens and serial number.
  std::string device = {};
  /// The focal length in millimeters, its equivalent for 35 mm film, and the digital zoom factor. Each is zero if it is
  /// unknown. Photos of one device that are equal in all three have the same focal length in pixels.
  std::array<double, 3> zoom{};
  /// Intrinsics for the stored pixels: DJI's factory calibration, or else a centered camera of the EXIF focal length.
  std::optional<Camera> camera = {};
  /// The latitude and longitude in degrees.
  std::optional<Vec2d> gps_coordinates = {};
  /// The vertical datum depends on the device.
  std::optional<double> altitude_m = {};
  /// Seconds since 1970 on the camera's clock.
  std::optional<double> capture_time = {};
  /// The horizontal and the vertical standard deviation of the GPS position, if an RTK receiver states them.
  std::optional<Vec2d> gps_deviations_m = {};
};

/// Reads the metadata of a file in any format of read_photo(). Throws InputError if read_photo_header() does.
PhotoMetadata read_photo_metadata(const Path& path);

}  // namespace rayknit::io
