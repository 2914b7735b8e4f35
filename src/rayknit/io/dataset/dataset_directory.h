#pragma once

// Directory listings for layout detection. They omit rayknit's outputs, so that an output directory inside a capture
// cannot change how the capture is read, whatever its name.

#include "rayknit/io/file/directory_listing.h"

namespace rayknit::io {

/// Returns whether a command has written a workspace, a checkpoint or an export to `directory`.
bool has_output_marker(const Path& directory);

/// Returns whether `directory` is a workspace whose images/, sparse/ and stereo/ come from rayknit's stereo.
bool is_stereo_workspace(const Path& directory);

/// Returns whether `path` is a directory of outputs, or contains only such directories. False for a directory of frames
/// that was also used as an output directory.
bool is_output_directory(const Path& path);

/// A DirectoryListing without output directories, and without the images/ of a stereo workspace.
class DatasetDirectory {
 public:
  using Names = std::initializer_list<std::string_view>;

  /// The listing is empty if `path` is not a readable directory.
  explicit DatasetDirectory(Path path) : listing_(std::move(path)) {}

  [[nodiscard]] const Path& get_path() const { return listing_.get_path(); }
  /// Returns the entry for the first of the lowercase `names` that exists, or an empty path.
  [[nodiscard]] Path find(Names names) const;
  [[nodiscard]] bool contains_any(Names names) const { return !find(names).empty(); }
  /// Lists the entry that find() returns.
  [[nodiscard]] DatasetDirectory open_subdirectory(Names names) const { return DatasetDirectory(find(names)); }
  /// Returns the entries whose lowercase name has `prefix` and one of `suffixes`, sorted by name.
  [[nodiscard]] std::vector<Path> list_matching(std::string_view prefix, Names suffixes) const;
  /// Returns the files with the extension of a format that read_photo() decodes, sorted by name.
  [[nodiscard]] std::vector<Path> list_images() const;

 private:
  [[nodiscard]] bool is_output(const Path& entry) const;

  DirectoryListing listing_;
};

/// Returns whether the lowercase file name of `path` contains one of `fragments`.
bool name_contains_any(const Path& path, DatasetDirectory::Names fragments);

}  // namespace rayknit::io
