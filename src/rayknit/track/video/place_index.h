#pragma once

// Place recognition on the keyframes of all segments. A place is a keyframe that is indexed.

#include <functional>
#include <list>
#include <vector>

#include "rayknit/track/loop_closure/place_recognizer.h"
#include "rayknit/track/video/graph.h"

namespace rayknit::video {

/// A keyframe that an image's features match.
struct RecognizedPlace {
  KeyframeGraph* graph;
  int keyframe_index;
  /// It is approximate, since each feature has the depth of the nearest corner.
  Pose camera_from_keyframe;

  [[nodiscard]] const Keyframe& get_keyframe() const { return graph->keyframes[keyframe_index]; }
  [[nodiscard]] Pose get_camera_from_world() const { return camera_from_keyframe * get_keyframe().camera_from_world; }
};

class PlaceIndex {
 public:
  /// Both arguments must outlive the index.
  PlaceIndex(const PyramidBuilder& builder, std::list<KeyframeGraph>& graphs);

  /// The keypoints are in pixels of level 0, and none is masked.
  ImageFeatures extract_features(const Pyramid& pyramid);

  /// Sets the keyframe's `place_index`.
  void add_place(KeyframeGraph& graph, int keyframe_index, ImageFeatures features);
  /// Removes the places of `graph` that have no pyramid any more.
  void remove_pruned_places(KeyframeGraph& graph);

  // These two return the places with depth that `features` match, the best first.
  /// Matches the most similar places, and `extra_place_index`.
  std::vector<RecognizedPlace> find_any_places(const ImageFeatures& features, const Pinhole& camera,
                                               int extra_place_index);
  /// Matches only places that are clearly more similar than others, which is rare and therefore fast. is_eligible()
  /// takes a place's input index.
  std::vector<RecognizedPlace> find_distinctive_places(const ImageFeatures& features, const Pinhole& camera,
                                                       const std::function<bool(std::size_t)>& is_eligible);

  [[nodiscard]] loop_closure::PlaceRecognizer& get_recognizer() { return recognizer_; }

 private:
  std::vector<RecognizedPlace> find_places(const ImageFeatures& features, loop_closure::PlaceQuery query);
  /// Returns the graph and the keyframe of a place, with an identity pose.
  [[nodiscard]] RecognizedPlace locate_place(int place_index) const;
  [[nodiscard]] loop_closure::KeyframeGeometry compute_geometry(int place_index) const;

  const PyramidBuilder& builder_;
  std::list<KeyframeGraph>& graphs_;
  loop_closure::PlaceRecognizer recognizer_;
  /// One for each place.
  std::vector<std::size_t> input_indices_;
  Array<Texel> texels_;
  Photo photo_;
};

}  // namespace rayknit::video
