#pragma once

#include <mutex>
#include <optional>
#include <vector>

#include "rayknit/io/file/temporary_file.h"
#include "rayknit/io/video_file.h"

namespace rayknit::io {

/// Random access to the color frames of a video. The video is decoded once, only as far as frames are requested, and
/// the frames are kept as JPEG images in a temporary file.
class VideoFrameCache {
 public:
  /// Only the frames in `options.frame_indices` can be read, or all if that is empty.
  VideoFrameCache(Path path, VideoFile::Options options) : path_(std::move(path)), options_(std::move(options)) {}

  /// Thread-safe. Throws InputError with the cause if the video cannot be decoded up to that frame.
  Photo read_frame(std::size_t frame_index);

 private:
  void store_next_frame(std::size_t requested_index);

  Path path_;
  VideoFile::Options options_;
  std::mutex mutex_;
  std::optional<VideoFile> decoder_;
  std::optional<TemporaryFile> storage_;
  /// The offset of each stored image, and the end of the last.
  std::vector<std::size_t> offsets_ = {0};
};

}  // namespace rayknit::io
