#pragma once

// COLMAP's dense commands, on a workspace that either program wrote.

#include "rayknit/pipeline/reconstruct.h"

namespace rayknit {

struct UndistortOptions {
  /// The maximum side of an undistorted image. Zero means no limit.
  int max_image_size = 0;
  /// A file with the names of the images to undistort. If empty, all are. A name that the model lacks gives a warning.
  Path image_list = {};
  /// The number of sources that patch-match.cfg asks for.
  int sources = 20;
  /// Allows replacing inputs, edited results and files that rayknit did not write.
  bool overwrite = false;
};

/// Writes a workspace without maps.
Report undistort_images(const Context& context, const Path& model, const Path& image_directory, const Path& output,
                        const UndistortOptions& options = {});

/// Which of COLMAP's two names the filtered maps have.
enum class MapType { geometric, photometric };

/// Adds the maps that patch-match.cfg asks for, and leaves the images and the model as they are. Clouds and
/// meshes that rayknit computed from the previous maps are removed, unless they are edited.
Report match_workspace(const Context& context, const Path& directory, MapType type,
                       const ReconstructOptions& options = {});

/// Fuses the maps that fusion.cfg lists into `cloud_path`, with its .vis beside it.
Report fuse_workspace(const Context& context, const Path& directory, MapType type, const Path& cloud_path,
                      const Path& mask_directory = {}, const FuseOptions& options = {});

}  // namespace rayknit
