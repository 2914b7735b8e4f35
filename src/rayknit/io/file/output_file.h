#pragma once

#include <cstddef>
#include <deque>
#include <span>
#include <vector>

#include "rayknit/io/file.h"

namespace rayknit::io {

/// A file that is written under a temporary name and renamed to `path` by commit(). Without a commit, `path` is
/// unchanged. Missing parent directories are created.
///
/// The constructor and commit() throw InputError if `path` is a FIFO, a device node or a socket, or a symbolic link to
/// one, since the rename would destroy it. Failed writes throw Error.
class OutputFile {
 public:
  explicit OutputFile(Path path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  [[nodiscard]] const Path& get_path() const { return path_; }
  /// This method is thread-safe.
  void write_at(std::size_t offset, std::span<const std::byte> bytes) const;
  void commit();

 private:
  friend class OutputFileGroup;

  /// Network file systems report write errors only here.
  void close_descriptor();

  Path path_;
  Path partial_path_;
  int descriptor_ = -1;
};

/// Files that are only valid together. commit() applies every write and removal, or throws and applies none.
///
/// All previous files are renamed to `NAME.PID.previous` before the first new file appears. A process that is killed
/// during commit() therefore leaves an incomplete set, never a mix of two versions, and loses no data.
class OutputFileGroup {
 public:
  /// The returned file lives as long as the group.
  const OutputFile& add_file(Path path) { return files_.emplace_back(std::move(path)); }
  /// Makes commit() remove `path` if it exists.
  void add_removal(Path path) { removed_paths_.push_back(std::move(path)); }
  void commit();

 private:
  std::deque<OutputFile> files_;
  std::vector<Path> removed_paths_;
};

/// Returns whether `path` has the form of an OutputFile's temporary name, `NAME.PID.partial`.
bool is_partial_file(const Path& path);

}  // namespace rayknit::io
