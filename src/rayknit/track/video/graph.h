#pragma once

// The state of a video tracker: keyframes with patches, and the observations of those patches in other frames.
// All of it is in host memory, except for the pyramids.

#include <deque>
#include <functional>
#include <optional>
#include <vector>

#include "rayknit/track/loop_closure/pose_graph.h"
#include "rayknit/track/loop_closure/tracking_quality.h"
#include "rayknit/track/video/overlay_map.h"
#include "rayknit/track/video/patch.h"
#include "rayknit/track/video/pyramid.h"

namespace rayknit::video {

/// The Edge::target of a frame that is not a keyframe.
inline constexpr int no_keyframe = -1;
/// The Keyframe::place_index of a keyframe that is not in the PlaceIndex.
inline constexpr int no_place = -1;

/// The observations of a host keyframe's patches in a target, sorted by patch index. `host` and `target` are keyframe
/// indices. If they are equal, the target is the keyframe's second camera.
struct Edge {
  int host;
  int target;
  std::vector<PatchObservation> observations = {};
  /// A loop edge joins a keyframe to one that the camera has revisited. Drift may make its errors large.
  bool is_loop = false;
};

struct Keyframe {
  /// An index into KeyframeGraph::frames.
  std::size_t frame_index = 0;
  Pose camera_from_world = {};
  /// `corner_count` corners, followed for the dense method by the grid in row-major order.
  std::vector<Patch> patches = {};
  int corner_count = 0;
  float sharpness = 0;
  /// The median disparity of the corners.
  float median_disparity = 1;
  /// The edges between this keyframe and previous ones, in both directions.
  std::vector<Edge> edges = {};
  /// Empty if prune_pyramids() has freed it.
  Pyramid pyramid = {};
  /// prune_observations() has removed the observations of the patches at this index and above.
  int active_patch_count = static_cast<int>(patches.size());
  /// The keyframe from which this one was tracked. It is the previous one, except after a relocalization, among frames
  /// that were tracked backwards, and at the start of a segment.
  int parent_index = no_keyframe;
  int place_index = no_place;
  /// The number of later keyframes that have a loop to this one.
  int loop_count = 0;
};

struct TrackedFrame {
  /// The index among all frames that the tracker received.
  std::size_t input_index = 0;
  double time = 0;
  /// The frame's own keyframe, or else the one from which it was tracked. The frame's pose is relative to it.
  int keyframe_index = 0;
  /// The value with which the frame's positions were undistorted; see RollingShutter.
  Vec3f angular_velocity{0, 0, 0};
  Pose camera_from_keyframe = {};
  /// Empty for a keyframe. Each `target` is `no_keyframe`.
  std::vector<Edge> edges = {};
  /// The frame's focal length over that of KeyframeGraph::camera.
  float zoom = 1;
  /// Whether `zoom` is an unknown of this frame. Otherwise it is that of the previous frame.
  bool is_zooming = false;
  /// See TrackingQuality::confidences.
  float confidence = 1;
};

/// Returns the signed time from one input index to another, in frame intervals.
inline double count_intervals(std::size_t from, std::size_t to) {
  return static_cast<double>(to) - static_cast<double>(from);
}

enum class FocalLengthMode {
  fixed,
  /// The intrinsics are from a calibration, which is a strong prior.
  calibrated,
  estimated
};

/// A connected set of frames with one coordinate frame and one scale.
struct KeyframeGraph {
  /// The camera of pyramid level 0.
  Pinhole camera;
  std::optional<Pose> second_from_first = {};
  FocalLengthMode focal_length_mode = FocalLengthMode::fixed;
  /// Whether keyframes also have a grid of patches.
  bool is_dense = false;
  /// False until there is parallax. Until then all poses are rotations, and the disparities are undefined.
  bool has_depth = false;
  /// See RollingShutter::readout.
  Vec2f readout{0, 0};
  std::deque<Keyframe> keyframes = {};
  std::vector<TrackedFrame> frames = {};
  std::vector<Loop> loops = {};
  /// The loops that have edges, but whose drift the poses still contain, in the order of their later keyframes.
  std::vector<loop_closure::PoseConstraint> open_loops = {};
  /// Whether the graph is unchanged since its final adjustment.
  bool is_adjusted = true;
  /// The number of invalid solutions that GraphAdjustment::solve() has discarded.
  std::size_t discarded_solution_count = 0;
  /// The distortion of the pyramids that remains relative to `camera`. Stored positions are free of it.
  RadialDistortion distortion = {};
  /// The camera with which the pyramids are built.
  Pinhole initial_camera = camera;
  // The keyframe counts at the latest refinement of the intrinsics and of the readout.
  int keyframe_count_at_intrinsics = 0;
  int keyframe_count_at_readout = 0;
  /// Whether frames may have different focal lengths.
  bool can_zoom = false;
  OverlayMap overlay = {};

  [[nodiscard]] int get_last_keyframe_index() const { return static_cast<int>(keyframes.size()) - 1; }
  /// Returns the keyframe from which the next frame is tracked.
  [[nodiscard]] int get_active_keyframe_index() const { return frames.back().keyframe_index; }
  [[nodiscard]] std::size_t get_input_index(int keyframe_index) const {
    return frames[keyframes[keyframe_index].frame_index].input_index;
  }
  /// Returns the index of the keyframe with `input_index`, or `no_keyframe`.
  [[nodiscard]] int find_keyframe(std::size_t input_index) const;
  /// Returns those that have a pyramid among the keyframe's parent, its parent, and so on up to `max_depth` steps.
  [[nodiscard]] std::vector<int> list_ancestors(int keyframe_index, int max_depth) const;
  /// Returns whether the camera moved continuously between two frames, judging by their keyframes.
  [[nodiscard]] bool is_continuous(const TrackedFrame& first, const TrackedFrame& second) const;
  /// Returns the geometric mean of the image's width and height.
  [[nodiscard]] float get_image_size_px() const { return sqrt(static_cast<float>(camera.pixels())); }
  [[nodiscard]] Pose get_camera_from_world(const TrackedFrame& frame) const {
    return frame.camera_from_keyframe * keyframes[frame.keyframe_index].camera_from_world;
  }
  /// `edge` must join two keyframes.
  [[nodiscard]] Pose get_target_from_host(const Edge& edge) const;
  /// Returns the readout time of a whole image, as a signed fraction of the frame interval.
  [[nodiscard]] double get_readout_fraction() const {
    return 1. * readout.x * camera.width + 1. * readout.y * camera.height;
  }
  [[nodiscard]] FrameIntrinsics make_intrinsics(float zoom) const {
    return FrameIntrinsics::make(to_intrinsics(camera), distortion, zoom);
  }
  /// `zoom` defaults to that of the last frame.
  [[nodiscard]] RollingShutter make_shutter(Vec3f angular_velocity, std::optional<float> zoom = {}) const {
    return {make_intrinsics(zoom.value_or(frames.empty() ? 1 : frames.back().zoom)), readout, angular_velocity};
  }
  [[nodiscard]] RollingShutter get_keyframe_shutter(int keyframe_index) const {
    const TrackedFrame& frame = frames[keyframes[keyframe_index].frame_index];
    return make_shutter(frame.angular_velocity, frame.zoom);
  }
  /// Returns the point at depth 1 that projects to `position`.
  [[nodiscard]] Vec3d unproject(Vec2f position) const { return camera.ray({position.x + 0.5, position.y + 0.5}); }
};

/// The frame distance of DROID-SLAM (Teed and Deng, 2021), over a sample of a keyframe's patches.
struct Flow {
  /// The fraction of the patches that stay in view. The other members are means over those patches.
  float overlap = 0;
  float total_px = 0;
  /// The flow that the translation alone causes.
  float translation_px = 0;
};

Flow compute_flow(const KeyframeGraph& graph, const Keyframe& host, const Pose& target_from_world);

/// Calls `correct_keyframes`, which changes the keyframes' poses and disparities, and propagates the result to the
/// other frames: each keeps its pose relative to its keyframe, scaled like that keyframe's median depth.
void apply_pose_corrections(KeyframeGraph& graph, const std::function<void()>& correct_keyframes);

}  // namespace rayknit::video
