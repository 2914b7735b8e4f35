#include "rayknit/pipeline/input/unposed_images.h"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>
#include <unordered_map>

#include "rayknit/core/error.h"
#include "rayknit/io/dataset/photo_listing.h"
#include "rayknit/io/euroc_sensor.h"
#include "rayknit/io/file/file_error.h"
#include "rayknit/io/photo_metadata.h"
#include "rayknit/pipeline/input/georeference_input.h"

namespace rayknit::pipeline {
namespace {

/// In image sides: a field of view of 45 degrees, as in COLMAP.
constexpr double default_focal_length_ratio = 1.2;

std::vector<io::PhotoMetadata> read_all_metadata(const Threads& threads, std::span<const Path> files) {
  std::vector<io::PhotoMetadata> metadata(files.size());
  std::vector<std::string> errors(files.size());
  threads.for_each(files.size(), [&](std::size_t i) {
    try {
      metadata[i] = io::read_photo_metadata(files[i]);
    } catch (const InputError& error) {
      errors[i] = error.what();
    }
    // The image lists of a workspace have one name per line.
    if (const std::string name = files[i].string(); name.find_first_of("\r\n") != std::string::npos)
      errors[i] = fmt::format("the name {:?} contains a line break; rename the image", name);
  });
  require_no_image_errors(std::move(errors));
  return metadata;
}

void require_equal_photo_sizes(std::span<const Path> files, std::span<const io::PhotoMetadata> metadata,
                               std::string_view cause) {
  for (std::size_t i = 1; i < files.size(); ++i) {
    const PhotoHeader &first = metadata[0].header, &header = metadata[i].header;
    if (header.width == first.width && header.height == first.height) continue;
    io::throw_file_error(
        files[i],
        fmt::format("it is {} x {} and {} is {} x {}, but {}; use photos of one size and stored orientation",
                    header.width, header.height, files[0].filename().string(), first.width, first.height, cause));
  }
}

CameraGroup make_metadata_group(const io::PhotoMetadata& metadata) {
  if (metadata.camera) return {*metadata.camera, IntrinsicsSource::metadata, metadata.device};
  const auto [width, height, orientation] = metadata.header;
  const double focal_length = default_focal_length_ratio * max(width, height);
  return {{CameraModel::simple_radial, width, height, {focal_length, width / 2., height / 2., 0}},
          IntrinsicsSource::unknown,
          metadata.device};
}

CameraGroup read_calibrated_group(const Threads& threads, const Path& path, const io::PhotoMetadata& metadata) {
  const Calibration calibration = read_camera_rig(threads, path).front().calibration;
  const auto [width, height, orientation] = metadata.header;
  if (const std::string mismatch = misfit(calibration.camera, width, height); !mismatch.empty()) {
    io::throw_file_error(path, fmt::format("the calibration {}; it must be in pixels of the photos as they are stored, "
                                           "without their EXIF orientation",
                                           mismatch));
  }
  return {calibration.lens(width, height), IntrinsicsSource::given, metadata.device};
}

/// Sets the graph's cameras, and the camera index of each of its images.
void group_cameras(const Threads& threads, std::span<const Path> files, std::span<const io::PhotoMetadata> metadata,
                   const UnposedImageOptions& options, ViewGraph& graph) {
  if (!options.calibration.empty()) {
    require_equal_photo_sizes(files, metadata, fmt::format("{} calibrates all photos", options.calibration.string()));
    graph.cameras = {read_calibrated_group(threads, options.calibration, metadata[0])};
    return;
  }
  if (options.single_camera) {
    require_equal_photo_sizes(files, metadata, "`single_camera` is set");
    const auto prior = std::ranges::find_if(metadata, [](const auto& photo) { return photo.camera.has_value(); });
    graph.cameras = {make_metadata_group(prior != metadata.end() ? *prior : metadata[0])};
    return;
  }
  std::map<std::tuple<std::string, int, int, std::array<double, 3>>, int> group_indices;
  for (std::size_t i = 0; i < metadata.size(); ++i) {
    const io::PhotoMetadata& photo = metadata[i];
    const auto [entry, is_new] = group_indices.try_emplace(
        {photo.device, photo.header.width, photo.header.height, photo.zoom}, static_cast<int>(graph.cameras.size()));
    if (is_new) graph.cameras.push_back(make_metadata_group(photo));
    graph.images[i].camera_index = entry->second;
  }
}

void add_gps_positions(std::span<const io::PhotoMetadata> metadata, ViewGraph& graph) {
  const std::vector<std::optional<georef::GpsFix>> fixes = list_gps_fixes(metadata);
  for (std::size_t i = 0; i < fixes.size(); ++i) {
    if (const auto& fix = fixes[i]; fix && !fix->is_repeated) graph.images[i].gps_position = fix->geodetic_position;
  }
}

[[noreturn]] void throw_missing_photos(const io::DatasetDirectory& directory, const io::PhotoListing& listing) {
  if (listing.files.size() == 1) {
    io::throw_file_error(directory.get_path(),
                         fmt::format("it has a single photo, {}; poses and depth need at least 2 photos of the scene "
                                     "from different positions",
                                     listing.files[0].filename().string()));
  }
  if (const Path raw_photo = io::find_raw_photo(directory); !raw_photo.empty())
    io::throw_file_error(raw_photo, "raw photos are not supported; export them as JPEG or TIFF");
  io::throw_file_error(directory.get_path(), "it has no photos; expected JPEG, PNG, TIFF, WebP, HEIC or Netpbm files");
}

/// Reorders `values`, unless it is empty, so that element i is the former element `indices[i]`.
template <class T>
void select_image_values(std::vector<T>& values, std::span<const std::size_t> indices) {
  if (values.empty()) return;
  std::vector<T> selected;
  selected.reserve(indices.size());
  for (const std::size_t index : indices) selected.push_back(std::move(values[index]));
  values = std::move(selected);
}

}  // namespace

UnposedImages open_photo_files(const Threads& threads, const Path& image_directory, std::span<const Path> files,
                               const UnposedImageOptions& options) {
  UnposedImages result{.path = image_directory,
                       .images = {.image_directory = image_directory, .model_path = image_directory, .model = {}}};
  if (files.empty()) return result;
  const std::vector<io::PhotoMetadata> metadata = read_all_metadata(threads, files);
  ViewGraph& graph = result.graph;
  for (std::size_t i = 0; i < files.size(); ++i) {
    ViewGraphImage& image = graph.images.emplace_back();
    image.name = files[i].lexically_normal().lexically_relative(image_directory.lexically_normal()).string();
    image.capture_time = metadata[i].capture_time;
    image.orientation = metadata[i].header.orientation;
    result.images.orientations.push_back(image.orientation);
  }
  add_gps_positions(metadata, graph);
  group_cameras(threads, files, metadata, options, graph);

  PosedImages& images = result.images;
  if (!options.calibration.empty()) images.model_files = {options.calibration};
  for (const CameraGroup& group : graph.cameras)
    images.model.cameras.emplace(images.model.cameras.size() + 1, group.camera);
  for (const ViewGraphImage& image : graph.images) {
    images.model.images.push_back({.id = static_cast<std::uint32_t>(images.model.images.size() + 1),
                                   .camera_id = static_cast<std::uint32_t>(image.camera_index + 1),
                                   .name = image.name,
                                   .camera_from_world = {},
                                   .keypoints = {}});
  }
  return result;
}

UnposedImages open_photo_directory(const Threads& threads, const Path& directory, UnposedImageOptions options,
                                   std::span<const Path> excluded_directories) {
  const io::DatasetDirectory dataset(directory);
  const io::PhotoListing listing = io::list_photos(dataset, excluded_directories);
  if (listing.files.size() < 2) throw_missing_photos(dataset, listing);
  if (options.calibration.empty()) options.calibration = dataset.find({"calibration.txt", "calib.txt"});
  UnposedImages result = open_photo_files(threads, listing.directory, listing.files, options);
  result.path = result.images.model_path = directory;
  return result;
}

PosedImages assign_poses(PosedImages images, Model model) {
  std::unordered_map<std::string_view, std::size_t> indices_by_name;
  for (std::size_t i = 0; i < images.model.images.size(); ++i) indices_by_name[images.model.images[i].name] = i;
  std::vector<std::size_t> indices;
  for (const PosedImage& image : model.images) {
    const auto entry = indices_by_name.find(image.name);
    if (entry == indices_by_name.end())
      io::throw_file_error(images.image_directory / image.name, "the model has this image, but the input does not");
    indices.push_back(entry->second);
  }
  select_image_values(images.mask_paths, indices);
  select_image_values(images.depth_prior_paths, indices);
  select_image_values(images.orientations, indices);
  select_image_values(images.cached_photos, indices);
  select_image_values(images.device_photos, indices);
  images.model = std::move(model);
  return images;
}

}  // namespace rayknit::pipeline
