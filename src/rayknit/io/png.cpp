#include <fmt/format.h>
#include <png.h>

#include <memory>

#include "rayknit/core/error.h"
#include "rayknit/io/photo.h"
#include "rayknit/io/png_encoder.h"

namespace rayknit {

Photo decode_png(std::string_view bytes, bool decodes_pixels) {
  png_image png{};
  png.version = PNG_IMAGE_VERSION;
  const std::unique_ptr<png_image, decltype(&png_image_free)> image_handle(&png, png_image_free);
  const auto check_status = [&](int status) {
    if (status != 0) return;
    throw InputError(fmt::format("the PNG data is truncated or corrupt ({}); copy or export it again", png.message));
  };
  check_status(png_image_begin_read_from_memory(&png, bytes.data(), bytes.size()));
  Photo photo = blank_photo(png.width, png.height);
  if (!decodes_pixels) return photo;
  png.format = PNG_FORMAT_RGBA;
  // Without this flag, libpng interprets 16-bit values as linear and applies gamma to them.
  png.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;
  check_status(png_image_finish_read(&png, nullptr, photo.values.data(), 0, nullptr));
  round_alpha(photo);
  return photo;
}

std::string encode_png(const Photo& photo, AlphaOutput alpha) {
  const bool has_alpha = alpha == AlphaOutput::keep;
  const std::string rgb = has_alpha ? std::string() : without_alpha(photo);
  const void* const pixels = has_alpha ? static_cast<const void*>(photo.values.data()) : rgb.data();
  return io::encode_png_pixels(photo.width, photo.height, has_alpha ? PNG_FORMAT_RGBA : PNG_FORMAT_RGB, pixels);
}

std::string io::encode_png_pixels(int width, int height, std::uint32_t format, const void* pixels) {
  png_image png{};
  png.version = PNG_IMAGE_VERSION;
  png.width = width;
  png.height = height;
  png.format = format;
  png.flags = PNG_IMAGE_FLAG_FAST;
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(png);
  std::string bytes(size, '\0');
  if (png_image_write_to_memory(&png, bytes.data(), &size, 0, pixels, 0, nullptr) == 0)
    throw Error(fmt::format("cannot encode a PNG image of {} x {}: {}", width, height, png.message));
  bytes.resize(size);
  return bytes;
}

}  // namespace rayknit
