#pragma once

// JPEG operations that do not need the whole image in memory. photo.h has the others.

#include <span>
#include <string>
#include <string_view>

#include "rayknit/core/threads.h"
#include "rayknit/scene/image.h"

namespace rayknit::io {

/// The height of a row of minimum coded units.
inline constexpr int jpeg_strip_height = 16;

/// Returns a JPEG file of the jpeg_strip_height contiguous rows at `pixels`. `quality` is from 1 to 100.
std::string encode_jpeg_strip(const Rgba* pixels, int width, int quality);

/// Returns the JPEG file that has `strips` from top to bottom. There is at least one, and all have the same width and
/// quality.
std::string join_jpeg_strips(std::span<const std::string> strips);

inline constexpr int max_jpeg_reduction = 8;

/// Returns `file` at a size reduced by `factor`, which is a power of two up to max_jpeg_reduction.
Photo decode_reduced_jpeg(std::string_view file, int factor);
/// The same as a JPEG file. If `threads` is set, they share a file that join_jpeg_strips() made.
std::string reduce_jpeg(std::string_view file, int factor, const Threads* threads = nullptr);

}  // namespace rayknit::io
