#include "rayknit/io/depth_image.h"

#include <fmt/format.h>
#include <png.h>

#include <cstring>

#include "rayknit/core/error.h"
#include "rayknit/io/file/file_error.h"
#include "rayknit/io/png_encoder.h"

namespace rayknit {
namespace {

constexpr std::string_view depth_format_hint = "export the sensor's depth as 16-bit grey PNG";

[[noreturn]] void throw_png_error(png_structp /*png*/, png_const_charp message) {
  throw InputError(fmt::format("the PNG data is truncated or corrupt ({}); copy or export it again", message));
}

void read_png_bytes(png_structp png, png_bytep destination, std::size_t byte_count) {
  auto& remaining_bytes = *static_cast<std::string_view*>(png_get_io_ptr(png));
  if (byte_count > remaining_bytes.size()) throw_png_error(png, "unexpected end of file");
  std::memcpy(destination, remaining_bytes.data(), byte_count);
  remaining_bytes.remove_prefix(byte_count);
}

/// Owns the state of libpng's low-level interface. The simplified interface would apply gamma to the values.
struct PngDecoder {
  PngDecoder() = default;
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&png, &info, nullptr); }

  png_structp png =
      png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, throw_png_error, [](png_structp, png_const_charp) {});
  png_infop info = png_create_info_struct(png);
};

}  // namespace

Image<std::uint16_t> decode_depth_image(std::string_view bytes) {
  if (bytes.empty()) throw InputError("the file is empty; copy or export it again");
  if (!bytes.starts_with("\x89PNG")) {
    throw InputError(
        fmt::format("it is {}; {}", bytes.starts_with("\xFF\xD8") ? "an 8-bit JPEG" : "not a PNG", depth_format_hint));
  }
  const PngDecoder decoder;
  const auto& [png, info] = decoder;
  if (info == nullptr) throw std::bad_alloc();
  png_set_read_fn(png, &bytes, read_png_bytes);
#ifdef PNG_IGNORE_ADLER32
  png_set_option(png, PNG_IGNORE_ADLER32, PNG_OPTION_ON);  // The chunks' CRCs cover the same data.
#endif
  png_read_info(png, info);

  const int bit_depth = png_get_bit_depth(png, info);
  const bool is_color = (png_get_color_type(png, info) & PNG_COLOR_MASK_COLOR) != 0;
  if (bit_depth != 16 || is_color) {
    throw InputError(fmt::format("it is {}-bit {}, so it is a visualization and has no depth values; {}", bit_depth,
                                 is_color ? "colour" : "grey", depth_format_hint));
  }
  const png_uint_32 width = png_get_image_width(png, info), height = png_get_image_height(png, info);
  if (std::max(width, height) > max_image_side) {
    throw InputError(fmt::format("{} x {} pixels exceeds the limit of {} per side", width, height, max_image_side));
  }

  Image<std::uint16_t> depth(static_cast<int>(width), static_cast<int>(height));
  png_set_strip_alpha(png);
  for (int remaining_pass_count = png_set_interlace_handling(png); remaining_pass_count > 0; --remaining_pass_count) {
    for (int y = 0; y < depth.height; ++y) png_read_row(png, reinterpret_cast<png_bytep>(&depth.at(0, y)), nullptr);
  }
  png_read_end(png, nullptr);
  // PNG is big-endian. This loop is vectorized, and the loop of png_set_swap() is not.
  for (std::uint16_t& value : depth.values) value = static_cast<std::uint16_t>(value << 8 | value >> 8);
  return depth;
}

Image<std::uint16_t> read_depth_image(const Path& path) {
  const std::string bytes = read_file(path);
  try {
    return decode_depth_image(bytes);
  } catch (const InputError& error) {
    io::throw_file_error(path, error.what());
  }
}

void write_depth_image(const Path& path, const Image<std::uint16_t>& depth) {
  write_file(path, io::encode_png_pixels(depth.width, depth.height, PNG_FORMAT_LINEAR_Y, depth.values.data()));
}

}  // namespace rayknit
