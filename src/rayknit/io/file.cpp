#include "rayknit/io/file.h"

#include "rayknit/io/file/input_file.h"
#include "rayknit/io/file/output_file.h"

namespace rayknit {

std::string read_file(const Path& path) {
  std::string bytes(io::get_file_size(path), '\0');
  io::read_file_range(path, 0, bytes);
  return bytes;
}

void write_file(const Path& path, std::string_view bytes) {
  io::OutputFile file(path);
  file.write_at(0, std::as_bytes(std::span(bytes)));
  file.commit();
}

}  // namespace rayknit
