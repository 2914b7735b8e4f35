#pragma once

// Place recognition: retrieves keyframes by appearance, matches their features, and verifies the matches by RANSAC.

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "rayknit/features/extract.h"
#include "rayknit/geometry/camera.h"
#include "rayknit/geometry/pose.h"
#include "rayknit/scene/features.h"

namespace rayknit::loop_closure {

/// The geometry of an indexed keyframe's features.
struct KeyframeGeometry {
  /// The camera of the image from which the features were extracted.
  Pinhole camera;
  /// For each keypoint, its depth along z, or zero if that is unknown.
  std::vector<float> depths = {};
};

struct PlaceQuery {
  /// The camera of the image from which the query's features were extracted.
  Pinhole camera;
  /// Returns whether a keyframe may be a candidate. If empty, all may.
  std::function<bool(int keyframe_index)> is_eligible = {};
  /// It is called only for keyframes with enough matches, so depths can be current and computed on demand.
  std::function<KeyframeGeometry(int keyframe_index)> get_geometry = {};
  /// The number of most similar keyframes that are matched.
  int max_candidate_count = 3;
  /// These keyframes are matched too, whatever their similarity and eligibility.
  std::vector<int> extra_candidates = {};
  /// The inlier threshold in radians. It must cover the error of the depths.
  double max_error = 0.01;
  /// A keyframe is matched only if its retrieval score is at least this multiple of the eighth highest, which is about
  /// that of an unrelated view of the same kind of scene.
  float min_score_ratio = 0;
};

/// A keyframe whose points project onto their matches in the query. That is weak evidence: the caller must verify the
/// pose with other measurements, and a loop also with is_loop_plausible().
struct PlaceCandidate {
  int keyframe_index = 0;
  /// In the unit of the keyframe's depths.
  Pose query_from_keyframe = {};
  /// `first` is the index of a keypoint of the keyframe, and `second` that of one of the query.
  std::vector<FeatureMatch> inliers = {};
};

/// An incremental index of keyframes. Its vocabulary is trained on the keyframes themselves, and again whenever their
/// number has doubled, so the amortized time per keyframe is constant. A keyframe takes about 90 KB of host memory.
class PlaceRecognizer {
 public:
  explicit PlaceRecognizer(const Context& context);
  PlaceRecognizer(PlaceRecognizer&&) noexcept;
  PlaceRecognizer& operator=(PlaceRecognizer&&) noexcept;
  ~PlaceRecognizer();

  /// Returns a few hundred features, detected at about 0.1 megapixels. Keypoints are in the pixels of `image`, which
  /// must be free of distortion.
  ImageFeatures extract_features(const features::PhotoView& image);

  /// Returns the keyframe's index, which counts the calls from 0.
  int add_keyframe(ImageFeatures keyframe_features);
  /// Frees the keyframe's features, so that it is never a candidate again. The indices do not change.
  void release_keyframe(int keyframe_index);
  [[nodiscard]] int get_keyframe_count() const;
  [[nodiscard]] const ImageFeatures& get_features(int keyframe_index) const;

  /// Returns the verified candidates in descending order of their inlier counts.
  std::vector<PlaceCandidate> find_candidates(const ImageFeatures& query_features, const PlaceQuery& query);

  /// Returns the putative matches between two images that need not be indexed, the most distinctive first.
  std::vector<FeatureMatch> match_features(const ImageFeatures& first, const ImageFeatures& second);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace rayknit::loop_closure
