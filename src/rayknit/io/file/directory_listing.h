#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <span>
#include <vector>

#include "rayknit/io/file.h"

namespace rayknit::io {

/// Converts only ASCII letters.
std::string to_lower_case(std::string text);

/// A directory's entries, for case-insensitive lookup: all names, prefixes and suffixes must be passed in lower case.
/// Hidden files, such as the ._ files of macOS, are excluded.
class DirectoryListing {
 public:
  /// The listing is empty if `path` is not a readable directory.
  explicit DirectoryListing(Path path);

  [[nodiscard]] const Path& get_path() const { return path_; }
  /// Returns the path of the first of `names` that exists, or an empty path.
  [[nodiscard]] Path find(std::initializer_list<std::string_view> names) const;
  /// Returns the entries whose names start with `prefix` and end in one of `suffixes`, sorted by name.
  [[nodiscard]] std::vector<Path> list_matching(std::string_view prefix,
                                                std::initializer_list<std::string_view> suffixes) const;

 private:
  Path path_;
  std::multimap<std::string, Path, std::less<>> entries_;
};

/// Maps frame numbers to files. A file's frame number is the first run of digits in its name that is not equal in all
/// names. Throws InputError if a name has no digits, or if two files have the same number.
std::map<std::uint64_t, Path> index_by_frame_number(std::span<const Path> files);

}  // namespace rayknit::io
