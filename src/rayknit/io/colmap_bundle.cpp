#include "rayknit/io/colmap_bundle.h"

#include <algorithm>

#include "rayknit/io/bundle_formats.h"
#include "rayknit/io/dataset/colmap_project.h"
#include "rayknit/scene/model_bundle.h"

namespace rayknit::io {
namespace {

/// The upper bound on half the image size that is inferred for a file without image sizes.
constexpr double max_half_extent_px = 5e5;

/// The id of an image without a focal length, which a COLMAP model cannot contain.
constexpr std::uint32_t unregistered_image_id = 0;

/// Returns, for each camera, half the smallest image size that is centered on the principal point and contains all of
/// the camera's measurements.
std::vector<Vec2d> compute_half_extents(const Bundle& bundle) {
  const auto extend = [](double& half_extent, double offset) {
    half_extent = clamp(std::ceil(abs(offset)), half_extent, max_half_extent_px);
  };
  std::vector<Vec2d> half_extents(bundle.cameras.size(), {1, 1});
  for (const BundleObservation& observation : bundle.observations) {
    const int camera_index = bundle.images[observation.image].camera;
    const Pinhole pinhole = bundle.cameras[camera_index].paraxial();
    extend(half_extents[camera_index].x, observation.pixel.x - pinhole.cx);
    extend(half_extents[camera_index].y, observation.pixel.y - pinhole.cy);
  }
  return half_extents;
}

/// Returns a model without tracks for a BAL, Bundler or NVM file. It has an entry for each image, registered or not.
Model make_model_without_tracks(const BundleFile& file) {
  const Bundle& bundle = file.bundle;
  const std::vector<Vec2d> half_extents = compute_half_extents(bundle);
  Model model;
  model.images.resize(bundle.images.size());
  for (std::uint32_t i = 0; i < bundle.images.size(); ++i) {
    const int index = bundle.images[i].camera;
    Camera camera = bundle.cameras[index];
    if (camera.parameters[0] <= 0) continue;
    for (const auto& [center, half_extent, size] :
         {std::tie(camera.parameters[1], half_extents[index].x, camera.width),
          std::tie(camera.parameters[2], half_extents[index].y, camera.height)}) {
      if (center <= 0) center = half_extent;
      size = static_cast<int>(min(std::ceil(2 * center), 2 * max_half_extent_px));
    }
    model.cameras[index + 1] = camera;
    model.images[i] = {.id = i + 1,
                       .camera_id = static_cast<std::uint32_t>(index + 1),
                       .name = file.names[i],
                       .camera_from_world = bundle.camera_from_world(bundle.images[i]),
                       .keypoints = {}};
  }
  for (const BundleObservation& observation : bundle.observations) {
    PosedImage& image = model.images[observation.image];
    if (image.id == unregistered_image_id) continue;
    const Pinhole source = bundle.cameras[image.camera_id - 1].paraxial();
    const Pinhole target = model.cameras.at(image.camera_id).paraxial();
    image.keypoints.push_back(
        {{observation.pixel.x + target.cx - source.cx, observation.pixel.y + target.cy - source.cy}});
  }
  for (std::size_t i = 0; i < bundle.points.size(); ++i) {
    model.points.push_back({.id = i + 1,
                            .position = bundle.points[i],
                            .colour = file.colours.empty() ? unknown_colour : file.colours[i],
                            .track = {}});
  }
  return model;
}

/// Replaces the tracks of `model` by the observations of `file`, and each point's error by its mean over the track.
void rebuild_tracks(const BundleFile& file, const std::vector<std::int32_t>& keypoint_indices, Model& model) {
  for (SparsePoint& point : model.points) point.track.clear();
  for (std::size_t i = 0; i < keypoint_indices.size(); ++i) {
    PosedImage& image = model.images[file.bundle.observations[i].image];
    if (!file.model && image.id == unregistered_image_id) continue;
    SparsePoint& point = model.points[file.bundle.observations[i].point];
    point.track.push_back({image.id, static_cast<std::uint32_t>(keypoint_indices[i])});
    image.keypoints[keypoint_indices[i]].point_id = point.id;
    if (file.errors_px.empty()) continue;
    const auto track_length = static_cast<double>(point.track.size());
    point.error_px = (point.error_px * (track_length - 1) + file.errors_px[i]) / track_length;
  }
}

}  // namespace

BundleFile to_bundle_file(Model model, ModelEncoding encoding) {
  BundleFile file;
  file.format = encoding == ModelEncoding::text ? BundleFormat::colmap_text : BundleFormat::colmap_binary;
  file.bundle = make_bundle(model);
  for (const PosedImage& image : model.images) file.names.push_back(image.name);
  for (const SparsePoint& point : model.points) {
    for (const Observation observation : point.track)
      file.keypoints.push_back(static_cast<std::int32_t>(observation.keypoint));
    file.colours.push_back(point.colour);
  }
  file.model = std::move(model);
  return file;
}

Model to_model(const BundleFile& file) {
  Model model = file.model ? *file.model : make_model_without_tracks(file);
  if (file.model) {
    update_model(file.bundle, model);
    rebuild_tracks(file, file.keypoints, model);
  } else {
    // The keypoint indices of the other formats refer to lists that their files do not contain.
    rebuild_tracks(file, compute_keypoint_indices(file.bundle), model);
    std::erase_if(model.images, [](const PosedImage& image) { return image.id == unregistered_image_id; });
  }
  return model;
}

Path find_bundle_directory(const Path& directory) {
  if (find_colmap_model(directory)) return directory;
  const ColmapProject project = detect_colmap_project(directory);
  // The model of a nested workspace is a result of a previous run, not the project's model.
  return project.layout == ColmapLayout::nested_output ? Path() : project.model_directory;
}

}  // namespace rayknit::io
