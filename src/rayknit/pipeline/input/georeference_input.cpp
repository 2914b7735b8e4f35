#include "rayknit/pipeline/input/georeference_input.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <unordered_map>

#include "rayknit/core/error.h"
#include "rayknit/io/file/directory_listing.h"
#include "rayknit/io/gcp_list.h"
#include "rayknit/io/image_list_reader.h"
#include "rayknit/io/image_lists.h"

namespace rayknit::pipeline {
namespace {

/// A photo that cannot be read has no metadata. The stage that decodes it reports that.
std::vector<io::PhotoMetadata> read_available_metadata(const Threads& threads, const PosedImages& images) {
  std::vector<io::PhotoMetadata> metadata(images.model.images.size());
  threads.for_each(metadata.size(), [&](std::size_t i) {
    try {
      metadata[i] = io::read_photo_metadata(images.get_image_path(i));
    } catch (const InputError&) {
      metadata[i] = {};
    }
  });
  return metadata;
}

std::vector<std::optional<georef::GpsFix>> read_listed_fixes(const Threads& threads, const Path& path,
                                                             std::span<const std::string> image_names) {
  // The adjustment, which reads the same list, reports these.
  std::vector<std::string> warnings;
  std::vector<std::optional<georef::GpsFix>> fixes(image_names.size());
  for (const auto& [index, prior] : read_priors(threads, path, image_names, /*is_gps=*/true, warnings)) {
    const Mat3d& covariance = prior.covariance;
    fixes[index] = {prior.position,
                    georef::Accuracy{std::sqrt(max(covariance.x.x, covariance.y.y)), std::sqrt(covariance.z.z)}};
  }
  return fixes;
}

void add_image_measurements(const Threads& threads, const PosedImages& images, const GeoreferenceOptions& options,
                            const MeasurementSources& sources, georef::Measurements& measurements) {
  const std::vector<io::PhotoMetadata> metadata = read_available_metadata(threads, images);
  std::vector<std::optional<georef::GpsFix>> fixes(metadata.size());
  if (!sources.gps_list.empty()) {
    fixes = read_listed_fixes(threads, sources.gps_list, images.get_image_names());
  } else if (sources.uses_metadata_gps && !options.no_gps) {
    fixes = list_gps_fixes(metadata);
  }
  for (std::size_t i = 0; i < metadata.size(); ++i) {
    georef::ImageMeasurements& image = measurements.images[images.model.images[i].name];
    image.gps = fixes[i];
    if (image.gps && options.gps_accuracy_m > 0)
      image.gps->accuracy = {options.gps_accuracy_m, 2 * options.gps_accuracy_m};
    if (const std::optional<Camera>& camera = metadata[i].camera)
      image.relative_focal_length = camera->parameters[0] / max(camera->width, camera->height);
  }
}

Path find_gcp_list(const Path& image_directory) {
  const Path directory = (absolute(image_directory) / "").lexically_normal().parent_path();
  Path path = io::DirectoryListing(image_directory).find({"gcp_list.txt"});
  // The parent of any other directory may hold the files of other flights.
  if (!path.empty() || io::to_lower_case(directory.filename().string()) != "images") return path;
  return io::DirectoryListing(directory.parent_path()).find({"gcp_list.txt"});
}

void require_marks_within_images(const PosedImages& images, const georef::Measurements& measurements) {
  std::unordered_map<std::string_view, const Camera*> cameras;
  for (std::size_t i = 0; i < images.model.images.size(); ++i)
    cameras[images.model.images[i].name] = &images.get_camera(i);
  for (const MarkedPoint& point : measurements.points) {
    for (const auto& [image_name, pixel, line_number] : point.marks) {
      const Camera& camera = *cameras.at(image_name);
      if (min(pixel.x, pixel.y) >= -1 && pixel.x <= camera.width + 1 && pixel.y <= camera.height + 1) continue;
      throw InputError(fmt::format(
          "{}:{}: the mark at column {:.6g}, row {:.6g} is outside {}, which is {} x {}; if the photos were resized or "
          "rotated, convert the marks likewise",
          measurements.control_file, line_number, pixel.x - 0.5, pixel.y - 0.5, image_name, camera.width,
          camera.height));
    }
  }
}

void mark_check_points(std::string_view names, georef::Measurements& measurements) {
  for (MarkedPoint& point : measurements.points)
    point.is_check_point = io::to_lower_case(point.name).starts_with("chk");
  for (const std::string_view name : io::split_list_fields(names, ',')) {
    const auto point = std::ranges::find(measurements.points, name, &MarkedPoint::name);
    if (point == measurements.points.end() || !point->position) {
      throw InputError(fmt::format("`check_points` names '{:.100}', which is not a point with coordinates in {}", name,
                                   measurements.control_file));
    }
    point->is_check_point = true;
  }
}

void add_marked_points(const Threads& threads, const PosedImages& images, const GeoreferenceOptions& options,
                       georef::Measurements& measurements, std::vector<std::string>& warnings) {
  io::GcpList list = io::read_gcp_list(threads, measurements.control_file, images.get_image_names());
  if (!list.unknown_images.empty()) {
    warnings.push_back(fmt::format("{}: marks in images that are not among the photos: {}, the first being in {:.100}",
                                   measurements.control_file, list.unknown_images.size(), list.unknown_images.front()));
  }
  measurements.points = std::move(list.points);
  measurements.control_crs = std::move(list.crs);
  measurements.control_accuracy_m = options.gcp_accuracy_m;
  require_marks_within_images(images, measurements);
  mark_check_points(options.check_points, measurements);
  georef::convert_control_points(measurements);
}

void require_distance_ends(const georef::Measurements& measurements) {
  for (const georef::KnownDistance& distance : measurements.distances) {
    for (const std::string& name : {distance.first_name, distance.second_name}) {
      const auto point = std::ranges::find(measurements.points, name, &MarkedPoint::name);
      if (point != measurements.points.end() ? point->marks.size() >= 2 : measurements.images.contains(name)) continue;
      throw InputError(fmt::format(
          "`known_distance` names '{:.100}', which is neither a photo nor a point that `gcp` marks in two photos",
          name));
    }
  }
}

}  // namespace

std::vector<std::optional<georef::GpsFix>> list_gps_fixes(std::span<const io::PhotoMetadata> metadata) {
  const bool has_altitudes =
      std::ranges::any_of(metadata, [](const auto& photo) { return photo.altitude_m.has_value(); });
  std::vector<std::optional<georef::GpsFix>> fixes(metadata.size());
  std::map<std::pair<double, double>, std::size_t> earliest_indices;
  for (std::size_t i = 0; i < metadata.size(); ++i) {
    const io::PhotoMetadata& photo = metadata[i];
    if (!photo.gps_coordinates || (!photo.altitude_m && has_altitudes)) continue;
    const auto [latitude, longitude] = *photo.gps_coordinates;
    fixes[i] = {{latitude, longitude, photo.altitude_m.value_or(0)},
                photo.gps_deviations_m.transform([](Vec2d m) { return georef::Accuracy{m.x, m.y}; })};
    const auto [entry, is_new] = earliest_indices.try_emplace({latitude, longitude}, i);
    if (is_new) continue;
    const bool is_earlier = photo.capture_time && photo.capture_time < metadata[entry->second].capture_time;
    fixes[is_earlier ? std::exchange(entry->second, i) : i].value().is_repeated = true;
  }
  return fixes;
}

bool can_georeference(const georef::Measurements& measurements) {
  return measurements.list_gps_positions().size() >= georef::min_reference_count ||
         georef::find_control_defect(measurements).empty();
}

georef::Measurements read_measurements(const Threads& threads, const PosedImages& images,
                                       const GeoreferenceOptions& options, const MeasurementSources& sources,
                                       std::vector<std::string>& warnings) {
  georef::Measurements measurements{.distances = georef::parse_known_distances(options.known_distance),
                                    .control_file = options.gcp.string()};
  add_image_measurements(threads, images, options, sources, measurements);
  if (options.gcp.empty() && sources.searches_gcp_list)
    measurements.control_file = find_gcp_list(images.image_directory).string();
  if (!measurements.control_file.empty()) {
    add_marked_points(threads, images, options, measurements, warnings);
  } else if (!options.check_points.empty() || options.gcp_accuracy_m > 0) {
    throw InputError(fmt::format("`{}` is set, but there are no control points; give their file as `gcp`",
                                 options.check_points.empty() ? "gcp_accuracy_m" : "check_points"));
  }
  require_distance_ends(measurements);
  if (!measurements.control_file.empty() && measurements.distances.empty() && !can_georeference(measurements) &&
      !images.model.coordinate_system.geodetic_origin) {
    throw InputError(fmt::format("{}: {}; add points across the scene", measurements.control_file,
                                 georef::find_control_defect(measurements)));
  }
  return measurements;
}

}  // namespace rayknit::pipeline
