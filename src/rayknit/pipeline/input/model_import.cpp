#include "rayknit/pipeline/input/model_import.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "rayknit/core/error.h"
#include "rayknit/io/coordinate_system_text.h"
#include "rayknit/io/dataset/colmap_project.h"
#include "rayknit/io/dataset/dataset_directory.h"
#include "rayknit/io/dataset/photo_listing.h"
#include "rayknit/io/file/file_error.h"
#include "rayknit/io/file/parallel_read.h"
#include "rayknit/io/photo.h"
#include "rayknit/pipeline/report/report.h"
#include "rayknit/pipeline/workspace/workspace.h"
#include "rayknit/stereo/views.h"

namespace rayknit::pipeline {
namespace {

/// Image names become paths in the output directory, so they must be unique and must not escape from it. Errors name
/// `source_path`.
void validate_imported_images(const Model& model, const Path& source_path) {
  if (model.images.size() > max_views) {
    io::throw_file_error(source_path, fmt::format("the model has {} images, and the limit is {}; split the scene",
                                                  model.images.size(), max_views));
  }
  std::set<Path> names;
  for (const PosedImage& image : model.images) {
    const auto throw_name_error = [&](std::string_view cause) {
      io::throw_file_error(source_path, fmt::format("the name '{}' of image {} {}", image.name, image.id, cause));
    };
    const Path name = Path(image.name).lexically_normal();
    if (!name.has_filename() || name.is_absolute() || std::ranges::contains(Path(image.name), ".."))
      throw_name_error("must be a relative path within the image directory");
    // The image lists of a workspace have one name per line.
    if (image.name.find_first_of("\r\n") != std::string::npos) {
      io::throw_file_error(source_path, fmt::format("the name {:?} of image {} contains a line break; rename the image",
                                                    image.name, image.id));
    }
    if (!names.insert(name).second) throw_name_error("duplicates the name of a previous image");
  }
}

/// Datasets are often published with the blurred images deleted, or as a subset, while the camera list stays complete.
void remove_missing_images(PosedPhotos& posed_photos) {
  std::vector<Path>& missing_images = posed_photos.missing_images;
  const auto is_missing = [](const PosedPhoto& photo) { return !exists(photo.image); };
  for (const PosedPhoto& photo : posed_photos.photos) {
    if (is_missing(photo)) missing_images.push_back(photo.image);
  }
  if (missing_images.empty()) return;
  std::erase_if(posed_photos.photos, is_missing);
  const std::string message = fmt::format(
      "{}: {} of the {} listed images do not exist, such as {}", posed_photos.source.string(), missing_images.size(),
      missing_images.size() + posed_photos.photos.size(), missing_images.front().string());
  if (posed_photos.photos.empty()) throw InputError(message);
  posed_photos.warnings.push_back(message + "; they are skipped");
}

Path find_common_directory(const std::vector<PosedPhoto>& photos) {
  Path directory = photos.front().image.parent_path();
  for (const PosedPhoto& photo : photos) {
    while (std::ranges::mismatch(directory, photo.image).in1 != directory.end()) directory = directory.parent_path();
  }
  return directory;
}

/// Sets the camera's size from the image's header. A principal point near the border indicates a resized image.
void read_camera_size(PosedPhoto& photo) {
  const auto [width, height, orientation] = read_photo_header(photo.image);
  photo.camera = {photo.camera.model, width, height, photo.camera.parameters};
  const Pinhole pinhole = photo.camera.paraxial();
  if (pinhole.cx > 0.15 * width && pinhole.cx < 0.85 * width && pinhole.cy > 0.15 * height &&
      pinhole.cy < 0.85 * height)
    return;
  io::throw_file_error(photo.image, fmt::format("the image is {} x {}, but its camera's principal point is at ({:g}, "
                                                "{:g}); use the images that the cameras were calibrated for",
                                                width, height, pinhole.cx, pinhole.cy));
}

/// Searches at most three levels above the model, which covers colmap/sparse/0. The result may be empty.
Path find_image_directory(const Path& model_directory) {
  Path directory = model_directory;
  for (int level = 0; level <= 3; ++level, directory = (directory / "..").lexically_normal()) {
    const Path candidate = directory / "images";
    if (is_directory(candidate) && !io::is_output_directory(candidate)) return candidate.lexically_normal();
    // Above a directory of any other name, images/ would belong to a different project.
    const std::string name = (absolute(directory) / "").lexically_normal().parent_path().filename().string();
    if (level > 0 && name != "sparse" && name != "colmap") break;
  }
  return {};
}

/// Sets the image and mask directories of a model that structure from motion wrote to sparse/N or distorted/sparse/N,
/// from the report of that run.
void find_photos_of_estimated_model(PosedImages& images) {
  for (const char* parent : {"../..", "../../.."}) {
    const std::optional<Report> report = read_report(Workspace(images.model_path / parent).get_report_path());
    if (!report || !report->map || !report->input) continue;
    const io::DatasetDirectory input(report->input->path);
    const io::PhotoListing photos = io::list_photos(input);
    if (photos.files.empty()) break;
    images.image_directory = photos.directory;
    images.default_mask_directory =
        report->input->masks.empty() ? input.find({"masks", "mask"}) : Path(report->input->masks);
    return;
  }
  io::throw_file_error(images.model_path,
                       "there is no directory images/ beside the model; set `images` to the "
                       "directory that contains the images");
}

}  // namespace

PosedImages import_colmap_project(const Threads& threads, const Path& directory, const Path& image_directory) {
  const auto [layout, model_directory, other_model_directories] = io::detect_colmap_project(directory);
  if (layout == io::ColmapLayout::none) {
    io::throw_file_error(directory,
                         fmt::format("{}; expected a directory with images/ and a COLMAP model in sparse/ or sparse/0/",
                                     is_directory(directory) ? "no model found" : "no such directory"));
  }
  if (!image_directory.empty() && !is_directory(image_directory)) {
    throw InputError(fmt::format("`images` is '{}', but there is no such directory", image_directory.string()));
  }
  PosedImages images{
      .image_directory = image_directory.empty() ? find_image_directory(model_directory) : image_directory,
      .model_path = model_directory,
      .encoding = find_colmap_model(model_directory).value(),
      .model = {}};
  if (images.image_directory.empty()) find_photos_of_estimated_model(images);
  images.model = read_colmap_model(threads, model_directory);
  validate_imported_images(images.model, colmap_file(model_directory, "images", images.encoding));
  for (const char* stem : {"cameras", "images", "points3D", "rigs", "frames"}) {
    const Path path = colmap_file(model_directory, stem, images.encoding);
    if (exists(path)) images.model_files.push_back(path);
  }
  if (images.model.coordinate_system.geodetic_origin)
    images.model_files.push_back(model_directory / io::coordinate_system_file_name);
  if (!other_model_directories.empty()) {
    images.warnings.push_back(
        fmt::format("of {} models, only the one with the most images ({}) is used, {}; to use another, "
                    "such as {}, pass its directory as the input",
                    other_model_directories.size() + 1, images.model.images.size(), model_directory.string(),
                    other_model_directories.front().string()));
  }
  if (layout == io::ColmapLayout::nested_output) {
    images.warnings.push_back(fmt::format("the input is the output of a previous run, in {}; its images may be reduced",
                                          model_directory.parent_path().string()));
  }
  return images;
}

PosedImages import_posed_photos(const Threads& threads, PosedPhotos posed_photos) {
  std::vector<PosedPhoto>& photos = posed_photos.photos;
  remove_missing_images(posed_photos);
  if (photos.empty()) io::throw_file_error(posed_photos.source, "no camera with an image was found");
  io::read_in_parallel(threads, photos.size(), [&](std::size_t i) {
    photos[i].image = absolute(photos[i].image).lexically_normal();
    if (photos[i].camera.width <= 0) read_camera_size(photos[i]);
  });
  PosedImages images{.image_directory = find_common_directory(photos),
                     .model_path = posed_photos.source,
                     .model = {},
                     .warnings = std::move(posed_photos.warnings),
                     .model_files = std::move(posed_photos.camera_files)};
  Model& model = images.model;
  for (const auto& [path, camera, camera_from_world, mask_path, depth_path] : photos) {
    if (model.cameras.empty() || model.cameras.rbegin()->second != camera)
      model.cameras.emplace(model.cameras.size() + 1, camera);
    model.images.push_back({.id = static_cast<std::uint32_t>(model.images.size() + 1),
                            .camera_id = model.cameras.rbegin()->first,
                            .name = path.lexically_relative(images.image_directory).string(),
                            .camera_from_world = camera_from_world,
                            .keypoints = {}});
    images.mask_paths.push_back(mask_path);
    images.depth_prior_paths.push_back(depth_path);
  }
  validate_imported_images(model, images.model_path);
  return images;
}

}  // namespace rayknit::pipeline
