#pragma once

// The state that the parts of RGB-D tracking share.

#include <optional>
#include <vector>

#include "rayknit/track/loop_closure/tracking_quality.h"
#include "rayknit/track/rgbd/coarse_view.h"

namespace rayknit::rgbd {

/// A link is a loop if the indices of its keyframes differ by at least this. The camera has then moved by more than its
/// field of view, and returned.
inline constexpr int min_loop_keyframe_count = 10;

struct Keyframe {
  std::size_t frame_index = 0;
  /// Keyframes with the same value share a coordinate frame.
  int segment = 0;
  Pose world_from_camera = {};
  /// Whether its pose is given, or defines the coordinate frame of its segment.
  bool is_fixed = false;
  /// Whether an earlier keyframe has nearly the same view. Such a keyframe is not a candidate for new links.
  bool is_redundant = false;
  /// The optical axis in the world.
  Vec3d axis{0, 0, 1};
  double median_depth_m = 0;
  /// Its pose in the previous keyframe's frame, if it was tracked from that one.
  std::optional<Pose> previous_from_camera = {};
  /// It is empty once it has been released to stay within the memory budget.
  CoarseView view = {};

  /// Sets the pose and the axis. It normalizes the quaternion, whose rounding errors repeated products would amplify.
  void move_to(const Pose& pose);
};

/// Returns how much the views of two keyframes of one segment differ, on the scale of compute_motion_angle(): a
/// weighted mean of the distance between the points that they look at and the angle between their axes.
double compute_view_distance(const Keyframe& a, const Keyframe& b);

/// A verified overlap of two keyframes' views.
struct Link {
  int source = 0;
  int target = 0;
  PairLinearization linearization;
};

/// An edge of the pose graph, which is much sparser than the links. Its measurement is the current relative pose.
/// The edges that are not loops span each segment.
struct PoseEdge {
  int first = 0;
  int second = 0;
  bool is_loop = false;
  /// Whether some direction of motion was unconstrained, so that its drift is large.
  bool is_weak = false;
};

struct FrameRecord {
  double time = 0;
  /// Negative if the frame has no pose in any segment.
  int keyframe = -1;
  Pose keyframe_from_camera = {};
  float confidence = 0;
  /// Whether its pose is given.
  bool is_fixed = false;
  /// Whether frames were dropped before it.
  bool is_after_gap = false;
};

struct KeyframeGraph {
  std::vector<FrameRecord> frames;
  std::vector<Keyframe> keyframes;
  std::vector<Link> links;
  std::vector<PoseEdge> edges;
  std::vector<Loop> loops;
  SensorCorrection sensor_correction;
  /// The segment whose coordinate frame is the world's. Frames of other segments are reported as lost.
  int world_segment = 0;
  /// Counts the operations that have moved existing keyframes.
  int correction_count = 0;

  /// Returns the pose of the keyframe `source` in the frame of the keyframe `target`.
  [[nodiscard]] Pose compute_relative_pose(int target, int source) const {
    return keyframes[target].world_from_camera.inverse() * keyframes[source].world_from_camera;
  }
  /// Returns the pose of a frame that has a keyframe, in the coordinate frame of its segment.
  [[nodiscard]] Pose compute_frame_pose(std::size_t frame_index) const;
  [[nodiscard]] bool is_in_world(std::size_t frame_index) const {
    return frames[frame_index].keyframe >= 0 && keyframes[frames[frame_index].keyframe].segment == world_segment;
  }

  /// Returns the velocity of a frame that has a keyframe, from the adjacent frames.
  [[nodiscard]] CameraVelocity compute_velocity(std::size_t frame_index) const;
  [[nodiscard]] FrameCorrection compute_correction(std::size_t frame_index) const {
    return {sensor_correction, compute_velocity(frame_index)};
  }
  /// Returns the pose of each frame of the world segment.
  [[nodiscard]] std::vector<std::optional<Pose>> compute_world_poses() const;
  [[nodiscard]] TrackingQuality compute_quality() const;

  /// Adds `link`, and merges the segments of its keyframes. The world segment, or else the older one, keeps its
  /// coordinate frame.
  void join_segments(const Link& link);
  /// Adds a link that the poses agree with to the pose graph, and records it.
  void close_loop(const Link& link);
  void record_loop(const Link& link, LoopKind kind);
  /// Makes the segment with the most frames the world segment.
  void select_largest_segment();
};

}  // namespace rayknit::rgbd
