#pragma once

#include "rayknit/track/rgbd/corrected_image.h"
#include "rayknit/track/rgbd/fusion_volume.h"
#include "rayknit/track/rgbd/keyframe_graph.h"

namespace rayknit::rgbd {

/// Keeps the full images of keyframes, and fuses them again when their poses have been corrected. They take at most an
/// eighth of the memory budget: beyond that, every second one is released.
class KeyframeImages {
 public:
  KeyframeImages(const Context& context, const KeyframeGraph& graph, FusionVolume& volume)
      : context_(context), graph_(graph), volume_(volume) {}

  /// Copies the image of the graph's last keyframe. `is_fused` says whether the caller fuses it at its current pose.
  void add_last_keyframe(const surface::DepthImage& image, bool is_fused);
  /// Queues the keyframes that have joined the world segment. If the graph has moved a fused surface by more than
  /// `tolerance_voxels`, it clears the volume and queues all keyframes, those nearest to the last one first.
  void queue_corrections(double tolerance_voxels);
  /// Fuses at most `max_count` of the queued keyframes.
  void fuse_queued(std::size_t max_count = std::numeric_limits<std::size_t>::max());

 private:
  struct Entry {
    int keyframe = 0;
    CorrectedImage image = {};
    /// Unset if the volume does not contain it.
    std::optional<Pose> fused_pose = {};
  };

  [[nodiscard]] bool is_in_world(const Entry& entry) const {
    return graph_.keyframes[entry.keyframe].segment == graph_.world_segment;
  }
  [[nodiscard]] bool is_displaced(const Entry& entry, double tolerance_voxels) const;
  void queue_unfused_entries();

  const Context& context_;
  const KeyframeGraph& graph_;
  FusionVolume& volume_;
  std::vector<Entry> entries_;
  /// Indices into `entries_`. The last is fused next.
  std::vector<std::size_t> queue_;
  CorrectedImage corrected_image_;
  /// The value of KeyframeGraph::correction_count at the last check.
  int correction_count_ = 0;
  /// One of each `stride_` offered keyframes is kept.
  std::size_t stride_ = 1;
  std::size_t offered_count_ = 0;
};

}  // namespace rayknit::rgbd
