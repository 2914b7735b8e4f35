#pragma once

// The photos in a directory that has no poses. No function here opens an image.

#include <span>

#include "rayknit/io/dataset/dataset_directory.h"

namespace rayknit::io {

struct PhotoListing {
  /// The directory that the photos' names are relative to.
  Path directory;
  /// Sorted by path.
  std::vector<Path> files = {};
};

/// Returns the images directly in `directory`, except the masks of others: a.jpg.png, a.mask.png and dynamic_mask_a.png
/// beside a.jpg.
std::vector<Path> list_images_without_masks(const DatasetDirectory& directory);

/// Lists the photos in and below the images/ of `directory`, or a subdirectory with a similar name, or else in and
/// below `directory` itself. Omits outputs, hidden entries, `excluded_directories`, and subdirectories whose names
/// indicate masks, depth or thumbnails.
PhotoListing list_photos(const DatasetDirectory& directory, std::span<const Path> excluded_directories = {});

/// Returns a file in `directory` or its images/ that has the extension of a camera's raw format, or an empty path.
Path find_raw_photo(const DatasetDirectory& directory);

}  // namespace rayknit::io
