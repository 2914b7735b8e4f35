#pragma once

#include "rayknit/io/file.h"
#include "rayknit/scene/image.h"

namespace rayknit {

/// Reads a single-channel map from a 16-bit PNG, NumPy's .npy, PFM, Gipuma's .dmb or a COLMAP map. The format is
/// detected from the contents.
Image<float> read_depth_file(const Path& path);

/// Writes Gipuma's format: the type 1, the height, the width and the channel count as int32, and then float32 values
/// with interleaved channels.
void write_dmb(const Path& path, const Image<float>& map);

/// Writes a float32 array of shape [height, width] or [height, width, channels].
void write_npy(const Path& path, const Image<float>& map);

/// `map` must have one or three channels.
void write_pfm(const Path& path, const Image<float>& map);

}  // namespace rayknit
