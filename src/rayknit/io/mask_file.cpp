#include "rayknit/io/mask_file.h"

#include <png.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <vector>

#include "rayknit/io/depth_image.h"
#include "rayknit/io/file/input_file.h"
#include "rayknit/io/photo.h"
#include "rayknit/io/png_encoder.h"

namespace rayknit {
namespace io {
namespace {

/// The first bytes of a file, followed by zeros if it is shorter.
using MaskHeader = std::array<char, 64>;

MaskHeader read_mask_header(const Path& path) {
  MaskHeader header{};
  read_file_range(path, 0, std::span(header).first(std::min(header.size(), get_file_size(path))));
  return header;
}

bool is_16_bit_gray_png(std::string_view header) {
  constexpr std::size_t bit_depth_offset = 24, color_type_offset = 25;
  return header.starts_with("\x89PNG") && header[bit_depth_offset] == 16 && header[color_type_offset] == 0;
}

/// Returns true for JPEG, for HEIF, and for WebP that begins with a lossy bitstream.
bool is_lossy_image(std::string_view header) {
  return header.starts_with("\xFF\xD8") || header.substr(4).starts_with("ftyp") ||
         header.substr(8).starts_with("WEBPVP8 ");
}

void remove_compression_noise(Photo& mask) {
  const auto get_value = [](Rgba pixel) { return std::max({pixel & 255, pixel >> 8 & 255, pixel >> 16 & 255}); };
  unsigned max_value = 0;
  for (const Rgba pixel : mask.values) max_value = std::max(max_value, get_value(pixel));
  for (Rgba& pixel : mask.values) {
    if (4 * get_value(pixel) <= max_value) pixel = rgba(0, 0, 0);
  }
}

}  // namespace
}  // namespace io

Photo read_mask(const Path& path) {
  const io::MaskHeader header_bytes = io::read_mask_header(path);
  const std::string_view header(header_bytes.data(), header_bytes.size());
  if (io::is_16_bit_gray_png(header)) {
    // read_photo() would round the labels below 129 to zero.
    const Image<std::uint16_t> labels = read_depth_image(path);
    Photo mask(labels.width, labels.height);
    std::ranges::transform(labels.values, mask.values.begin(),
                           [](std::uint16_t label) { return label == 0 ? rgba(0, 0, 0) : rgba(255, 255, 255); });
    return mask;
  }
  Photo mask = read_photo(path);
  if (io::is_lossy_image(header)) io::remove_compression_noise(mask);
  return mask;
}

void write_mask(const Path& path, const Photo& photo) {
  std::vector<std::uint8_t> values(photo.pixels());
  std::ranges::transform(photo.values, values.begin(), [](Rgba pixel) { return pixel >> 24 == 255 ? 255 : 0; });
  write_file(path, io::encode_png_pixels(photo.width, photo.height, PNG_FORMAT_GRAY, values.data()));
}

}  // namespace rayknit
