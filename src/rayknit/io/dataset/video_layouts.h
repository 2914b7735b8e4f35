#pragma once

// The locations of frames and calibration in video datasets. No function here opens an image.

#include "rayknit/io/calibration.h"
#include "rayknit/io/dataset/dataset_directory.h"
#include "rayknit/io/dataset/video_sequence.h"

namespace rayknit::io {

struct VideoListing {
  std::string layout;
  std::vector<VideoSequenceFrame> frames = {};
  std::optional<Calibration> calibration = {};
  /// The file or directory that errors about `calibration` name.
  Path calibration_source = {};
  /// Set for a stereo pair.
  std::optional<Calibration> second_calibration = {};
  Pose second_from_first = {};
  std::vector<std::string> warnings = {};
  /// The frame lists, timestamps and calibration files that were read.
  std::vector<Path> metadata_files = {};
  /// If set, the frames are those of this file, and `frames` is ignored.
  Path video_file = {};
};

using VideoLayoutReader = VideoListing (*)(const Threads&, const DatasetDirectory&, const RecordingOptions&);

/// Returns the reader for a directory in the layout of EuRoC, KITTI odometry or TUM, or for the colour images of an
/// RGB-D recording. Returns nullptr for any other directory.
VideoLayoutReader detect_video_dataset(const DatasetDirectory& directory);

/// Returns the images of a directory of frames in their order, or none if their names do not define one.
std::vector<Path> list_ordered_frames(const DatasetDirectory& directory);

/// As detect_video_dataset(), but reads any other directory of images as numbered frames.
VideoLayoutReader detect_video_layout(const DatasetDirectory& directory);

}  // namespace rayknit::io
