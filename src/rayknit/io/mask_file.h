#pragma once

#include "rayknit/io/file.h"
#include "rayknit/scene/image.h"

namespace rayknit {

/// Reads a mask in any format of read_photo(). The result is black or transparent exactly where the file has the value
/// zero or is transparent, even for small labels in a 16-bit gray PNG. Lossy compression does not preserve zeros, so in
/// such a file every value up to a quarter of the maximum counts as zero.
Photo read_mask(const Path& path);

/// Writes an 8-bit gray PNG that is 0 where `photo` is masked and 255 elsewhere.
void write_mask(const Path& path, const Photo& photo);

}  // namespace rayknit
