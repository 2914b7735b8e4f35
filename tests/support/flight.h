#pragma once

// Writes a generated flight as a drone and a surveyor would.

#include <fmt/format.h>
#include <libexif/exif-tag.h>

#include "rayknit/geometry/geodesy.h"
#include "rayknit/georef/map_projection.h"
#include "rayknit/synthetic/flight.h"
#include "support/exif.h"

namespace rayknit {

inline ExifDirectory make_gps_directory(Vec3d geodetic_position) {
  const auto encode_angle = [](double angle_deg) {
    const double minutes = std::fmod(abs(angle_deg) * 60, 60);
    return make_exif_rationals({std::floor(abs(angle_deg)), std::floor(minutes), std::fmod(minutes * 60, 60)});
  };
  return {{EXIF_TAG_GPS_LATITUDE_REF, make_exif_text(geodetic_position.x < 0 ? "S" : "N")},
          {EXIF_TAG_GPS_LATITUDE, encode_angle(geodetic_position.x)},
          {EXIF_TAG_GPS_LONGITUDE_REF, make_exif_text(geodetic_position.y < 0 ? "W" : "E")},
          {EXIF_TAG_GPS_LONGITUDE, encode_angle(geodetic_position.y)},
          {EXIF_TAG_GPS_ALTITUDE, make_exif_rationals({geodetic_position.z})}};
}

/// Writes JPEG files with the GPS positions and a focal length that is rounded to a whole millimeter.
inline void write_flight_photos(const Threads& threads, const Path& directory, const synthetic::Flight& flight) {
  const Pinhole camera = flight.model.cameras.at(1).paraxial();
  const double focal_length_mm = camera.fx * std::hypot(36, 24) / std::hypot(camera.width, camera.height);
  const Vec3d origin = flight.model.coordinate_system.geodetic_origin.value();
  threads.for_each(flight.photos.size(), [&](std::size_t i) {
    const ExifContents exif{
        .image = {{EXIF_TAG_MODEL, make_exif_text("Generated")}},
        .photo = {{EXIF_TAG_FOCAL_LENGTH_IN_35MM_FILM, make_exif_short(std::lround(focal_length_mm))}},
        .gps = make_gps_directory(convert_to_geodetic(origin, flight.gps_positions[i]))};
    write_file(directory / flight.model.images[i].name, encode_tagged_jpeg(flight.photos[i], exif));
  });
}

/// Returns the text of a gcp_list.txt in the UTM zone, with each target marked in every photo that shows it.
inline std::string format_flight_targets(const synthetic::Flight& flight) {
  const georef::MapProjection projection(flight.model.coordinate_system);
  const Camera& camera = flight.model.cameras.at(1);
  std::string text = fmt::format("EPSG:{}\n", projection.get_crs().epsg_code.value());
  for (const auto& [name, position] : flight.terrain.get_targets()) {
    const auto [easting, northing, height] = projection.convert_to_map(position);
    for (const PosedImage& image : flight.model.images) {
      const Vec3d point = image.camera_from_world * position, center = image.camera_from_world.centre();
      const Vec2d pixel = camera.project(point).value();
      if (pixel.x < 0 || pixel.y < 0 || pixel.x > camera.width || pixel.y > camera.height) continue;
      if (flight.terrain.trace_ray(center, position - center).distance < 0.99) continue;
      // The format has the center of the first pixel at (0, 0).
      text += fmt::format("{:.4f} {:.4f} {:.4f} {:.2f} {:.2f} {} {}\n", easting, northing, height, pixel.x - 0.5,
                          pixel.y - 0.5, image.name, name);
    }
  }
  return text;
}

}  // namespace rayknit
