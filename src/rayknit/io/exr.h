#pragma once

#include <string_view>

#include "rayknit/scene/image.h"

namespace rayknit::io {

/// Decodes the channel Z, R or Y of an OpenEXR file, or else its first channel. Throws InputError with the cause. The
/// first call loads libtinyexr.
Image<float> decode_exr_channel(std::string_view bytes);

}  // namespace rayknit::io
