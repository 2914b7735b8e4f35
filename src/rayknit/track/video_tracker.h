#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "rayknit/compute/context.h"
#include "rayknit/core/error.h"
#include "rayknit/scene/rgbd.h"
#include "rayknit/scene/video.h"
#include "rayknit/track/loop_closure/tracking_quality.h"

namespace rayknit {

namespace video {
struct KeyframeGraph;
class SegmentTracker;
}  // namespace video

enum class TrackMethod { patch, dense };
inline constexpr std::array<std::string_view, 2> track_method_names = {"patch", "dense"};

struct VideoTrackerOptions {
  /// `dense` adds a patch for each 8 x 8 pixels of a keyframe, which gives the keyframe a depth map.
  TrackMethod method = TrackMethod::patch;
  /// If false, the focal length and the radial distortion of a single camera are estimated, with a calibration as a
  /// strong prior, and a zoom is followed.
  bool fixed_focal_length = false;

  bool operator==(const VideoTrackerOptions&) const = default;
};

/// A sequence of frames that were tracked continuously. Each segment has its own coordinate frame and scale.
struct Segment {
  /// The input indices of the frames, counted from 0.
  std::vector<std::size_t> frames;
  /// One for each of `frames`. The first is the identity.
  std::vector<TimedPose> poses;
  /// Indices into `frames` and `poses`.
  std::vector<std::size_t> keyframes;
  /// The input camera with the refined focal length and distortion, at the first frame.
  Camera camera;
  /// If false, the camera did not translate, and the poses are pure rotations.
  bool has_parallax = false;
  /// True for a stereo pair, whose unit is the metre. Otherwise the unit is about the median depth at initialization.
  bool is_metric = false;
  /// The estimated readout time of a rolling shutter, as a fraction of the frame interval, or zero.
  double readout = 0;
  /// Empty unless the video zooms. Then one for each of `frames`: its focal length over that of `camera`.
  std::vector<double> zooms = {};
};

/// Incremental visual odometry with loop edges. It aligns patches photometrically, and refines their disparities and
/// the poses by bundle adjustment.
class VideoTracker {
 public:
  /// Throws InputError if the size, the parameters or the stereo baseline of `camera` are invalid.
  VideoTracker(const Context& context, const VideoCamera& camera, const VideoTrackerOptions& options = {});
  VideoTracker(VideoTracker&&) noexcept;
  VideoTracker& operator=(VideoTracker&&) noexcept;
  ~VideoTracker();

  /// Returns the current estimate of the frame's world_from_camera in the latest segment, or nothing if tracking fails.
  /// Such a frame may still become part of a new segment. Throws InputError if its size differs from the camera's.
  std::optional<Pose> track(const VideoFrame& frame);

  /// Runs the final bundle adjustment on all tracked frames. track() may be called again afterwards. Throws
  /// InputError if the estimated intrinsics of the longest segment are implausible; segments() remains valid.
  void finish();

  /// Returns the segments in chronological order. A frame that is in none of them is lost.
  [[nodiscard]] std::vector<Segment> segments() const;
  /// Returns the verified loops, and the confidence of each frame.
  [[nodiscard]] TrackingQuality get_quality() const;
  /// Returns the number of frames that track() has received.
  [[nodiscard]] std::size_t frames() const;
  /// Returns the number of bundle adjustment solutions that were discarded, because they were not finite or had a focal
  /// length of at most one pixel. The previous estimate was kept in each case.
  [[nodiscard]] std::size_t get_discarded_solution_count() const;

  [[nodiscard]] const Context& context() const;
  /// Returns the internal state of the segment at `segment_index` in segments().
  [[nodiscard]] const video::KeyframeGraph& graph(std::size_t segment_index) const;

 private:
  std::unique_ptr<video::SegmentTracker> tracker_;
};

}  // namespace rayknit
