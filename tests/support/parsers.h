#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "rayknit/io/file.h"

namespace rayknit {

/// A small, valid file in one of the input formats.
struct ParserSample {
  /// The name of the parser, or of the group of parsers that share a field reader.
  std::string parser_name;
  /// The key in `files` of the file under test.
  std::string file_name;
  /// File contents by relative path, including the other files that the parser needs.
  std::map<std::string, std::string> files;
  /// Parses the file at the given path, and returns the parsed values as text. Throws InputError for an invalid file.
  std::function<std::string(const Path&)> parse_file;

  /// Returns the path of the file under test.
  [[nodiscard]] Path write_files(const Path& directory) const;
};

std::vector<ParserSample> make_parser_samples();

}  // namespace rayknit
