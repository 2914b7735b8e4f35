#pragma once

// The file locations of RGB-D datasets.

#include "rayknit/io/calibration.h"
#include "rayknit/io/dataset/dataset_directory.h"
#include "rayknit/io/dataset/frame_pairing.h"
#include "rayknit/io/dataset/phone_frames.h"

namespace rayknit::io {

struct RgbdListing {
  std::string layout;
  double units_per_metre = 1000;
  /// The poses are as stored in the files: they are not yet mirrored for a negative fy.
  std::vector<RecordedFrame> frames = {};
  /// Either path may be empty.
  Path calibration_file = {}, color_calibration_file = {};
  /// The dataset's depth camera, used for images of its size if there is no calibration file.
  std::optional<Calibration> published_calibration = {};
  /// The dataset's unregistered colour camera, used if the depth camera is the published one.
  std::optional<Calibration> published_color_calibration = {};
  std::vector<std::string> warnings = {};
  /// The frame lists and pose files that were read.
  std::vector<Path> metadata_files = {};
  /// Set instead of `calibration_file` if several files are equally likely to be the depth camera's calibration.
  std::vector<Path> ambiguous_calibration_files = {};
  /// Set instead of the calibrations for a phone's recording, some of whose frames may have no depth.
  std::optional<PhoneCapture> phone_capture = {};
};

using RgbdLayoutReader = RgbdListing (*)(const Threads&, const DatasetDirectory&);

/// Returns the reader for the layout of `directory`, or nullptr if it is not an RGB-D layout.
RgbdLayoutReader detect_rgbd_layout(const DatasetDirectory& directory);

/// Returns the first subdirectory or .r3d file for which is_recording() is true, or an empty path.
Path find_nested_recording(const DatasetDirectory& directory);

}  // namespace rayknit::io
