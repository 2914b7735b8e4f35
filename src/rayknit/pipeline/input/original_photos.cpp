#include "rayknit/pipeline/input/original_photos.h"

#include <fmt/format.h>

#include <unordered_map>

#include "rayknit/core/error.h"
#include "rayknit/io/file/file_error.h"
#include "rayknit/pipeline/input/input.h"
#include "rayknit/pipeline/report/report.h"
#include "rayknit/pipeline/workspace/workspace.h"

namespace rayknit::pipeline {
namespace {

/// The tolerance covers the rounding of a model in a text file.
bool is_same_pose(const Pose& a, const Pose& b) {
  constexpr double tolerance = 1e-5;
  return norm((a.rotation * b.rotation.inverse()).axis) < tolerance &&
         norm(a.centre() - b.centre()) <= tolerance * (1 + norm(a.centre()));
}

/// Returns the input's photos with the cameras that stereo used.
PosedImages open_workspace_input(const Threads& threads, const Workspace& workspace, const Report& report,
                                 const InputReport& input) {
  const InputOptions options{.accepted_kinds = {report.map ? InputKind::unposed_images : InputKind::posed_images},
                             .image_directory = input.images,
                             .mask_directory = input.masks};
  Input opened = open_input(threads, input.path, options);
  PosedImages& images = report.map ? std::get<UnposedImages>(opened).images : std::get<PosedImages>(opened);
  if (!report.map && !report.adjust) return std::move(images);
  const Path model_directory = workspace.get_distorted_model_directory() / "0";
  if (!find_colmap_model(model_directory))
    io::throw_file_error(model_directory, "the estimated cameras of the original photos are missing");
  return assign_poses(std::move(images), read_colmap_model(threads, model_directory));
}

OriginalPhotos match_views_to_photos(const Threads& threads, const Model& view_model, PosedImages images) {
  Model source_model{.cameras = images.model.cameras, .images = {}, .points = {}, .rigs = {}, .frames = {}};
  for (const PosedImage& image : images.model.images)
    source_model.images.push_back({image.id, image.camera_id, image.name, image.camera_from_world, {}});
  const PinholeModel pinholes = convert_to_pinholes(threads, source_model);
  std::unordered_map<std::string_view, std::size_t> indices_by_name;
  for (std::size_t i = 0; i < pinholes.faces.size(); ++i) indices_by_name[pinholes.model.images[i].name] = i;

  const std::vector<PosedImage> source_images = std::exchange(source_model.images, {});
  std::vector<ImageFace> faces;
  for (const PosedImage& view : view_model.images) {
    const auto entry = indices_by_name.find(view.name);
    if (entry == indices_by_name.end())
      io::throw_file_error(images.model_path, fmt::format("it lacks the workspace's image {}", view.name));
    if (!is_same_pose(pinholes.model.images[entry->second].camera_from_world, view.camera_from_world))
      io::throw_file_error(images.model_path, fmt::format("the pose of {} differs from the workspace's", view.name));
    // The cube faces of an image are consecutive.
    const ImageFace& face = pinholes.faces[entry->second];
    const PosedImage& source = source_images[face.image_index];
    if (source_model.images.empty() || source_model.images.back().id != source.id)
      source_model.images.push_back(source);
    faces.push_back({source_model.images.size() - 1, face.face_from_camera});
  }
  source_model.coordinate_system = view_model.coordinate_system;
  return {assign_poses(std::move(images), std::move(source_model)), std::move(faces)};
}

}  // namespace

std::optional<OriginalPhotos> open_original_photos(const Threads& threads, const Path& directory,
                                                   const Model& view_model, const Path& source_path) {
  const Workspace workspace(directory);
  const Report report = read_report(workspace.get_report_path()).value_or(Report{});
  InputReport input = report.input.value_or(InputReport{});
  if (!source_path.empty()) {
    input.path = source_path.string();
    // The directories that moved with the input are searched for beside it.
    for (std::string* path : {&input.images, &input.masks}) {
      if (!exists(Path(*path))) path->clear();
    }
  }
  // The frames of a video are not kept at their original size.
  const bool is_video = (report.track && report.track->video) || (report.map && is_regular_file(Path(input.path)));
  if (is_video && !source_path.empty())
    throw InputError(
        fmt::format("`source` is '{}', but is not used for the workspace of a video", source_path.string()));
  if (input.path.empty() || is_video) return std::nullopt;
  return match_views_to_photos(threads, view_model, open_workspace_input(threads, workspace, report, input));
}

}  // namespace rayknit::pipeline
