// An MP4 file is a tree of boxes, each of which starts with its size and its type (ISO/IEC 14496-12).

#include "rayknit/io/mp4_index.h"

#include "rayknit/io/file/input_file.h"

namespace rayknit::io {
namespace {

/// Returns zero if the field is outside `bytes`.
std::size_t get_mp4_number(std::string_view bytes, std::size_t offset, std::size_t byte_count) {
  std::size_t value = 0;
  if (offset + byte_count > bytes.size()) return value;
  for (const char byte : bytes.substr(offset, byte_count)) value = value << 8 | static_cast<unsigned char>(byte);
  return value;
}

/// Returns the contents of the first box of this type in `boxes`, or an empty string. Advances `boxes` past it.
std::string_view read_mp4_box(std::string_view& boxes, std::string_view type) {
  while (boxes.size() >= 8) {
    std::size_t size = get_mp4_number(boxes, 0, 4);
    const std::size_t header_bytes = size == 1 ? 16 : 8;
    if (size <= 1) size = size == 0 ? boxes.size() : get_mp4_number(boxes, 8, 8);
    if (size < header_bytes || size > boxes.size()) break;
    const std::string_view box = boxes.substr(0, size);
    boxes.remove_prefix(size);
    if (box.substr(4, 4) == type) return box.substr(header_bytes);
  }
  return {};
}

std::string_view find_nested_mp4_box(std::string_view boxes, std::initializer_list<std::string_view> types) {
  for (const std::string_view type : types) boxes = read_mp4_box(boxes, type);
  return boxes;
}

}  // namespace

std::optional<std::size_t> count_mp4_frames(const Path& path) {
  const InputFile file(path);
  const std::shared_ptr<const char> contents = file.map_contents();
  std::string_view movie = find_nested_mp4_box({contents.get(), file.size()}, {"moov"});
  for (std::string_view track; !(track = read_mp4_box(movie, "trak")).empty();) {
    if (find_nested_mp4_box(track, {"mdia", "minf", "vmhd"}).empty()) continue;
    // A fragmented file has a count of zero here.
    const std::size_t count = get_mp4_number(find_nested_mp4_box(track, {"mdia", "minf", "stbl", "stsz"}), 8, 4);
    if (count > 0) return count;
  }
  return std::nullopt;
}

}  // namespace rayknit::io
