#include "rayknit/io/colmap_map.h"

#include <fmt/format.h>

#include <array>
#include <fstream>

#include "rayknit/io/colmap_map_file.h"
#include "rayknit/io/file/file_error.h"
#include "rayknit/io/file/input_file.h"

namespace rayknit {
namespace {

/// Returns the width, the height and the channel count, and leaves `stream` at the first value.
std::array<int, 3> read_colmap_map_header(std::ifstream& stream, const Path& path) {
  if (!stream) io::throw_file_error(path, "cannot read it; run rayknit stereo first");
  stream.imbue(std::locale::classic());
  std::array<int, 3> shape{};
  for (int& extent : shape) {
    if (!(stream >> extent) || stream.get() != '&' || extent <= 0 || extent > max_image_side)
      io::throw_file_error(path, "not a COLMAP map, which starts with width&height&channels&");
  }
  return shape;
}

}  // namespace

Vec2<int> colmap_map_size(const Path& path) {
  std::ifstream stream(path, std::ios::binary);
  const auto shape = read_colmap_map_header(stream, path);
  return {shape[0], shape[1]};
}

Image<float> read_colmap_map(const Path& path, int channel_count) {
  return io::read_map_file(path, channel_count, nullptr);
}

Image<float> io::read_map_file(const Path& path, int channel_count, const Threads* threads) {
  std::ifstream stream(path, std::ios::binary);
  const auto [width, height, actual_channel_count] = read_colmap_map_header(stream, path);
  if (actual_channel_count != channel_count)
    io::throw_file_error(path, fmt::format("it has {} channels, not {}", actual_channel_count, channel_count));
  const std::size_t expected_bytes = sizeof(float) * width * height * channel_count;
  const std::size_t data_offset = stream.tellg();
  const InputFile file(path);
  const std::size_t actual_bytes = file.size() - data_offset;
  if (actual_bytes != expected_bytes) {
    io::throw_file_error(path, fmt::format("a map of {} x {} needs {} bytes, but it has {}; run stereo again", width,
                                           height, expected_bytes, actual_bytes));
  }
  Image<float> map(width, height, channel_count);
  const auto read_range = [&](std::size_t begin, std::size_t end) {
    file.read_at(data_offset + begin, std::as_writable_bytes(std::span(map.values)).subspan(begin, end - begin));
  };
  if (threads != nullptr) {
    threads->for_each_chunk(expected_bytes, huge_page_bytes, read_range);
  } else {
    read_range(0, expected_bytes);
  }
  return map;
}

Image<float> sample_colmap_map(const Path& path, int max_side) {
  std::ifstream stream(path, std::ios::binary);
  const auto [width, height, channel_count] = read_colmap_map_header(stream, path);
  const std::size_t data_offset = stream.tellg();
  const int stride = (max(width, height) + max_side - 1) / max_side;
  Image<float> map(max(width / stride, 1), max(height / stride, 1), channel_count);
  const io::InputFile file(path);
  std::vector<float> row(width);
  for (int channel = 0; channel < channel_count; ++channel) {
    for (int y = 0; y < map.height; ++y) {
      const std::size_t row_index = channel * height + min(y * stride + stride / 2, height - 1);
      file.read_at(data_offset + row_index * width * sizeof(float), std::as_writable_bytes(std::span(row)));
      for (int x = 0; x < map.width; ++x) map.at(x, y, channel) = row[min(x * stride + stride / 2, width - 1)];
    }
  }
  return map;
}

void write_colmap_map(const Path& path, const Image<float>& map) {
  io::ColmapMapFile file(path, map.width, map.height, map.channels);
  file.write_rows(0, map.values);
  file.commit();
}

io::ColmapMapFile::ColmapMapFile(const Path& path, int width, int height, int channel_count)
    : file_(path), row_bytes_(width * sizeof(float)), height_(height), channel_count_(channel_count) {
  const std::string header = fmt::format("{}&{}&{}&", width, height, channel_count);
  file_.write_at(0, std::as_bytes(std::span(header)));
  header_bytes_ = header.size();
}

void io::ColmapMapFile::write_rows(int first_row, std::span<const float> values) {
  const std::size_t size = values.size() / channel_count_;
  for (int channel = 0; channel < channel_count_; ++channel) {
    file_.write_at(header_bytes_ + (channel * height_ + first_row) * row_bytes_,
                   std::as_bytes(values.subspan(channel * size, size)));
  }
}

}  // namespace rayknit
