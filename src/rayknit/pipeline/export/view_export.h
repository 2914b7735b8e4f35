#pragma once

// The steps that all formats with files for each view share. view_writers.h has the formats.

#include <optional>
#include <string>
#include <vector>

#include "rayknit/pipeline/input/original_photos.h"
#include "rayknit/pipeline/stages/stereo_plan.h"

namespace rayknit::pipeline {

struct ViewExport;

enum class ViewNaming {
  /// A name is the source image's, flattened. A JPEG stays a JPEG, and any other image becomes a PNG.
  source_name,
  /// A name is the view's index in 8 digits, and every image is a JPEG.
  numbered_jpeg
};

struct ViewWriter {
  /// Writes everything except the images, the masks and the index.
  void (*write_files)(const Context& context, ViewExport& view_export);
  /// Whether the format is a trainer's. It then has images/ and a local origin, and depth maps are optional.
  bool has_images = false;
  /// Whether each view is cropped so that its principal point is the image center.
  bool centers_principal_point = false;
  /// Whether the trainer reads a mask from the image's alpha channel, so that a masked view must be a PNG file.
  bool has_masks_in_alpha = false;
  /// Whether the depth comes from the workspace's mesh, if it has one, and the images can keep their full size.
  bool is_for_splatting = false;
  ViewNaming naming = ViewNaming::source_name;
};

struct ViewExportOptions {
  /// The path that the posed images were opened from. If it is a workspace, its maps and its cloud are exported.
  Path input;
  Path output_directory;
  std::string_view format_name;
  /// The maximum number of points in a trainer's initial cloud.
  std::size_t max_point_count;
  /// If not null, the images are resampled from these photos, at their resolution.
  const OriginalPhotos* originals = nullptr;
};

struct ExportedView {
  /// The stem has no slash or dot, and is unique in any letter case. The image's name adds the extension.
  std::string stem, image_name;
  Pinhole camera;
  /// The world frame is the model's, translated so that ViewExport::origin is zero.
  Pose camera_from_world;
  /// The path is empty if the input has no depth map of this view.
  Path depth_map_path;
  /// The mask's path relative to the output directory. Either all views have one, or none.
  std::string mask_name = {};
  /// A writer of quantized depth sets this for the index.
  std::optional<double> depth_per_step = {};

  [[nodiscard]] bool has_depth() const { return !depth_map_path.empty(); }
};

/// The data that a writer receives.
struct ViewExport {
  ViewWriter writer;
  ViewExportOptions options;
  StereoPlan plan;
  Vec3d origin{0, 0, 0};
  /// The views are in the order of `plan.views`.
  std::vector<ExportedView> views = {};
};

/// Opens the posed images at `input`, with their masks if the format has images.
PosedImages open_export_images(const Threads& threads, const Path& input, const Path& image_directory,
                               const ViewWriter& writer);

/// Returns the photos that `images`, which were opened from `input`, were reduced from. Returns nothing if `input` is
/// not a workspace, so that `images` are the originals. Throws InputError if the workspace's photos cannot be found.
std::optional<OriginalPhotos> open_export_originals(const Threads& threads, const Path& input,
                                                    const PosedImages& images);

/// Writes the images, the masks, the writer's files and the index into `options.output_directory`. Returns warnings.
std::vector<std::string> export_views(const Context& context, PosedImages images, const ViewWriter& writer,
                                      const ViewExportOptions& options);

}  // namespace rayknit::pipeline
