#pragma once

// COLMAP's structure-from-motion commands, on a database that either program filled.

#include <optional>
#include <vector>

#include "rayknit/features/extract.h"
#include "rayknit/io/file.h"
#include "rayknit/pipeline/report/report.h"
#include "rayknit/sfm/build_view_graph.h"

namespace rayknit::pipeline {

enum class CameraSharing {
  /// By device, image size and zoom.
  by_metadata,
  single,
  by_directory,
  none,
};

struct DatabaseExtractionOptions {
  features::ExtractionOptions extraction = {};
  CameraSharing camera_sharing = CameraSharing::by_metadata;
  /// Unset: SIMPLE_RADIAL, unless the metadata has a calibration with distortion.
  std::optional<CameraModel> camera_model = {};
  /// The parameters of every new camera. Empty: they come from the metadata.
  std::vector<double> camera_parameters = {};
  /// If set, the images get this camera of the database.
  std::optional<std::uint32_t> camera_id = {};
  /// A file with the names of the images to add. Empty: all photos in and below the image directory.
  Path image_list = {};
  Path mask_directory = {};
  /// The mask of every image that has none in `mask_directory`.
  Path camera_mask = {};
};

/// Adds the photos and their features to the database, which is created if necessary. Images that already have
/// keypoints are skipped.
Report extract_database_features(const Context& context, const Path& database_path, const Path& image_directory,
                                 const DatabaseExtractionOptions& options = {});

/// Adds the matches and geometries of the pairs that `options` selects, with the images in sequence by name. Existing
/// rows are kept. `options.match_batch` is not used.
Report match_database_images(const Context& context, const Path& database_path, mapping::ViewGraphOptions options = {});

struct DatabaseMappingOptions {
  /// A file with the names of the images to use. Empty: all.
  Path image_list = {};
  int min_inliers = mapping::ViewGraphOptions{}.min_inliers;
  /// If true, the database's cameras are not refined.
  bool has_fixed_intrinsics = false;
  /// Unset: they are refined if the data determines them.
  std::optional<bool> refine_principal_point = {};
  /// If true, only the largest model is written.
  bool has_single_model = false;
  /// Allows replacing edited results and files that rayknit did not write.
  bool overwrite = false;
};

/// Writes binary models to the subdirectories 0, 1 and so on of `output_directory`, the largest first. They have the
/// database's image ids and keypoint indices. The images only give the points their colors.
Report map_database_images(const Context& context, const Path& database_path, const Path& image_directory,
                           const Path& output_directory, const DatabaseMappingOptions& options = {});

/// Writes the model in `input_directory` with the points that the database's matches give at its poses. The two
/// directories may be the same. Of `options`, only `min_inliers` and `overwrite` apply.
Report triangulate_database_matches(const Context& context, const Path& database_path, const Path& image_directory,
                                    const Path& input_directory, const Path& output_directory,
                                    const DatabaseMappingOptions& options = {});

enum class ModelOutputType { binary, text, nvm, bundler, ply };

/// For the binary and text types, `output` is a directory, and a model in the other encoding stays in it. For Bundler,
/// it is the prefix of .bundle.out and .list.txt.
Report convert_colmap_model(const Context& context, const Path& input_directory, const Path& output,
                            ModelOutputType type, bool overwrite = false);

struct AutomaticReconstructionOptions {
  DatabaseExtractionOptions extraction = {};
  mapping::ViewGraphOptions matching = {};
  /// The maximum side of an image in stereo. Zero means no limit.
  int max_image_size = 0;
  bool is_sparse = true;
  bool is_dense = true;
  /// Allows replacing edited results and files that rayknit did not write.
  bool overwrite = false;
};

/// Writes database.db, the models in sparse/N, and for each of them a workspace dense/N with a cloud and a mesh.
Report reconstruct_colmap_workspace(const Context& context, const Path& directory, const Path& image_directory,
                                    const AutomaticReconstructionOptions& options = {});

}  // namespace rayknit::pipeline
