#include "rayknit/io/coordinate_system_text.h"

#include <fmt/format.h>

#include <charconv>
#include <cmath>

#include "rayknit/io/file/input_file.h"

namespace rayknit::io {
namespace {

constexpr std::string_view topocentric_prefix = "+proj=topocentric +ellps=WGS84";

/// Returns the number after `key`, or NaN.
double parse_named_number(std::string_view line, std::string_view key) {
  double value = NAN;
  if (const std::size_t start = line.find(key); start != std::string_view::npos)
    std::from_chars(line.data() + start + key.size(), line.data() + line.size(), value);
  return value;
}

struct CameraSpread {
  Vec3d centroid{0, 0, 0};
  /// The RMS distance from the centroid.
  double radius = 0;
};

CameraSpread measure_camera_spread(const Model& model) {
  const double weight = 1. / static_cast<double>(max<std::size_t>(model.images.size(), 1));
  CameraSpread spread;
  for (const PosedImage& image : model.images)
    spread.centroid = spread.centroid + weight * image.camera_from_world.centre();
  for (const PosedImage& image : model.images)
    spread.radius += weight * square(norm(image.camera_from_world.centre() - spread.centroid));
  spread.radius = std::sqrt(spread.radius);
  return spread;
}

}  // namespace

std::string format_coordinate_system(const CoordinateSystem& system) {
  if (!system.geodetic_origin) return {};
  const Vec3d origin = *system.geodetic_origin;
  return fmt::format("{} +lat_0={} +lon_0={} +h_0={}", topocentric_prefix, origin.x, origin.y, origin.z);
}

CoordinateSystem parse_coordinate_system(std::string_view text) {
  const std::size_t start = text.find(topocentric_prefix);
  if (start == std::string_view::npos) return {};
  const std::string_view line = text.substr(start, text.find('\n', start) - start);
  const Vec3d origin{parse_named_number(line, "+lat_0="), parse_named_number(line, "+lon_0="),
                     parse_named_number(line, "+h_0=")};
  if (!(std::abs(origin.x) <= 90 && std::abs(origin.y) <= 360 && std::isfinite(origin.z))) return {};
  return {.geodetic_origin = origin};
}

std::string format_coordinate_system_comment(std::string_view comment_prefix, const CoordinateSystem& system) {
  if (!system.geodetic_origin) return {};
  return fmt::format("{} coordinate_system {}\n", comment_prefix, format_coordinate_system(system));
}

CoordinateSystem read_header_coordinate_system(const Path& path) {
  constexpr std::size_t max_header_bytes = 4096;
  std::string header(min(get_file_size(path), max_header_bytes), '\0');
  read_file_range(path, 0, header);
  return parse_coordinate_system(header);
}

std::string format_coordinate_system_file(const Model& model) {
  const auto [centroid, radius] = measure_camera_spread(model);
  return fmt::format(
      "# The model is in meters east, north and up from this origin. The last line identifies its cameras.\n"
      "{}\ncamera_centroid x={:.6g} y={:.6g} z={:.6g} rms_radius={:.6g}\n",
      format_coordinate_system(model.coordinate_system), centroid.x, centroid.y, centroid.z, radius);
}

CoordinateSystem read_coordinate_system_file(const Path& directory, const Model& model) {
  // Another adjustment, or the removal of a few images, changes less than this fraction of the radius.
  constexpr double max_relative_change = 0.25;
  const Path path = directory / coordinate_system_file_name;
  if (!is_regular_file(path)) return {};
  const std::string text = read_file(path);
  const auto [centroid, radius] = measure_camera_spread(model);
  const Vec3d stated_centroid{parse_named_number(text, " x="), parse_named_number(text, " y="),
                              parse_named_number(text, " z=")};
  const double change = norm(centroid - stated_centroid) + abs(radius - parse_named_number(text, " rms_radius="));
  // A file without that line, which a user may write, gives NaN and is accepted.
  return change > max_relative_change * radius ? CoordinateSystem() : parse_coordinate_system(text);
}

}  // namespace rayknit::io
