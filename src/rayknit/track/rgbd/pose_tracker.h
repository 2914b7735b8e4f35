#pragma once

#include "rayknit/track/rgbd/icp_result.h"
#include "rayknit/track/rgbd/keyframe_linker.h"

namespace rayknit::rgbd {

/// Estimates the poses of RGB-D frames, without fusing them. Each frame is aligned to the latest keyframe and verified.
/// A frame that fails is searched for among all keyframes, and otherwise starts a new segment.
class PoseTracker {
 public:
  /// Throws InputError if `sensor` or `max_depth_m` is invalid.
  PoseTracker(const Context& context, const RgbdSensor& sensor, double max_depth_m);
  PoseTracker(const PoseTracker&) = delete;
  PoseTracker& operator=(const PoseTracker&) = delete;
  ~PoseTracker() = default;

  /// Returns the result of the frame's best alignment. The first frame with valid depth gets
  /// `initial_world_from_camera`.
  IcpResult track(const RgbdFrame& frame, const Pose& initial_world_from_camera = {});
  /// Adds a frame at a known pose, which is never adjusted. The next frame is tracked from it.
  void add_posed_frame(const RgbdFrame& frame, const Pose& world_from_camera);
  /// Completes the queued loops and adjusts all keyframes. If no pose was given and another segment has more frames
  /// than the world segment, it becomes the world segment.
  void finish();

  [[nodiscard]] const KeyframeGraph& get_graph() const { return graph_; }
  /// Returns the last frame in device memory.
  [[nodiscard]] const DepthFrame& get_frame() const { return frame_; }

 private:
  struct Alignment {
    IcpResult result;
    /// Set if the pose has been verified.
    std::optional<Agreement> agreement = {};
  };

  /// Uploads the frame and appends its record. Returns whether frames were dropped before it.
  bool begin_frame(const RgbdFrame& frame);
  /// Returns whether the frame has valid depths.
  bool sample_frame(const RgbdFrame& frame);
  void build_view();
  /// Returns the compute_motion_angle() from the last pose.
  [[nodiscard]] double compute_step(const Pose& keyframe_from_camera) const;
  [[nodiscard]] Alignment align_to_keyframe(bool is_after_gap) const;
  /// Gives the frame its verified pose, and makes it a keyframe if it is due.
  void accept_alignment(const RgbdFrame& frame, const Alignment& alignment, bool is_after_gap);
  /// Relocalizes a frame that has no verified alignment, or starts a segment with it.
  void recover_frame(const RgbdFrame& frame);
  void continue_segment(const IcpResult& alignment);
  [[nodiscard]] bool relocalize(const PlaceDescriptor& descriptor);
  void start_segment(const Pose& world_from_camera, PlaceDescriptor descriptor);

  /// Makes the current frame a keyframe, and the reference of the next frames.
  void add_keyframe(int segment, const Pose& world_from_camera);
  void add_posed_keyframe(const Pose& world_from_camera);
  /// Returns whether the last keyframe is far from each comparable keyframe that place search has indexed.
  [[nodiscard]] bool is_last_keyframe_novel(const std::function<bool(int keyframe)>& is_comparable) const;
  void search_for_loops(const std::vector<int>& linked_keyframes);
  [[nodiscard]] PlaceDescriptor describe_current_frame();
  void index_last_keyframe();

  const Context& context_;
  double units_per_metre_;
  double max_depth_m_;
  DepthFrame frame_;
  CoarseView view_;
  Thumbnail thumbnail_;
  double median_depth_m_ = 0;
  KeyframeGraph graph_;
  PairAligner aligner_;
  KeyframeLinker linker_;
  PlaceSearch search_;
  int segment_count_ = 0;
  std::optional<int> last_posed_keyframe_;

  /// The last keyframe at the base level: StoreView::geometry, and its colours if it has any.
  Buffer<Float4> model_;
  Buffer<Rgba> model_colours_;
  bool model_has_colour_ = false;
  Thumbnail model_thumbnail_;
  /// The pose of the last frame that has one, and the motion that led to it.
  Pose keyframe_from_last_;
  Pose velocity_;
  /// A decaying maximum of compute_step().
  double speed_ = 0;
  /// The running mean of the time between frames, or zero if it is unknown.
  double frame_interval_s_ = 0;
  /// The number of frames since the last one that has a pose.
  int skipped_frame_count_ = 0;
};

}  // namespace rayknit::rgbd
