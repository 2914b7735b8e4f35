#include "rayknit/io/depth_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <regex>
#include <sstream>

#include "rayknit/compute/scalar.h"
#include "rayknit/io/colmap_map.h"
#include "rayknit/io/depth_image.h"
#include "rayknit/io/file/file_error.h"
#include "rayknit/io/file/output_file.h"

namespace rayknit {
namespace {

enum class RowOrder { top_down, bottom_up };

struct RasterLayout {
  std::int64_t width = 0, height = 0;
  /// The byte offset of the first value.
  std::size_t data_offset = 0;
  /// NumPy's type code, without the byte order.
  std::string type_code = "f4";
  bool is_big_endian = false;
  bool is_column_major = false;
  RowOrder row_order = RowOrder::top_down;
};

RasterLayout parse_npy_header(const Path& path, const std::string& bytes) {
  const std::size_t header_end = bytes.find('\n', 10);
  const std::string header = bytes.substr(0, min<std::size_t>(header_end, 256));
  std::smatch type, shape;
  if (header_end == std::string::npos ||
      !std::regex_search(header, type, std::regex("'descr': '([<>])(f4|f8|u2|f2)'")) ||
      !std::regex_search(header, shape, std::regex(R"('shape': \((?:1, )*(\d{1,6}), (\d{1,6})(?:, 1)?\))"))) {
    io::throw_file_error(path, "it must contain one array of shape [height, width], of floats or uint16");
  }
  return {.width = std::stoi(shape[2]),
          .height = std::stoi(shape[1]),
          .data_offset = header_end + 1,
          .type_code = type[2],
          .is_big_endian = type[1] == ">",
          .is_column_major = header.contains("'fortran_order': True")};
}

RasterLayout parse_pfm_header(const Path& path, const std::string& bytes) {
  std::istringstream header(bytes.substr(2, 64));
  header.imbue(std::locale::classic());
  RasterLayout layout{.row_order = RowOrder::bottom_up};
  double scale = 0;
  if (!(header >> layout.width >> layout.height >> scale))
    io::throw_file_error(path, "its PFM header must be Pf, the width, the height and a scale");
  layout.data_offset = bytes.find('\n', 2 + static_cast<std::size_t>(header.tellg())) + 1;
  layout.is_big_endian = scale > 0;
  return layout;
}

RasterLayout parse_dmb_header(const Path& path, const std::string& bytes) {
  std::array<std::int32_t, 4> header{};
  std::memcpy(header.data(), bytes.data(), min(bytes.size(), sizeof header));
  const auto [type, height, width, channel_count] = header;
  if (channel_count != 1)
    io::throw_file_error(path, fmt::format("it has {} channels, and a depth map has one", channel_count));
  return {.width = width, .height = height, .data_offset = sizeof header};
}

float decode_raster_value(const RasterLayout& layout, std::uint64_t bits) {
  if (layout.type_code == "f4") return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  if (layout.type_code == "f8") return static_cast<float>(std::bit_cast<double>(bits));
  if (layout.type_code == "u2") return static_cast<float>(bits);
  // The remaining type is float16. The factor 2^112 converts its exponent bias to that of float32.
  const auto magnitude = static_cast<std::uint32_t>(bits & 0x7fff);
  return magnitude >= 0x7c00 ? NAN : std::bit_cast<float>(magnitude << 13) * (bits > magnitude ? -0x1p112f : 0x1p112f);
}

Image<float> decode_raster(const Path& path, const std::string& bytes, const RasterLayout& layout) {
  if (min(layout.width, layout.height) < 1 || max(layout.width, layout.height) > max_image_side) {
    io::throw_file_error(path, fmt::format("it is {} x {}, and must have 1 to {} pixels per side", layout.width,
                                           layout.height, max_image_side));
  }
  const std::size_t value_bytes = layout.type_code[1] - '0';
  const std::size_t expected_bytes = layout.data_offset + value_bytes * layout.width * layout.height;
  if (bytes.size() < expected_bytes)
    io::throw_file_error(path, fmt::format("it has {} of its {} bytes; export it again", bytes.size(), expected_bytes));
  Image<float> image(static_cast<int>(layout.width), static_cast<int>(layout.height));
  for (int y = 0; y < image.height; ++y) {
    const std::int64_t row = layout.row_order == RowOrder::bottom_up ? image.height - 1 - y : y;
    for (int x = 0; x < image.width; ++x) {
      const std::int64_t index = layout.is_column_major ? x * layout.height + row : row * layout.width + x;
      std::uint64_t bits = 0;
      std::memcpy(&bits, &bytes[layout.data_offset + value_bytes * index], value_bytes);
      if (layout.is_big_endian) bits = std::byteswap(bits) >> (64 - 8 * value_bytes);
      image.at(x, y) = decode_raster_value(layout, bits);
    }
  }
  return image;
}

void write_interleaved_raster(const Path& path, std::span<const std::byte> header, const Image<float>& map,
                              RowOrder row_order) {
  Array<float> values(map.values.size());
  float* destination = values.data();
  for (int y = 0; y < map.height; ++y) {
    const int row = row_order == RowOrder::bottom_up ? map.height - 1 - y : y;
    for (int x = 0; x < map.width; ++x) {
      for (int channel = 0; channel < map.channels; ++channel) *destination++ = map.at(x, row, channel);
    }
  }
  io::OutputFile file(path);
  file.write_at(0, header);
  file.write_at(header.size(), std::as_bytes(std::span(values)));
  file.commit();
}

}  // namespace

Image<float> read_depth_file(const Path& path) {
  const std::string bytes = read_file(path);
  if (bytes.starts_with("\x93NUMPY")) return decode_raster(path, bytes, parse_npy_header(path, bytes));
  if (bytes.starts_with("Pf")) return decode_raster(path, bytes, parse_pfm_header(path, bytes));
  if (bytes.starts_with(std::string_view("\1\0\0\0", 4)))
    return decode_raster(path, bytes, parse_dmb_header(path, bytes));
  if (bytes.find('&') < 7) return read_colmap_map(path, 1);
  if (!bytes.starts_with("\x89PNG"))
    io::throw_file_error(path, "it is not a 16-bit PNG, .npy, grey PFM, .dmb or COLMAP map; convert it to one of them");
  const Image<std::uint16_t> integer_image = read_depth_image(path);
  Image<float> image(integer_image.width, integer_image.height);
  std::ranges::copy(integer_image.values, image.values.begin());
  return image;
}

void write_dmb(const Path& path, const Image<float>& map) {
  const std::array<std::int32_t, 4> header = {1, map.height, map.width, map.channels};
  write_interleaved_raster(path, std::as_bytes(std::span(header)), map, RowOrder::top_down);
}

void write_npy(const Path& path, const Image<float>& map) {
  // The header length field is 118 ('v'), so the values start at byte 128.
  const std::string header =
      fmt::format("\x93NUMPY\1{0}v{0}{1:117}\n", '\0',
                  fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {}{}), }}", map.height,
                              map.width, map.channels > 1 ? fmt::format(", {}", map.channels) : ""));
  write_interleaved_raster(path, std::as_bytes(std::span(header)), map, RowOrder::top_down);
}

void write_pfm(const Path& path, const Image<float>& map) {
  const std::string header = fmt::format("{}\n{} {}\n-1.0\n", map.channels > 1 ? "PF" : "Pf", map.width, map.height);
  write_interleaved_raster(path, std::as_bytes(std::span(header)), map, RowOrder::bottom_up);
}

}  // namespace rayknit
