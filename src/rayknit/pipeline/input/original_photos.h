#pragma once

// Finds the photos that the images of a workspace were undistorted and reduced from.

#include <optional>

#include "rayknit/image/cube_faces.h"
#include "rayknit/pipeline/input/posed_images.h"

namespace rayknit::pipeline {

struct OriginalPhotos {
  /// In the order of the views, with their masks, and without sparse points.
  PosedImages images;
  /// One for each view, as resample_views() takes them.
  std::vector<ImageFace> faces;
};

/// Opens the input of the workspace in `directory`, whose model is `view_model`: `source_path`, or if that is empty the
/// path in the workspace's report. Returns nothing if the report names no photos, as for a video or after release 0.1.
/// Throws InputError if the input no longer exists, or lacks an image or has it at another pose.
std::optional<OriginalPhotos> open_original_photos(const Threads& threads, const Path& directory,
                                                   const Model& view_model, const Path& source_path = {});

}  // namespace rayknit::pipeline
