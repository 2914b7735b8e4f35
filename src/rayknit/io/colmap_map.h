#pragma once

// COLMAP's depth and normal maps: the text `width&height&channels&`, then float32 values with planar channels.

#include "rayknit/geometry/vector.h"
#include "rayknit/io/file.h"
#include "rayknit/scene/image.h"

namespace rayknit {

/// Throws InputError unless the map has `channel_count` channels.
Image<float> read_colmap_map(const Path& path, int channel_count);
/// Returns the width and the height, and reads only the header.
Vec2<int> colmap_map_size(const Path& path);
/// Returns the map's values at the cell centers of a coarser grid with at most `max_side` cells per side.
Image<float> sample_colmap_map(const Path& path, int max_side);
void write_colmap_map(const Path& path, const Image<float>& map);

}  // namespace rayknit
