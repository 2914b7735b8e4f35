#pragma once

// Loops, relocalization and joins, which all start from one index of places.

#include <list>
#include <optional>

#include "rayknit/track/video/loop_correction.h"
#include "rayknit/track/video/loop_verification.h"

namespace rayknit::video {

/// The pose of a frame in the graph of a keyframe.
struct Relocalization {
  KeyframeGraph* graph;
  int keyframe_index;
  PoseEstimate estimate;
};

/// The current graph is the last of the list.
class LoopCloser {
 public:
  /// Both arguments must outlive the object.
  LoopCloser(const PyramidBuilder& builder, std::list<KeyframeGraph>& graphs);

  /// Adds the loops of the current graph's last keyframe, and makes it a place if one is due. A loop to another graph
  /// merges that into the current one.
  void process_keyframe();
  /// Makes the last keyframe a place and looks for a loop, unless it is one already.
  void process_final_keyframe();

  /// Spends a bounded time on closing the current graph's open loops.
  void advance_correction();
  /// Discards the progress of advance_correction(). Call it before the current graph is reordered or replaced.
  void cancel_correction() { correction_.reset(); }
  /// Closes all open loops of `graph`.
  void close_loops(KeyframeGraph& graph);

  /// Finds the pose of a frame in any graph with depth. The current graph's active keyframe is preferred.
  std::optional<Relocalization> relocalize(const TargetFrame& frame, const ImageFeatures& features);

  /// Returns the index of the active keyframe's place, which it adds if necessary.
  int get_active_place();
  [[nodiscard]] PlaceIndex& get_places() { return places_; }

 private:
  void recognize_last_keyframe();
  void join_graphs(KeyframeGraph& other, VerifiedLoop loop);

  const PyramidBuilder& builder_;
  std::list<KeyframeGraph>& graphs_;
  PlaceIndex places_;
  std::optional<LoopCorrection> correction_;
  /// The number of keyframes that must be added before the next correction.
  int keyframes_until_correction_ = 0;
};

}  // namespace rayknit::video
