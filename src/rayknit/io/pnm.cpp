// Netpbm images. The header has the magic number P1 to P6, the width, the height and, except in a bitmap, the maximum
// value. P1 to P3 are a bitmap, a gray image and a color image in ASCII, and P4 to P6 are the same in binary.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "rayknit/core/error.h"
#include "rayknit/io/photo.h"

namespace rayknit {
namespace {

[[noreturn]] void throw_pnm_error(std::string_view cause) {
  throw InputError(fmt::format("the PNM data is truncated or corrupt ({}); copy or export it again", cause));
}

void skip_pnm_separators(std::string_view& text) {
  while (!text.empty() && std::string_view(" \t\r\n\v\f#").contains(text.front()))
    text.remove_prefix(text.front() == '#' ? std::min(text.find_first_of("\r\n"), text.size()) : 1);
}

unsigned read_pnm_number(std::string_view& text, std::string_view description, std::size_t max_digit_count = 10) {
  skip_pnm_separators(text);
  unsigned value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.begin() + std::min(max_digit_count, text.size()), value);
  if (error != std::errc()) throw_pnm_error(fmt::format("{} is missing", description));
  text.remove_prefix(end - text.begin());
  return value;
}

}  // namespace

Photo decode_pnm(std::string_view bytes, bool decodes_pixels) {
  if (bytes.size() < 2 || bytes[0] != 'P' || bytes[1] < '1' || bytes[1] > '6')
    throw_pnm_error("it must start with P1 to P6");
  const int type = bytes[1] - '0';
  const bool is_ascii = type <= 3, is_bitmap = type % 3 == 1;
  const std::size_t channel_count = type % 3 == 0 ? 3 : 1;
  bytes.remove_prefix(2);
  const std::size_t width = read_pnm_number(bytes, "the width"), height = read_pnm_number(bytes, "the height");
  const unsigned max_value = is_bitmap ? 1 : read_pnm_number(bytes, "the maximum value");
  if (width == 0 || height == 0 || max_value == 0 || max_value > 65535)
    throw_pnm_error(fmt::format("the size is {} x {}, and the maximum value {}", width, height, max_value));
  // One whitespace character ends the header.
  bytes.remove_prefix(std::min<std::size_t>(bytes.size(), 1));
  const std::size_t sample_bytes = !is_ascii && max_value > 255 ? 2 : 1;
  const std::size_t row_bytes = is_bitmap && !is_ascii ? (width + 7) / 8 : width * channel_count * sample_bytes;
  if (bytes.size() / row_bytes < height)
    throw_pnm_error(fmt::format("{} bytes are too few for {} x {} pixels", bytes.size(), width, height));
  Photo photo = blank_photo(width, height);
  if (!decodes_pixels) return photo;

  const auto read_sample = [&](std::size_t y, std::size_t index) -> unsigned {
    if (is_ascii) return read_pnm_number(bytes, "a sample", is_bitmap ? 1 : 10);
    const auto* const row = reinterpret_cast<const unsigned char*>(bytes.data()) + y * row_bytes;
    if (is_bitmap) return row[index / 8] >> (7 - index % 8) & 1;
    return sample_bytes == 2 ? row[2 * index] << 8 | row[2 * index + 1] : row[index];
  };
  const auto to_level = [&](unsigned sample) {
    if (sample > max_value) throw_pnm_error(fmt::format("the sample {} exceeds the maximum {}", sample, max_value));
    // In a bitmap, 1 is black. Elsewhere a nonzero sample stays nonzero, since it may be a mask's label.
    if (is_bitmap) return 255 * (1 - sample);
    return std::max((255 * sample + max_value / 2) / max_value, std::min(sample, 1U));
  };
  for (std::size_t y = 0; y < height; ++y) {
    for (std::size_t x = 0; x < width; ++x) {
      std::array<unsigned, 3> levels{};
      for (std::size_t channel = 0; channel < 3; ++channel)
        levels[channel] = channel < channel_count ? to_level(read_sample(y, x * channel_count + channel)) : levels[0];
      photo.values[y * width + x] = rgba(levels[0], levels[1], levels[2]);
    }
  }
  return photo;
}

std::string encode_pnm(const Photo& photo) {
  const bool is_gray =
      std::ranges::all_of(photo.values, [](Rgba pixel) { return ((pixel ^ pixel >> 8) & 0xffff) == 0; });
  std::string bytes = fmt::format("P{}\n{} {}\n255\n", is_gray ? 5 : 6, photo.width, photo.height);
  if (!is_gray) return bytes + without_alpha(photo);
  for (const Rgba pixel : photo.values) bytes += static_cast<char>(pixel);
  return bytes;
}

}  // namespace rayknit
