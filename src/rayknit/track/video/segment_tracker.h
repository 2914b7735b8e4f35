#pragma once

#include <deque>
#include <list>
#include <optional>
#include <vector>

#include "rayknit/track/video/loop_closer.h"
#include "rayknit/track/video_tracker.h"

namespace rayknit::video {

struct InputFrame {
  std::size_t input_index;
  double time;
  Pyramid pyramid;
  /// Empty unless the camera is a stereo pair.
  Pyramid second_pyramid;
  /// Extracted on demand.
  std::optional<ImageFeatures> features = {};
};

/// Splits the input frames into segments, and schedules the work on each segment's graph.
class SegmentTracker {
 public:
  SegmentTracker(const Context& context, const VideoCamera& camera, const VideoTrackerOptions& options);
  std::optional<Pose> add_frame(const VideoFrame& frame);
  void finalize_segments();
  [[nodiscard]] std::size_t get_discarded_solution_count() const;
  [[nodiscard]] std::size_t get_input_count() const { return input_count_; }
  [[nodiscard]] const Context& get_context() const { return builder_.get_context(); }
  [[nodiscard]] const Camera& get_input_camera() const { return camera_.camera; }
  [[nodiscard]] const PyramidBuilder& get_builder() const { return builder_; }
  /// Returns the graphs that are long enough for a segment, in the order of their first frames.
  [[nodiscard]] std::vector<const KeyframeGraph*> list_graphs() const;

 private:
  void process_frame(InputFrame frame);
  /// Does nothing if `frame` has too few corners.
  void begin_segment(InputFrame& frame);
  const ImageFeatures& get_features(InputFrame& frame);
  [[nodiscard]] TargetFrame make_target(const InputFrame& frame) const;
  /// Tracks `frame` from the last frame of the current graph.
  PoseEstimate track_from_last_frame(const TargetFrame& target, std::size_t input_index);
  /// Returns false if tracking fails for `frame`.
  bool extend_segment(InputFrame& frame);
  /// Returns whether the current graph has got its depth from `frame`. May replace `estimate` in either case.
  bool initialize_depth(InputFrame& frame, const TargetFrame& target, PoseEstimate& estimate);
  /// Appends `frame` to the graph in which it is recognized, if that gives a clearly better pose than `tracked`.
  bool relocalize(InputFrame& frame, const PoseEstimate& tracked);
  /// Returns whether `frame` has become a keyframe.
  bool append_frame(InputFrame& frame, Vec3f angular_velocity, PoseEstimate estimate, bool needs_keyframe);
  /// Tracks the lost frames in reverse order, from the frame at which tracking has resumed. The others stay lost.
  void track_lost_frames_backwards();
  /// Removes the current graph if it is too short.
  void close_current_graph();
  /// Closes the current segment, and processes the lost frames again as the start of the next.
  void end_segment();
  /// Runs the global steps that are due after a new keyframe.
  void process_keyframe();

  VideoCamera camera_;
  VideoTrackerOptions options_;
  PyramidBuilder builder_;
  std::size_t input_count_ = 0;
  std::size_t total_keyframe_count_ = 0;
  /// One for each segment. The current one is the last.
  std::list<KeyframeGraph> graphs_;
  LoopCloser loop_closer_{builder_, graphs_};
  /// Whether frames can still be added to the last graph.
  bool is_segment_open_ = false;
  /// The frames since the last tracked one.
  std::deque<InputFrame> lost_frames_;
  /// The buffers of the last tracked frame, unless a keyframe owns them. The next frame reuses them.
  Pyramid recycled_pyramid_, recycled_second_pyramid_;
  float previous_inlier_fraction_ = 0;
  /// The sum of KeyframeGraph::discarded_solution_count over the graphs that were too short to keep.
  std::size_t removed_graph_discard_count_ = 0;
};

}  // namespace rayknit::video
