#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "rayknit/io/file/temporary_file.h"
#include "rayknit/io/file/zip_archive.h"

namespace rayknit::io {

/// A file that can be opened by its path, for as long as this object exists.
struct ExtractedFile {
  Path path;
  /// Set if the file is a copy of an archive's entry.
  std::shared_ptr<TemporaryFile> copy = {};
};

/// The files below a directory, or in a ZIP archive. The path of an archive's entry is the archive's path followed by
/// the entry's name. All methods are thread-safe, and throw InputError with the path and the cause.
class FileTree {
 public:
  /// `path` is read as an archive if it is a regular file.
  explicit FileTree(Path path);

  [[nodiscard]] const Path& get_path() const { return path_; }
  [[nodiscard]] bool is_archive() const { return archive_.has_value(); }
  /// Returns the directories that may be the root of a dataset: the directory itself, or those of an archive in order
  /// of depth.
  [[nodiscard]] std::vector<Path> list_root_candidates() const;
  /// Returns whether `path` is a file or a directory.
  [[nodiscard]] bool contains(const Path& path) const;
  /// Returns the files in `directory` that are not hidden, sorted by name, or none if it does not exist.
  [[nodiscard]] std::vector<Path> list_files(const Path& directory) const;

  [[nodiscard]] std::string read_bytes(const Path& path) const;
  [[nodiscard]] ExtractedFile extract_file(const Path& path) const;

 private:
  [[nodiscard]] std::string get_entry_name(const Path& path) const;

  Path path_;
  std::optional<ZipArchive> archive_;
};

}  // namespace rayknit::io
