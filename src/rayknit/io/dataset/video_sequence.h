#pragma once

// A video, stored as a file or as a directory of frames.

#include <functional>
#include <span>

#include "rayknit/io/recording.h"
#include "rayknit/scene/video.h"

namespace rayknit::io {

struct VideoSequenceFrame {
  double time = 0;
  Path image;
  /// The image of the second camera of a stereo pair, or an empty path.
  Path second_image = {};
};

struct VideoSequence {
  Path path;
  /// "video", image_directory_layout, or the name of a dataset.
  std::string layout;
  VideoCamera camera;
  /// Sorted by time. Empty for a video file.
  std::vector<VideoSequenceFrame> frames = {};
  /// If set, replaces the timestamps of a video file.
  std::optional<double> fps = {};
  /// Whether a video file with non-square pixels is resampled to square ones.
  bool squares_pixels = false;
  /// Assumptions and omitted frames to report to the user.
  std::vector<std::string> warnings = {};
  /// The frame lists, timestamps, calibration files and masks that a run reads.
  std::vector<Path> metadata_files = {};
  /// The video stream of a video file; see VideoFile::Options.
  int stream_index = 0;
  /// The mask of each frame, or an empty path for a frame without one. If there is none at all, the vector is empty.
  /// A single element applies to all frames.
  std::vector<Path> mask_paths = {};

  [[nodiscard]] Path get_mask_path(std::size_t frame_index) const {
    if (mask_paths.size() == 1) return mask_paths.front();
    return frame_index < mask_paths.size() ? mask_paths[frame_index] : Path();
  }
};

/// VideoSequence::layout of a directory of numbered images.
inline constexpr std::string_view image_directory_layout = "image directory";

/// Appended to errors that unordered photos are likely to cause.
inline constexpr std::string_view unposed_images_hint =
    "photos that are not the frames of a video get their poses by structure from motion, with rayknit sfm or "
    "reconstruct";

/// Opens a video file, or a directory that detect_video_layout() recognises. Decodes the first frame to validate the
/// calibration.
VideoSequence open_video_sequence(const Threads& threads, const Path& path, const RecordingOptions& options = {});

/// Calls on_frame(frame, fraction of the sequence read) for each frame, while other threads decode ahead. Returns a
/// warning about a non-fatal decoder error, or an empty string. Throws InputError at a frame that cannot be read.
/// VideoFrame::mask combines the frame's mask file and its transparency.
std::string read_video_frames(const Threads& threads, const VideoSequence& sequence,
                              const std::function<void(const VideoFrame&, double)>& on_frame);

/// Calls on_frame(i, photo) on several threads, where `photo` is frame frame_indices[i] in colour, with its mask
/// applied. `frame_indices` must be ascending.
void read_color_frames(const Threads& threads, const VideoSequence& sequence,
                       std::span<const std::size_t> frame_indices,
                       const std::function<void(std::size_t, const Photo&)>& on_frame);

}  // namespace rayknit::io
