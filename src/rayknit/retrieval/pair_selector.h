#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "rayknit/compute/context.h"
#include "rayknit/features/matcher.h"
#include "rayknit/geometry/vector.h"
#include "rayknit/scene/features.h"

namespace rayknit::retrieval {

struct PairSelectionOptions {
  /// The number of most similar images that each image is initially paired with. If it is at least the number of
  /// other images, all pairs are selected.
  int appearance_neighbors = 20;
  /// The number of nearest images by ImagePrior::position that each image is paired with.
  int position_neighbors = 8;
  /// The number of following images by ImagePrior::capture_order that each image is paired with.
  int sequence_neighbors = 2;
};

/// What is known about an image besides its pixels.
struct ImagePrior {
  /// The camera's position in a Cartesian frame, such as east, north and up from GPS.
  std::optional<Vec3d> position = {};
  /// A key that increases from one capture to the next, such as the time or the frame number. Equal keys are ordered
  /// by image index.
  std::optional<double> capture_order = {};
};

/// A pair that passed geometric verification.
struct VerifiedPair {
  ImagePair pair;
  int inlier_count = 0;
};

/// Throws InputError if an option is invalid.
void validate_options(const PairSelectionOptions& options);

/// Selects the pairs to match, in rounds. Each round returns O(image count) pairs, sorted, with first < second, and
/// never returns a pair again:
///
///   for (auto pairs = selector.select_initial_pairs(); !pairs.empty(); pairs = selector.select_more_pairs(verified))
///     append(verified, verify(matcher.match_pairs(images, pairs)));
class PairSelector {
 public:
  /// `priors` is empty or has one element for each image. `matcher` and `images` must outlive the selector.
  PairSelector(const Context& context, features::Matcher& matcher, std::span<const ImageFeatures> images,
               std::span<const ImagePrior> priors = {}, const PairSelectionOptions& options = {});
  PairSelector(const PairSelector&) = delete;
  PairSelector& operator=(const PairSelector&) = delete;
  ~PairSelector();

  /// Returns each image's neighbors by appearance, position and capture order.
  std::vector<ImagePair> select_initial_pairs();

  /// Given all pairs verified so far, returns the neighbors' neighbors and next most similar images of weakly
  /// connected images, pairs between connected components, and similar images that are distant in the graph. The result
  /// is empty after a few rounds at most.
  std::vector<ImagePair> select_more_pairs(std::span<const VerifiedPair> verified_pairs);

  /// Reorders selected pairs so that those of similar images are close together, and a cache that is too small for all
  /// descriptors loads each image about once. Pairs with the same first image stay consecutive.
  void sort_by_locality(std::span<ImagePair> pairs) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace rayknit::retrieval
