#pragma once

#include <string>
#include <string_view>

#include "rayknit/io/file.h"

namespace rayknit::io {

/// A file without a name in $TMPDIR, or else in /var/tmp, since /tmp is often in memory. The system removes it when it
/// is closed, even after a crash.
class TemporaryFile {
 public:
  /// Throws Error if the file cannot be created.
  TemporaryFile();
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;
  ~TemporaryFile();

  /// Returns a path by which this process and its children can open the file.
  [[nodiscard]] Path get_path() const;
  [[nodiscard]] std::size_t size() const { return size_; }
  /// Throws Error if the write fails.
  void append(std::string_view bytes);
  /// May run concurrently with append().
  [[nodiscard]] std::string read_range(std::size_t offset, std::size_t byte_count) const;

 private:
  Path directory_;
  int descriptor_ = -1;
  std::size_t size_ = 0;
};

}  // namespace rayknit::io
