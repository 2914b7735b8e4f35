#pragma once

#include <optional>

#include "rayknit/io/file.h"

namespace rayknit::io {

/// Returns the number of frames that the first video track of an MP4 file stores, including those that its edit list
/// hides, without decoding them. Returns nothing if the file has no such index.
std::optional<std::size_t> count_mp4_frames(const Path& path);

}  // namespace rayknit::io
