#pragma once

#include <optional>
#include <string_view>

#include "rayknit/image/jpeg_scan.h"

namespace rayknit::io {

/// Returns the scan of a JPEG `file` for jpeg::decode_scan(). Returns nothing if the file is irregular or of another
/// kind than cameras write, which is sequential, and gray, 4:4:4, 4:2:2 or 4:2:0. Throws InputError if its header is
/// invalid.
std::optional<jpeg::Scan> extract_jpeg_scan(std::string_view file);

}  // namespace rayknit::io
