#pragma once

// Tells the frames of a video from photos, when both are a directory of images without poses.

#include <span>

#include "rayknit/core/threads.h"
#include "rayknit/io/file.h"

namespace rayknit::pipeline {

/// Returns whether the images, in this order, are to be tracked as a video: they have one size and no focal length in
/// their metadata, and a sample of consecutive images differ only by a small motion. A short sequence must also be
/// named like frames. Files that cannot be read are ignored.
bool are_video_frames(const Threads& threads, std::span<const Path> images);

}  // namespace rayknit::pipeline
