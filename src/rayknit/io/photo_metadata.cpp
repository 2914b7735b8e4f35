#include "rayknit/io/photo_metadata.h"

#include <fast_float/fast_float.h>

#include <chrono>
#include <cmath>
#include <pugixml.hpp>
#include <vector>

#include "rayknit/io/exif.h"
#include "rayknit/io/file/input_file.h"

namespace rayknit::io {
namespace {

/// Returns the finite numbers at the start of `text`, which may be separated by any of `separators`.
std::vector<double> parse_metadata_numbers(std::string_view text, std::string_view separators) {
  std::vector<double> values;
  for (std::size_t offset = 0; (offset = text.find_first_not_of(separators, offset)) < text.size();) {
    double value = 0;
    const char* const begin = &text[offset] + (text[offset] == '+' ? 1 : 0);
    const auto [end, error] = fast_float::from_chars(begin, text.data() + text.size(), value);
    if (error != std::errc() || !std::isfinite(value)) break;
    values.push_back(value);
    offset = end - text.data();
  }
  return values;
}

/// The properties in the XMP namespace drone-dji, which are attributes or elements.
class DjiProperties {
 public:
  explicit DjiProperties(std::string_view xmp) {
    // A packet with an error, such as padding after its end, keeps the nodes that precede it.
    if (xmp.contains(prefix)) document_.load_buffer(xmp.data(), xmp.size());
  }

  [[nodiscard]] std::string_view get_text(std::string_view property) const {
    const std::string name = std::string(prefix).append(property);
    const pugi::xml_node node = document_.find_node([&](const pugi::xml_node& candidate) {
      return candidate.name() == name || !candidate.attribute(name.c_str()).empty();
    });
    return node.name() == name ? node.child_value() : node.attribute(name.c_str()).value();
  }

  [[nodiscard]] std::optional<double> get_number(std::string_view property) const {
    const std::vector<double> values = parse_metadata_numbers(get_text(property), " \t\r\n");
    return values.size() == 1 ? std::optional(values[0]) : std::nullopt;
  }

 private:
  static constexpr std::string_view prefix = "drone-dji:";
  pugi::xml_document document_;
};

std::string describe_exif_device(const ExifTags& tags) {
  std::string device;
  for (const auto& [directory, tag] : {std::pair(EXIF_IFD_0, EXIF_TAG_MAKE),
                                       {EXIF_IFD_0, EXIF_TAG_MODEL},
                                       {EXIF_IFD_EXIF, EXIF_TAG_LENS_MODEL},
                                       {EXIF_IFD_EXIF, EXIF_TAG_BODY_SERIAL_NUMBER}}) {
    const std::string text = tags.get_text(directory, tag);
    // Some models repeat the make.
    if (text.starts_with(device)) {
      device = text;
    } else if (!text.empty()) {
      device += ' ' + text;
    }
  }
  return device;
}

/// Returns the factor by which the photo was resized after the camera wrote its EXIF.
double compute_resize_factor(const ExifTags& tags, const PhotoHeader& header) {
  const double original_side = max(tags.get_number(EXIF_IFD_EXIF, EXIF_TAG_PIXEL_X_DIMENSION).value_or(0),
                                   tags.get_number(EXIF_IFD_EXIF, EXIF_TAG_PIXEL_Y_DIMENSION).value_or(0));
  return original_side > 0 ? max(header.width, header.height) / original_side : 1;
}

/// Returns the sensor's pixels per millimeter, or zero.
double get_sensor_resolution(const ExifTags& tags) {
  // Indexed by FocalPlaneResolutionUnit: 2 is the inch, 3 the centimeter, 4 the millimeter and 5 the micrometer.
  constexpr std::array<double, 6> unit_lengths_mm = {25.4, 25.4, 25.4, 10, 1, 0.001};
  const double unit = tags.get_number(EXIF_IFD_EXIF, EXIF_TAG_FOCAL_PLANE_RESOLUTION_UNIT).value_or(2);
  if (unit < 0 || unit >= unit_lengths_mm.size()) return 0;
  return tags.get_number(EXIF_IFD_EXIF, EXIF_TAG_FOCAL_PLANE_X_RESOLUTION).value_or(0) /
         unit_lengths_mm.at(static_cast<std::size_t>(unit));
}

/// Returns the diagonal, in pixels, of the frame that the 35 mm equivalent refers to. A 16:9 photo is a crop of the
/// sensor, and cameras state the equivalent of the whole.
double compute_sensor_diagonal(const PhotoMetadata& metadata) {
  const double long_side = max(metadata.header.width, metadata.header.height);
  const double short_side = min(metadata.header.width, metadata.header.height);
  const auto [focal_length_mm, equivalent_mm, digital_zoom] = metadata.zoom;
  if (long_side < 1.7 * short_side || !(focal_length_mm > 0)) return std::hypot(long_side, short_side);
  // Sensors of one inch (a crop factor of 2.7) and larger are 3:2, except Four Thirds (2.0). Smaller ones are 4:3.
  const double crop_factor = equivalent_mm / focal_length_mm;
  return long_side * std::hypot(1, crop_factor > 3.2 || abs(crop_factor - 2) < 0.2 ? 3. / 4 : 2. / 3);
}

std::optional<Camera> make_exif_camera(const ExifTags& tags, const PhotoMetadata& metadata) {
  constexpr double film_diagonal_mm = 43.27;
  // In image sides, these are fields of view of 157 degrees and of 1 degree.
  constexpr double min_focal_length = 0.1, max_focal_length = 60;
  const auto [width, height, orientation] = metadata.header;
  const auto [focal_length_mm, equivalent_mm, digital_zoom] = metadata.zoom;
  // The equivalent focal length is preferred, since it stays valid when the photo is resized.
  for (const double focal_length :
       {equivalent_mm * compute_sensor_diagonal(metadata) / film_diagonal_mm,
        focal_length_mm * get_sensor_resolution(tags) * compute_resize_factor(tags, metadata.header)}) {
    if (focal_length >= min_focal_length * max(width, height) && focal_length <= max_focal_length * max(width, height))
      return Camera{CameraModel::simple_radial, width, height, {focal_length, width / 2., height / 2., 0}};
  }
  return std::nullopt;
}

/// DewarpData is `date;fx,fy,cx,cy,k1,k2,p1,p2,k3` for the original size, with cx and cy from the image's center.
std::optional<Camera> make_dji_camera(const DjiProperties& properties, const ExifTags& tags,
                                      const PhotoMetadata& metadata) {
  // A larger difference from the EXIF focal length indicates a resized or cropped photo whose tags were updated.
  constexpr double max_focal_length_error = 0.2;
  const std::string_view text = properties.get_text("DewarpData");
  const std::vector<double> values = parse_metadata_numbers(text.substr(text.find(';') + 1), ", \t\r\n");
  const auto [width, height, orientation] = metadata.header;
  if (values.size() != 9 || properties.get_number("DewarpFlag") == 1 || width < height) return std::nullopt;
  const double center_x = properties.get_number("CalibratedOpticalCenterX").value_or(0);
  const double scale = center_x > 0 ? width / (2 * center_x) : compute_resize_factor(tags, metadata.header);
  const double fx = scale * values[0], fy = scale * values[1];
  const double expected = metadata.camera ? metadata.camera->parameters[0] : fx;
  if (!(min(fx, fy) > 0) || max(abs(fx - expected), abs(fy - expected)) > max_focal_length_error * expected)
    return std::nullopt;
  return Camera{CameraModel::full_opencv,
                width,
                height,
                {fx, fy, width / 2. + scale * values[2], height / 2. + scale * values[3], values[4], values[5],
                 values[6], values[7], values[8], 0, 0, 0}};
}

std::optional<double> read_gps_angle(const ExifTags& tags, int tag, int reference_tag, std::string_view negative_side) {
  const std::optional<double> degrees = tags.get_number(EXIF_IFD_GPS, tag);
  if (!degrees) return std::nullopt;
  const double angle = *degrees + tags.get_number(EXIF_IFD_GPS, tag, 1).value_or(0) / 60 +
                       tags.get_number(EXIF_IFD_GPS, tag, 2).value_or(0) / 3600;
  return tags.get_text(EXIF_IFD_GPS, reference_tag).starts_with(negative_side) ? -abs(angle) : angle;
}

std::optional<Vec2d> read_rtk_deviations(const DjiProperties& properties) {
  const double north = properties.get_number("RtkStdLat").value_or(0);
  const double east = properties.get_number("RtkStdLon").value_or(0);
  const double up = properties.get_number("RtkStdHgt").value_or(0);
  // With the flag 0 the module has no solution, and the position is that of the ordinary receiver.
  if (properties.get_number("RtkFlag") == 0 || !(min(min(north, east), up) > 0)) return std::nullopt;
  return Vec2d{max(north, east), up};
}

void read_gps_position(const ExifTags& tags, const DjiProperties& properties, PhotoMetadata& metadata) {
  const auto latitude = properties.get_number("GpsLatitude").or_else([&] {
    return read_gps_angle(tags, EXIF_TAG_GPS_LATITUDE, EXIF_TAG_GPS_LATITUDE_REF, "S");
  });
  // Some firmware misspells this property.
  const auto longitude =
      properties.get_number("GpsLongitude")
          .or_else([&] { return properties.get_number("GpsLongtitude"); })
          .or_else([&] { return read_gps_angle(tags, EXIF_TAG_GPS_LONGITUDE, EXIF_TAG_GPS_LONGITUDE_REF, "W"); });
  // A receiver without a fix writes zeros.
  if (!latitude || !longitude || abs(*latitude) > 90 || abs(*longitude) > 180 || (*latitude == 0 && *longitude == 0))
    return;
  metadata.gps_deviations_m = read_rtk_deviations(properties);
  metadata.gps_coordinates = Vec2d{*latitude, *longitude};
  metadata.altitude_m = properties.get_number("AbsoluteAltitude").or_else([&] {
    const bool is_below_sea_level = tags.get_number(EXIF_IFD_GPS, EXIF_TAG_GPS_ALTITUDE_REF) == 1;
    return tags.get_number(EXIF_IFD_GPS, EXIF_TAG_GPS_ALTITUDE).transform([&](double altitude) {
      return is_below_sea_level ? -abs(altitude) : altitude;
    });
  });
}

/// DateTimeOriginal is `YYYY:MM:DD HH:MM:SS`, and SubSecTimeOriginal has the digits after the decimal point.
std::optional<double> read_capture_time(const ExifTags& tags) {
  const std::vector<double> fields =
      parse_metadata_numbers(tags.get_text(EXIF_IFD_EXIF, EXIF_TAG_DATE_TIME_ORIGINAL), ": -T");
  constexpr std::array<double, 6> max_fields = {9999, 12, 31, 24, 59, 61};
  if (fields.size() < max_fields.size()) return std::nullopt;
  for (std::size_t i = 0; i < max_fields.size(); ++i) {
    if (fields[i] < 0 || fields[i] > max_fields[i]) return std::nullopt;
  }
  const auto date =
      std::chrono::year(static_cast<int>(fields[0])) / static_cast<int>(fields[1]) / static_cast<int>(fields[2]);
  if (!date.ok()) return std::nullopt;
  const std::vector<double> fraction =
      parse_metadata_numbers("0." + tags.get_text(EXIF_IFD_EXIF, EXIF_TAG_SUB_SEC_TIME_ORIGINAL), "");
  const std::chrono::duration<double> midnight = std::chrono::sys_days(date).time_since_epoch();
  return midnight.count() + 3600 * fields[3] + 60 * fields[4] + fields[5] + (fraction.empty() ? 0 : fraction[0]);
}

}  // namespace

PhotoMetadata read_photo_metadata(const Path& path) {
  PhotoMetadata metadata{.header = read_photo_header(path)};
  const InputFile file(path);
  const std::shared_ptr<const char> contents = file.map_contents();
  const MetadataBlocks blocks = find_metadata_blocks({contents.get(), file.size()});
  const ExifTags tags(blocks);
  const DjiProperties properties(blocks.xmp);
  metadata.device = describe_exif_device(tags);
  const double digital_zoom = tags.get_number(EXIF_IFD_EXIF, EXIF_TAG_DIGITAL_ZOOM_RATIO).value_or(0);
  metadata.zoom = {tags.get_number(EXIF_IFD_EXIF, EXIF_TAG_FOCAL_LENGTH).value_or(0),
                   tags.get_number(EXIF_IFD_EXIF, EXIF_TAG_FOCAL_LENGTH_IN_35MM_FILM).value_or(0),
                   digital_zoom > 1 ? digital_zoom : 0};
  metadata.camera = make_exif_camera(tags, metadata);
  if (std::optional<Camera> camera = make_dji_camera(properties, tags, metadata)) metadata.camera = std::move(camera);
  read_gps_position(tags, properties, metadata);
  metadata.capture_time = read_capture_time(tags);
  return metadata;
}

}  // namespace rayknit::io
