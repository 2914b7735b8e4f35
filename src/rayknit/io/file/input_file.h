#pragma once

#include <memory>
#include <span>

#include "rayknit/io/file.h"

namespace rayknit::io {

// Everything in this header throws InputError with the path and the cause.

std::size_t get_file_size(const Path& path);

/// Fills `bytes` from the file, starting at byte `offset`.
void read_file_range(const Path& path, std::size_t offset, std::span<char> bytes);

/// A regular file that is open for random access. Its methods are thread-safe.
class InputFile {
 public:
  explicit InputFile(Path path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  [[nodiscard]] const Path& get_path() const { return path_; }
  [[nodiscard]] std::size_t size() const { return size_; }
  void read_at(std::size_t offset, std::span<std::byte> bytes) const;
  /// Maps the file into memory, so that only the accessed pages are read. Returns null for an empty file.
  [[nodiscard]] std::shared_ptr<const char> map_contents() const;

 private:
  Path path_;
  std::size_t size_ = 0;
  int descriptor_;
};

}  // namespace rayknit::io
