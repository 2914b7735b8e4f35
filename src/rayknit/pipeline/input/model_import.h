#pragma once

// Conversion of camera files to PosedImages. Both functions validate the image count and the image names.

#include "rayknit/io/posed_photos.h"
#include "rayknit/pipeline/input/posed_images.h"

namespace rayknit::pipeline {

/// Reads the model that io::detect_colmap_project() finds in `directory`. If `image_directory` is empty, the images are
/// in the nearest images/ above the model.
PosedImages import_colmap_project(const Threads& threads, const Path& directory, const Path& image_directory);

/// Builds a model without sparse points. Skips missing images with a warning, and reads the header of each image
/// whose camera has no size.
PosedImages import_posed_photos(const Threads& threads, PosedPhotos posed_photos);

}  // namespace rayknit::pipeline
