#pragma once

#include "rayknit/io/file.h"
#include "rayknit/scene/image.h"

namespace rayknit {

/// Reads a 16-bit grayscale PNG, regardless of the file's extension. A gamma tag is ignored, so values are as stored.
Image<std::uint16_t> read_depth_image(const Path& path);
/// The same for a file's contents. Throws InputError with the cause.
Image<std::uint16_t> decode_depth_image(std::string_view bytes);

void write_depth_image(const Path& path, const Image<std::uint16_t>& depth);

}  // namespace rayknit
