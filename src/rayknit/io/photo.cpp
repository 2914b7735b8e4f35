#include "rayknit/io/photo.h"

#include <fmt/format.h>

#include <algorithm>
#include <memory>

#include "rayknit/core/error.h"
#include "rayknit/image/upright_layout.h"
#include "rayknit/io/exif.h"
#include "rayknit/io/file/directory_listing.h"
#include "rayknit/io/file/file_error.h"
#include "rayknit/io/file/input_file.h"

namespace rayknit {
namespace {

int read_exif_orientation(std::string_view bytes) {
  const io::ExifTags tags(io::find_metadata_blocks(bytes));
  return static_cast<int>(clamp(tags.get_number(EXIF_IFD_0, EXIF_TAG_ORIENTATION).value_or(1), 0., 9.));
}

/// If `orientation` is not null, only the header is decoded, and the orientation tag is stored there.
Photo decode_photo_file(const Path& path, int* orientation) {
  if (const std::size_t size = io::get_file_size(path); size > max_image_file_bytes) {
    io::throw_file_error(path, fmt::format("its {} bytes exceed the limit of {} GiB for an image; check that it is one",
                                           size, max_image_file_bytes >> 30));
  }
  const io::InputFile file(path);
  const std::shared_ptr<const char> contents = file.map_contents();
  const std::string_view bytes(contents.get(), file.size());
  const bool decodes_pixels = orientation == nullptr;
  try {
    using enum io::ImageFormat;
    const io::ImageFormat format = io::detect_image_format(bytes);
    // libtiff reads its own tag, and libheif applies the container's rotation, which the tag repeats.
    if (!decodes_pixels && format != tiff && format != heif) *orientation = read_exif_orientation(bytes);
    switch (format) {
      case jpeg: return decode_jpeg(bytes, decodes_pixels);
      case png: return decode_png(bytes, decodes_pixels);
      case tiff: return decode_tiff(bytes, decodes_pixels, orientation);
      case webp: return decode_webp(bytes, decodes_pixels);
      case heif: return decode_heif(bytes, decodes_pixels);
      case pnm: return decode_pnm(bytes, decodes_pixels);
      case unknown: break;
    }
    throw InputError(bytes.empty() ? "the file is empty"
                                   : "not JPEG, PNG or TIFF, nor WebP, HEIC or Netpbm; convert it to one of them");
  } catch (const InputError& error) {
    io::throw_file_error(path, error.what());
  }
}

}  // namespace

bool has_photo_extension(const Path& path) {
  return std::ranges::contains(photo_extensions, io::to_lower_case(path.extension().string()));
}

Photo blank_photo(std::size_t width, std::size_t height) {
  if (std::max(width, height) > max_image_side) {
    throw InputError(fmt::format("{} x {} pixels exceeds the limit of {} per side", width, height, max_image_side));
  }
  return {static_cast<int>(width), static_cast<int>(height)};
}

void round_alpha(Photo& photo) {
  for (Rgba& pixel : photo.values) pixel = pixel >> 31 != 0 ? pixel | rgba(0, 0, 0) : pixel & 0xffffff;
}

std::string without_alpha(const Photo& photo) {
  std::string rgb(3 * photo.pixels(), '\0');
  for (std::size_t i = 0; i < rgb.size(); ++i) rgb[i] = static_cast<char>(photo.values[i / 3] >> 8 * (i % 3));
  return rgb;
}

Photo read_photo(const Path& path) { return decode_photo_file(path, nullptr); }

PhotoHeader read_photo_header(const Path& path) {
  int orientation = 1;
  const Photo photo = decode_photo_file(path, &orientation);
  return {.width = photo.width,
          .height = photo.height,
          .orientation = orientation >= 1 && orientation <= 8 ? orientation : 1};
}

Photo upright(const Photo& stored_photo, int orientation) {
  const int width = stored_photo.width, height = stored_photo.height;
  const UprightLayout layout = compute_upright_layout(width, height, orientation);
  Photo photo = is_transposing_orientation(orientation) ? Photo(height, width) : Photo(width, height);
  // In bands of this many rows, a transposition reads and writes whole cache lines.
  constexpr int band_height = 16;
  for (int top = 0; top < height; top += band_height) {
    const int bottom = std::min(top + band_height, height);
    for (int x = 0; x < width; ++x) {
      Rgba* const column = &photo.values[layout.origin + x * layout.column_step];
      for (int y = top; y < bottom; ++y) column[y * layout.row_step] = stored_photo.at(x, y);
    }
  }
  return photo;
}

void write_photo(const Path& path, const Photo& photo, AlphaOutput alpha) {
  const std::string extension = io::to_lower_case(path.extension().string());
  if (extension == ".png") return write_file(path, encode_png(photo, alpha));
  if (extension.starts_with(".tif")) return write_file(path, encode_tiff(photo, alpha));
  if (extension == ".webp") return write_file(path, encode_webp(photo, alpha));
  if (extension == ".pbm" || extension == ".pgm" || extension == ".ppm" || extension == ".pnm")
    return write_file(path, encode_pnm(photo));
  write_file(path, encode_jpeg(photo));
}

}  // namespace rayknit
