#pragma once

#include "rayknit/core/threads.h"
#include "rayknit/io/file/hashed_file.h"
#include "rayknit/scene/image.h"

namespace rayknit::io {

/// Like read_colmap_map(), on `threads` if that is set.
Image<float> read_map_file(const Path& path, int channel_count, const Threads* threads);

/// Writes the format of colmap_map.h a few rows at a time.
class ColmapMapFile {
 public:
  ColmapMapFile(const Path& path, int width, int height, int channel_count);

  /// `values` has the same number of rows of each channel, one channel after another.
  void write_rows(int first_row, std::span<const float> values);
  /// Every row must have been written once. Returns the file's hash.
  std::uint64_t commit() { return file_.commit(); }

 private:
  HashedFile file_;
  std::size_t row_bytes_, header_bytes_ = 0;
  int height_, channel_count_;
};

}  // namespace rayknit::io
