#include "rayknit/pipeline/workspace/marker.h"

#include <fmt/format.h>

#include <charconv>

#include "rayknit/core/error.h"

namespace rayknit::pipeline {

bool is_workspace(const Path& directory) {
  std::error_code is_absent;
  return is_regular_file(directory / marker_name, is_absent);
}

void write_marker(const Path& directory) {
  write_file(directory / marker_name,
             fmt::format("rayknit wrote this directory, and replaces its results here when run again.\nformat {}\n",
                         workspace_format));
}

void check_workspace_format(const Path& directory) {
  if (!is_workspace(directory)) return;
  constexpr std::string_view key = "format ";
  const std::string text = read_file(directory / marker_name);
  int format = workspace_format;
  if (const std::size_t offset = text.find(key); offset != std::string::npos)
    std::from_chars(&text[offset + key.size()], text.data() + text.size(), format);
  if (format <= workspace_format) return;
  throw InputError(fmt::format(
      "{}: a later release of rayknit wrote it, in format {} (supported: {}); upgrade, or choose another directory",
      directory.string(), format, workspace_format));
}

}  // namespace rayknit::pipeline
