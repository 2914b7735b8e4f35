#include "rayknit/pipeline/export/view_export.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "rayknit/core/error.h"
#include "rayknit/image/masks.h"
#include "rayknit/io/file/directory_listing.h"
#include "rayknit/io/file/file_error.h"
#include "rayknit/io/mask_file.h"
#include "rayknit/io/photo.h"
#include "rayknit/pipeline/export/export_index.h"
#include "rayknit/pipeline/export/local_origin.h"
#include "rayknit/pipeline/input/auxiliary_files.h"
#include "rayknit/pipeline/input/image_headers.h"
#include "rayknit/pipeline/stages/texture_views.h"
#include "rayknit/pipeline/stages/workspace_files.h"
#include "rayknit/pipeline/workspace/marker.h"
#include "rayknit/pipeline/workspace/workspace.h"

namespace rayknit::pipeline {
namespace {

/// Returns the largest crop of the view whose center is the principal point.
Pinhole crop_to_principal_point(const Pinhole& camera) {
  const auto compute_side = [](double center, int size) {
    return max(static_cast<int>(2 * min(center, size - center) + 1e-9), 1);
  };
  const int width = compute_side(camera.cx, camera.width), height = compute_side(camera.cy, camera.height);
  return {.width = width, .height = height, .fx = camera.fx, .fy = camera.fy, .cx = width / 2., .cy = height / 2.};
}

std::string flatten_image_name(const std::string& image_name) {
  std::string stem = Path(image_name).replace_extension().string();
  std::ranges::replace_if(stem, [](char c) { return c == '/' || c == '\\' || c == '.'; }, '_');
  return stem;
}

std::vector<ExportedView> make_exported_views(const ViewExport& view_export) {
  const Workspace workspace(view_export.options.input);
  const bool is_numbered = view_export.writer.naming == ViewNaming::numbered_jpeg;
  std::set<std::string> lower_case_stems;
  std::vector<ExportedView> views;
  for (std::size_t i = 0; i < view_export.plan.views.size(); ++i) {
    const StereoView& view = view_export.plan.views[i];
    const std::string& source_name = view_export.plan.model.images[i].name;
    const std::string base = is_numbered ? fmt::format("{:08}", i) : flatten_image_name(source_name);
    std::string stem = base;
    for (int suffix = 2; !lower_case_stems.insert(io::to_lower_case(stem)).second; ++suffix)
      stem = fmt::format("{}_{}", base, suffix);
    const bool is_jpeg = is_numbered || io::to_lower_case(Path(source_name).extension().string()).starts_with(".j");
    const Path depth_map_path = workspace.get_map_path("depth", source_name);
    const OriginalPhotos* const originals = view_export.options.originals;
    const Pinhole camera =
        originals != nullptr
            ? compute_full_size_camera(view.camera, originals->images.get_camera(originals->faces[i].image_index))
            : view.camera;
    views.push_back({.stem = stem,
                     .image_name = stem + (is_jpeg ? ".jpg" : ".png"),
                     .camera = view_export.writer.centers_principal_point ? crop_to_principal_point(camera) : camera,
                     .camera_from_world = view.camera_from_world * Pose{{}, view_export.origin},
                     .depth_map_path = exists(depth_map_path) ? depth_map_path : Path()});
  }
  return views;
}

/// Writes images/, and masks/ if any view has masked pixels: from a mask file, from alpha, or outside a fisheye's
/// circle.
void write_exported_images(const Context& context, const PosedImages& images, const std::vector<ImageFace>& faces,
                           ViewExport& view_export) {
  const Path& directory = view_export.options.output_directory;
  std::vector<ExportedView>& views = view_export.views;
  std::vector<Pinhole> cameras(views.size());
  std::ranges::transform(views, cameras.begin(), &ExportedView::camera);
  std::vector<int> view_indices(cameras.size());
  std::iota(view_indices.begin(), view_indices.end(), 0);
  const auto write_view_mask = [&](ExportedView& view, const Photo& photo) {
    view.mask_name = fmt::format("masks/{}.png", view.stem);
    write_mask(directory / view.mask_name, photo);
  };

  resample_views(context, images, faces, cameras, view_indices, [&](std::size_t view_index, Photo photo) {
    ExportedView& view = views[view_index];
    const std::size_t image_index = faces[view_index].image_index;
    if (has_mask(photo)) {
      write_view_mask(view, photo);
      if (view_export.writer.has_masks_in_alpha) {
        view.image_name = view.stem + ".png";
        // write_view_image() may copy the original file, which lacks the mask of a separate file.
        if (image_index < images.mask_paths.size() && !images.mask_paths[image_index].empty())
          return write_photo(directory / "images" / view.image_name, photo, AlphaOutput::keep);
      }
    }
    write_view_image(directory / "images" / view.image_name, images, image_index, view.camera,
                     [&] { return std::make_shared<const Photo>(std::move(photo)); });
  });

  // nerfstudio requires a mask for all frames or for none.
  if (std::ranges::all_of(views, &std::string::empty, &ExportedView::mask_name)) return;
  context.threads().for_each(views.size(), [&](std::size_t i) {
    if (!views[i].mask_name.empty()) return;
    Photo opaque_photo(cameras[i].width, cameras[i].height);
    std::ranges::fill(opaque_photo.values, rgba(0, 0, 0));
    write_view_mask(views[i], opaque_photo);
  });
}

}  // namespace

PosedImages open_export_images(const Threads& threads, const Path& input, const Path& image_directory,
                               const ViewWriter& writer) {
  PosedImages images = open_posed_images(threads, input, image_directory);
  if (writer.has_images) {
    // A workspace's masks match its undistorted images, so they take precedence.
    find_workspace_masks(images, input);
    find_masks(images, {});
  }
  return images;
}

std::optional<OriginalPhotos> open_export_originals(const Threads& threads, const Path& input,
                                                    const PosedImages& images) {
  if (!is_workspace(input)) return std::nullopt;
  std::optional<OriginalPhotos> originals = open_original_photos(threads, input, images.model);
  if (!originals) {
    io::throw_file_error(input,
                         "`full_size_images` is set, but its report names no original photos; set it in rayknit "
                         "reconstruct instead");
  }
  return originals;
}

std::vector<std::string> export_views(const Context& context, PosedImages images, const ViewWriter& writer,
                                      const ViewExportOptions& options) {
  check_workspace_format(options.input);
  fit_cameras_to_images(context.threads(), images);
  ViewExport view_export{.writer = writer, .options = options, .plan = plan_stereo(context, images)};
  const std::vector<StereoView>& stereo_views = view_export.plan.views;
  if (writer.has_images) {
    view_export.origin = compute_local_origin(stereo_views.front().camera_from_world.centre(),
                                              std::ranges::max(stereo_views, {}, &StereoView::far).far);
  }
  view_export.views = make_exported_views(view_export);

  std::vector<std::string> warnings = view_export.plan.warnings;
  if (std::ranges::none_of(view_export.views, &ExportedView::has_depth)) {
    if (!writer.has_images) {
      throw InputError(
          fmt::format("{} has no depth maps, which the format {} needs; pass the output directory of "
                      "rayknit reconstruct or stereo",
                      options.input.string(), options.format_name));
    }
    warnings.push_back(fmt::format("{} has no depth maps, so the export has none", options.input.string()));
  }

  if (options.originals != nullptr) {
    write_exported_images(context, options.originals->images, options.originals->faces, view_export);
  } else if (writer.has_images) {
    write_exported_images(context, images, view_export.plan.faces, view_export);
  }
  writer.write_files(context, view_export);
  write_export_index(view_export);
  return warnings;
}

}  // namespace rayknit::pipeline
