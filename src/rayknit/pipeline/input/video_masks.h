#pragma once

#include "rayknit/io/dataset/video_sequence.h"

namespace rayknit::pipeline {

/// Sets `sequence.mask_paths`, and adds the masks to `sequence.metadata_files`.
///
/// The frames of a directory find their masks as find_masks() describes, and an empty `mask_directory` means the
/// input's masks/. For a video file, `mask_directory` has either mask.png or one numbered image for each frame.
/// Throws InputError if the directory has no mask for any frame.
void find_video_masks(io::VideoSequence& sequence, const Path& mask_directory);

}  // namespace rayknit::pipeline
