#pragma once

#include <array>
#include <string>
#include <string_view>

#include "rayknit/geometry/vector.h"
#include "rayknit/io/file.h"
#include "rayknit/scene/image.h"

namespace rayknit {

inline constexpr std::size_t max_image_file_bytes = std::size_t{4} << 30;

inline constexpr std::array<std::string_view, 12> photo_extensions = {
    ".jpg", ".jpeg", ".png", ".tif", ".tiff", ".webp", ".heic", ".heif", ".pbm", ".pgm", ".ppm", ".pnm"};

/// Returns whether `path` ends in one of `photo_extensions`, in any letter case.
bool has_photo_extension(const Path& path);

/// Reads a JPEG, PNG, TIFF, WebP, HEIC or Netpbm file. The format is detected from the contents, and an orientation tag
/// is not applied. Pixels with an opacity below one half are masked.
Photo read_photo(const Path& path);

struct PhotoHeader {
  int width = 0, height = 0;
  /// The EXIF orientation, from 1 to 8.
  int orientation = 1;
};
PhotoHeader read_photo_header(const Path& path);

/// Returns `stored_photo` with the EXIF `orientation` applied, as an image viewer displays it.
Photo upright(const Photo& stored_photo, int orientation);

/// Whether an encoder writes the alpha channel, which trainers interpret as a mask. JPEG and Netpbm have none.
enum class AlphaOutput { omit, keep };

/// Writes PNG, TIFF, WebP or Netpbm if the extension of `path` selects one, in any letter case, and otherwise JPEG.
void write_photo(const Path& path, const Photo& photo, AlphaOutput alpha = AlphaOutput::omit);

// The decoders throw InputError with the cause. If `decodes_pixels` is false, only the result's size is meaningful.
Photo decode_jpeg(std::string_view bytes, bool decodes_pixels = true);
Photo decode_png(std::string_view bytes, bool decodes_pixels = true);
/// Stores the file's orientation tag in `orientation`, unless that is null.
Photo decode_tiff(std::string_view bytes, bool decodes_pixels = true, int* orientation = nullptr);
Photo decode_webp(std::string_view bytes, bool decodes_pixels = true);
Photo decode_pnm(std::string_view bytes, bool decodes_pixels = true);
/// Decodes the primary image. Its rotation is part of the container and not a tag, so the result is upright. The first
/// call loads libheif.
Photo decode_heif(std::string_view bytes, bool decodes_pixels = true);
std::string encode_tiff(const Photo& photo, AlphaOutput alpha = AlphaOutput::omit);
std::string encode_jpeg(const Photo& photo);
std::string encode_png(const Photo& photo, AlphaOutput alpha = AlphaOutput::omit);
std::string encode_webp(const Photo& photo, AlphaOutput alpha = AlphaOutput::omit);
std::string encode_pnm(const Photo& photo);

/// Allocates an image for a decoder to fill. Throws InputError if a side exceeds max_image_side.
Photo blank_photo(std::size_t width, std::size_t height);
/// Rounds each alpha value to 0 or 255.
void round_alpha(Photo& photo);
/// Returns interleaved RGB bytes.
std::string without_alpha(const Photo& photo);

}  // namespace rayknit
