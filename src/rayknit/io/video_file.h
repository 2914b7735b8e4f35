#pragma once

#include <sys/types.h>

#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "rayknit/io/file.h"
#include "rayknit/scene/video.h"

namespace rayknit {

/// Decodes a video with an `ffmpeg` process. Frames are oriented as in a video player, and scaled to the size of
/// the first. None is dropped or repeated. Requires FFmpeg 5.1 or later.
class VideoFile {
 public:
  /// The selection is an argument of FFmpeg, whose length the system limits to 128 KiB.
  static constexpr std::size_t max_selected_frame_count = 4000;

  struct Options {
    bool with_colour = false;
    /// Resamples frames with non-square pixels to square ones.
    bool squares_pixels = false;
    /// The index among the file's video streams, not counting attached pictures.
    int stream_index = 0;
    /// For an MP4 file: ignores its edit list, which can hide frames, and its rotation.
    bool reads_stored_frames = false;
    /// Divides the width and the height of the frames.
    int reduction = 1;
    /// If not empty, only these frames are returned. They must be ascending, and at most max_selected_frame_count.
    std::vector<std::size_t> frame_indices = {};
  };

  /// Throws InputError if `ffmpeg` cannot be started.
  VideoFile(Path path, const Options& options);
  VideoFile(const VideoFile&) = delete;
  VideoFile& operator=(const VideoFile&) = delete;
  ~VideoFile();

  /// Advances to the next frame, and returns false at the end. Throws InputError if FFmpeg fails or finds no frame.
  bool next();
  /// Returns the current frame's time in seconds from the start of the file.
  [[nodiscard]] double time() const { return time_; }
  /// Moves the current frame out. Requires `with_colour` to be false.
  GreyImage take_grey() { return std::move(frame_); }
  /// Returns the current frame. Requires `with_colour` to be true.
  [[nodiscard]] Photo photo() const;

  /// Returns the duration in seconds, or 0 if the file does not state it. Valid after the first call of next().
  [[nodiscard]] double duration() const;
  /// Returns the first error that FFmpeg has logged, such as one about corrupt data, or an empty string.
  [[nodiscard]] std::string complaint() const;

 private:
  using Stream = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

  [[nodiscard]] std::string read_log() const;
  /// Throws InputError if FFmpeg failed or decoded no frame.
  void wait_for_process();

  Path path_;
  Stream frame_pipe_{nullptr, std::fclose}, time_pipe_{nullptr, std::fclose}, log_file_{nullptr, std::fclose};
  pid_t process_id_ = 0;
  std::size_t frame_count_ = 0;
  double time_ = 0;
  GreyImage frame_;
};

}  // namespace rayknit
