#pragma once

// The layouts of posed photos other than a COLMAP project.

#include "rayknit/io/dataset/dataset_directory.h"
#include "rayknit/io/posed_photos.h"

namespace rayknit::io {

/// Instant NGP excludes the nonzero pixels of the file dynamic_mask_STEM.png beside an image.
inline constexpr std::string_view dynamic_mask_prefix = "dynamic_mask_";

using PosedPhotoLayoutReader = PosedPhotos (*)(const Threads&, const DatasetDirectory&);

/// Returns the reader for a directory with transforms.json, or in the layout of MVSNet, Gipuma, PMVS, Middlebury or a
/// KITTI pair. Returns nullptr for any other directory. Reads no file.
PosedPhotoLayoutReader detect_posed_photo_layout(const DatasetDirectory& directory);

}  // namespace rayknit::io
