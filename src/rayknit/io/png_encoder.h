#pragma once

#include <cstdint>
#include <string>

namespace rayknit::io {

/// Returns a PNG file. `format` is one of libpng's PNG_FORMAT_* values, and `pixels` has rows without padding.
std::string encode_png_pixels(int width, int height, std::uint32_t format, const void* pixels);

}  // namespace rayknit::io
