#pragma once

// Finds a frame's pose relative to earlier keyframes without a motion prior. It serves relocalization, loop closure
// and the joining of segments.

#include <functional>

#include "rayknit/track/loop_closure/place_recognizer.h"
#include "rayknit/track/rgbd/keyframe_graph.h"
#include "rayknit/track/rgbd/thumbnail.h"

namespace rayknit::rgbd {

struct PlaceDescriptor {
  Thumbnail thumbnail;
  /// In the pixels of the base camera. Empty for a frame without colour.
  ImageFeatures features = {};
};

/// A confirmed pose of the current frame, which is the source, relative to a keyframe.
struct PlaceMatch {
  int keyframe = 0;
  PairLinearization linearization;
};

struct PlaceSearchOptions {
  /// Returns whether a keyframe may be a candidate. If empty, all may.
  std::function<bool(int keyframe)> is_eligible = {};
  /// An indexed keyframe that is a candidate whatever its similarity.
  std::optional<int> extra_keyframe = {};
  /// Whether thumbnails propose candidates if a frame's features match none. They always do if it has few features.
  bool is_exhaustive = false;
};

class PlaceSearch {
 public:
  /// The search reads the frame that `frame` and `view` hold when it is called.
  PlaceSearch(const Context& context, const KeyframeGraph& graph, const PairAligner& aligner, const DepthFrame& frame,
              const CoarseView& view)
      : context_(context), graph_(graph), aligner_(aligner), frame_(frame), view_(view), recognizer_(context) {}

  /// `base_colours` is a value of DepthFrame::get_base_colours(), or a copy of it.
  [[nodiscard]] PlaceDescriptor describe_frame(const Thumbnail& thumbnail, const Rgba* base_colours);
  /// `keyframe` must be greater than in previous calls.
  void add_keyframe(int keyframe, PlaceDescriptor descriptor);
  /// Returns the indexed keyframes, in ascending order.
  [[nodiscard]] const std::vector<int>& get_keyframes() const { return keyframes_; }

  /// Returns the confirmed matches of the current frame, the best supported first.
  std::vector<PlaceMatch> find_matches(const PlaceDescriptor& query, const PlaceSearchOptions& options);

 private:
  [[nodiscard]] bool is_eligible(int entry, const PlaceSearchOptions& options) const;
  [[nodiscard]] loop_closure::KeyframeGeometry get_geometry(int entry) const;
  std::vector<PlaceMatch> match_by_features(const ImageFeatures& query, const PlaceSearchOptions& options);
  [[nodiscard]] std::vector<PlaceMatch> match_by_thumbnail(const Thumbnail& query,
                                                           const PlaceSearchOptions& options) const;

  const Context& context_;
  const KeyframeGraph& graph_;
  const PairAligner& aligner_;
  const DepthFrame& frame_;
  const CoarseView& view_;
  loop_closure::PlaceRecognizer recognizer_;
  /// These have one entry per keyframe of `recognizer_`.
  std::vector<int> keyframes_;
  std::vector<Thumbnail> thumbnails_;
  int released_count_ = 0;
};

}  // namespace rayknit::rgbd
