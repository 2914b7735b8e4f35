#pragma once

#include <memory>
#include <span>

#include "rayknit/io/dataset/file_tree.h"
#include "rayknit/io/recording.h"

namespace rayknit::io {

class VideoFrameCache;

/// What the frames of a phone's recording have in common.
struct PhoneCapture {
  std::shared_ptr<const FileTree> files;
  /// The median of the frames' cameras, at the size that the metadata states for the color images.
  Pinhole camera = {};
  /// The size of Record3D's maps, which have no header. Zero: they have the aspect ratio of `camera`.
  Vec2<int> raw_map_size{0, 0};
  /// The video that has the color images. Its path is empty if they are files.
  ExtractedFile video = {};
  /// See Recording::has_only_keyframes.
  bool has_only_keyframes = false;
};

/// Decodes the frames of a phone's recording, and resamples them from their own intrinsics to those of the sensor. All
/// methods are thread-safe, and throw InputError with the path and the cause.
class PhoneFrameReader {
 public:
  /// Color images are reduced by `color_reduction`, a power of two. Of a video, only `video_frame_indices` can be read,
  /// which must be ascending, or all frames if that is empty.
  explicit PhoneFrameReader(PhoneCapture capture, int color_reduction = 1,
                            std::vector<std::size_t> video_frame_indices = {});

  [[nodiscard]] const PhoneCapture& get_capture() const { return capture_; }
  [[nodiscard]] int get_color_reduction() const { return color_reduction_; }
  /// Returns the size at which the frame's color image is stored.
  [[nodiscard]] Vec2<int> read_color_size(const RecordedFrame& frame) const;

  /// Depths with ARKit's lowest confidence are zero. A `camera` of size zero returns the image without resampling.
  [[nodiscard]] SensorDepth read_depth(const RecordedFrame& frame, const Pinhole& camera) const;
  [[nodiscard]] Photo read_color(const RecordedFrame& frame, const Pinhole& camera) const;

 private:
  PhoneCapture capture_;
  int color_reduction_;
  std::shared_ptr<VideoFrameCache> video_frames_;
};

/// Removes the frames of `recording` that have no depth, and sets its cameras and its frame reader. `calibration_file`
/// may be empty; otherwise its depth camera replaces the intrinsics of all frames.
void open_phone_frames(const Threads& threads, PhoneCapture capture, const Path& calibration_file,
                       Recording& recording);

/// Gives `sensor` a color camera of this size with the depth camera's field of view.
void set_registered_color_size(int width, int height, RgbdSensor& sensor);

/// Throws InputError unless an image of `path` has the size of `camera`. A camera of size zero accepts any image.
void require_sensor_size(const Path& path, int width, int height, const Pinhole& camera);

}  // namespace rayknit::io
