#pragma once

// RGB-D sequences stored as directories of images, or as the exports of phone applications.

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "rayknit/core/threads.h"
#include "rayknit/io/file.h"
#include "rayknit/scene/rgbd.h"

namespace rayknit {

namespace io {
class PhoneFrameReader;
}

struct RecordingOptions {
  /// The calibration file of the depth camera or of a video: `fx fy cx cy [distortion]`, a 3x3 or 4x4 matrix, or
  /// Open3D's JSON, with pixel centres at integers. Empty: the directory's file, or the dataset's published values.
  Path calibration = {};
  /// The scale of the depth values. Unset: the scale of the calibration file or of the layout.
  std::optional<double> units_per_metre = {};
  /// Reads the colour images of an RGB-D recording as a video.
  bool no_depth = false;
  /// Ignores the second camera of a stereo video.
  bool monocular = false;
  /// Sets the time of a video frame to its index divided by `fps`. Unset: the input's timestamps, or 30 frames per
  /// second if it has none.
  std::optional<double> fps = {};
};

struct RecordedFrame {
  /// The timestamp of the depth image, or the frame number in its name divided by 30 if there is none.
  double time = 0;
  Path depth;
  /// Empty if the frame has no colour image.
  Path colour = {};
  std::optional<Pose> world_from_camera = {};
  /// Only a phone's recording has the following: the confidence map, or an empty path; the frame's own color camera;
  /// and the frame's index, if `colour` is a video. The paths of an archive's entries start with the archive's.
  Path confidence = {};
  std::optional<Pinhole> camera = {};
  std::size_t video_frame_index = 0;
};

struct Recording {
  /// The name of the dataset whose layout the directory has, such as "7-Scenes".
  std::string layout;
  RgbdSensor sensor;
  /// At least one frame, sorted by time.
  std::vector<RecordedFrame> frames;
  /// The median depth and the fraction of pixels without depth, over a few evenly spaced frames.
  double median_depth_m = 0;
  double missing_share = 0;
  /// Warnings about assumptions and missing data, for the user.
  std::vector<std::string> notes;
  /// The directory or the archive that was opened.
  Path directory = {};
  /// The frame lists, calibration files and pose files that were read.
  std::vector<Path> metadata_files = {};
  /// Whether the frames are an application's keyframes, which have final poses and are too far apart for tracking.
  bool has_only_keyframes = false;
  /// Whether the world's +y axis is known to point up, as in ARKit's poses.
  bool is_y_up = false;
  /// Set for a phone's recording.
  std::shared_ptr<const io::PhoneFrameReader> frame_reader = {};
};

/// Returns whether `directory` has an RGB-D layout, judging by file names only. False for a COLMAP project or
/// workspace, and for other posed photos.
bool is_recording(const Path& directory);

/// Lists a directory in the layout of TUM RGB-D, ICL-NUIM, 7-Scenes, Redwood or Open3D, ScanNet or Replica, or a
/// directory or an archive from Stray Scanner, Record3D or Polycam. Decodes a few frames to validate the calibration
/// and the depth unit.
Recording open_recording(const Threads& threads, const Path& directory, const RecordingOptions& options = {});

/// Throws InputError if an image is corrupt or does not have the sensor's size. Thread-safe. A phone's frames are
/// resampled to the sensor's cameras, and their color is reduced to about twice the size of their depth.
RgbdFrame read_frame(const Recording& recording, std::size_t frame_index);

/// Returns a copy of `recording` whose color camera has the stored size of the images. read_frame() accepts it for
/// `frame_indices`, which must be ascending.
Recording select_full_size_color(const Recording& recording, std::span<const std::size_t> frame_indices);

}  // namespace rayknit
