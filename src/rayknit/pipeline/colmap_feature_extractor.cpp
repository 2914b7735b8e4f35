#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "rayknit/core/timer.h"
#include "rayknit/features/descriptors.h"
#include "rayknit/io/dataset/photo_listing.h"
#include "rayknit/io/file/file_error.h"
#include "rayknit/pipeline/colmap_project.h"
#include "rayknit/pipeline/colmap_sfm.h"
#include "rayknit/pipeline/input/auxiliary_files.h"
#include "rayknit/pipeline/input/unposed_images.h"
#include "rayknit/pipeline/stages/photo_features.h"
#include "rayknit/sfm/mapper/calibration.h"

namespace rayknit::pipeline {
namespace {

void validate_camera_parameters(const DatabaseExtractionOptions& options) {
  if (options.camera_parameters.empty()) return;
  const Camera camera{options.camera_model.value_or(CameraModel::simple_radial), 1, 1, options.camera_parameters};
  const int count = get_parameter_count(camera.model);
  if (std::ssize(camera.parameters) == count &&
      std::ranges::all_of(camera.parameters, [](double value) { return std::isfinite(value); }) &&
      camera.paraxial().fx > 0 && camera.paraxial().fy > 0)
    return;
  throw InputError(fmt::format("camera_params is {}, but {} needs {} finite values with a positive focal length",
                               fmt::join(camera.parameters, ","), get_camera_model_name(camera.model), count));
}

/// Returns the files in order of their names.
std::vector<Path> list_extraction_files(const Threads& threads, const Path& image_directory,
                                        const DatabaseExtractionOptions& options) {
  if (!is_directory(image_directory)) io::throw_file_error(image_directory, "the image directory does not exist");
  std::set<Path> files;
  if (options.image_list.empty()) {
    files.insert_range(io::list_photos(io::DatasetDirectory(image_directory), {&options.mask_directory, 1}).files);
    if (files.empty()) io::throw_file_error(image_directory, "it has no photos");
  } else {
    for (const std::string& name : read_image_names(threads, options.image_list))
      files.insert((image_directory / name).lexically_normal());
    if (files.empty()) io::throw_file_error(options.image_list, "it has no image names");
  }
  return {files.begin(), files.end()};
}

/// Assigns the database's image ids and cameras to photos.
class DatabaseImageWriter {
 public:
  DatabaseImageWriter(io::ColmapDatabase& database, const UnposedImages& photos,
                      const DatabaseExtractionOptions& options)
      : database_(database), photos_(photos), options_(options), cameras_(database.read_cameras()) {
    for (io::DatabaseImage& image : database.read_images()) images_[image.name] = image;
    if (options.camera_id && !cameras_.contains(*options.camera_id))
      io::throw_file_error(database.get_path(), fmt::format("it has no camera with the id {}", *options.camera_id));
  }

  /// Returns the id of a photo, which is added unless the database has its name.
  std::uint32_t add_image(std::size_t index) {
    const ViewGraphImage& image = photos_.graph.images[index];
    const auto existing = images_.find(image.name);
    const std::uint32_t camera_id = existing != images_.end() ? existing->second.camera_id
                                    : options_.camera_id      ? *options_.camera_id
                                                              : add_camera(index);
    const Camera &camera = cameras_.at(camera_id).camera, &actual = photos_.graph.cameras[image.camera_index].camera;
    if (camera.width != actual.width || camera.height != actual.height) {
      io::throw_file_error(photos_.images.get_image_path(index),
                           fmt::format("it is {} x {}, but its camera {} in {} is {} x {}", actual.width, actual.height,
                                       camera_id, database_.get_path().string(), camera.width, camera.height));
    }
    if (existing != images_.end()) return existing->second.id;
    return database_.add_image({.name = image.name, .camera_id = camera_id, .gps_position = image.gps_position});
  }

 private:
  /// Photos with equal keys share a camera.
  [[nodiscard]] std::string get_sharing_key(const ViewGraphImage& image) const {
    if (options_.camera_sharing == CameraSharing::none) return image.name;
    if (options_.camera_sharing == CameraSharing::by_directory) return Path(image.name).parent_path().string();
    return std::to_string(image.camera_index);
  }

  std::uint32_t add_camera(std::size_t image_index) {
    const ViewGraphImage& image = photos_.graph.images[image_index];
    const auto [entry, is_new] = new_camera_ids_.try_emplace(get_sharing_key(image));
    if (!is_new) return entry->second;
    const CameraGroup& group = photos_.graph.cameras[image.camera_index];
    mapping::EstimatedCamera converted{group.camera, group.camera};
    if (options_.camera_model || group.camera.is_pinhole() || !options_.camera_parameters.empty())
      mapping::convert_camera(converted, options_.camera_model.value_or(CameraModel::simple_radial));
    io::DatabaseCamera camera{converted.camera, group.source != IntrinsicsSource::unknown};
    if (!options_.camera_parameters.empty()) {
      camera.camera.parameters = options_.camera_parameters;
      camera.has_focal_prior = true;
    }
    entry->second = database_.add_camera(camera);
    cameras_[entry->second] = camera;
    return entry->second;
  }

  io::ColmapDatabase& database_;
  const UnposedImages& photos_;
  const DatabaseExtractionOptions& options_;
  std::map<std::uint32_t, io::DatabaseCamera> cameras_;
  std::map<std::string, io::DatabaseImage> images_;
  std::map<std::string, std::uint32_t> new_camera_ids_;
};

void assign_extraction_masks(PosedImages& images, const DatabaseExtractionOptions& options) {
  if (!options.mask_directory.empty()) find_masks(images, options.mask_directory);
  if (options.camera_mask.empty()) return;
  if (!is_regular_file(options.camera_mask))
    io::throw_file_error(options.camera_mask, "the camera mask does not exist");
  images.mask_paths.resize(images.model.images.size());
  std::ranges::replace(images.mask_paths, Path(), options.camera_mask);
}

void write_database_features(io::ColmapDatabase& database, std::uint32_t image_id, const ImageFeatures& image) {
  std::vector<io::DatabaseDescriptor> descriptors(image.descriptors.size());
  for (std::size_t i = 0; i < descriptors.size(); ++i)
    features::export_descriptor(image.descriptors[i], descriptors[i]);
  // An interrupted run keeps the images that it has finished.
  io::SqliteTransaction transaction = database.begin_transaction();
  database.write_features(image_id, image.keypoints, descriptors);
  transaction.commit();
}

}  // namespace

Report extract_database_features(const Context& context, const Path& database_path, const Path& image_directory,
                                 const DatabaseExtractionOptions& options) {
  const Timer timer;
  features::validate_options(options.extraction);
  validate_camera_parameters(options);
  UnposedImages photos = open_photo_files(context.threads(), image_directory,
                                          list_extraction_files(context.threads(), image_directory, options),
                                          {.single_camera = options.camera_sharing == CameraSharing::single});
  assign_extraction_masks(photos.images, options);

  io::ColmapDatabase database(database_path, io::SqliteMode::create);
  io::SqliteTransaction transaction = database.begin_transaction();
  DatabaseImageWriter writer(database, photos, options);
  const std::map<std::uint32_t, std::size_t> keypoint_counts = database.count_keypoints();
  std::vector<std::uint32_t> image_ids;
  std::vector<std::size_t> pending_indices;
  for (std::size_t i = 0; i < photos.graph.images.size(); ++i) {
    image_ids.push_back(writer.add_image(i));
    if (!keypoint_counts.contains(image_ids.back())) pending_indices.push_back(i);
  }
  transaction.commit();

  Report report;
  FeaturesReport& summary = report.features.emplace();
  summary.image_count = pending_indices.size();
  if (!pending_indices.empty()) {
    extract_photo_features(context, photos.images, pending_indices, options.extraction,
                           [&](std::size_t index, const ImageFeatures& image) {
                             write_database_features(database, image_ids[index], image);
                             summary.feature_count += image.keypoints.size();
                             summary.megapixels += 1e-6 * image.width * image.height;
                           });
  }
  if (const std::size_t count = image_ids.size() - pending_indices.size(); count > 0)
    report.resumed = fmt::format("{} images already had features", count);
  report.warnings = photos.images.warnings;
  summary.seconds = timer.get_elapsed_seconds();
  report.finalize(context, summary.seconds);
  return report;
}

}  // namespace rayknit::pipeline
