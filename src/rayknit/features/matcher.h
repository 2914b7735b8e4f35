#pragma once

#include <memory>
#include <span>
#include <vector>

#include "rayknit/compute/context.h"
#include "rayknit/scene/features.h"

namespace rayknit::features {

class DescriptorCache;

struct MatchingOptions {
  /// The maximum ratio of the distances to the nearest and the second nearest descriptor.
  float max_ratio = 0.8f;
  /// The maximum angle between matching descriptors, in radians.
  float max_distance = 0.7f;
  /// If positive, only this many features of each image, those of largest scale, take part.
  int max_features = 0;
  /// Whether each descriptor is compared with all of the other image's. Otherwise, if both images have at least 512, it
  /// is compared with those in the nearest k-means cells, which finds about 98% of the matches five times as fast.
  bool is_exhaustive = false;
};

/// Throws InputError if an option is invalid.
void validate_options(const MatchingOptions& options);

/// Matches descriptors by nearest neighbor search in integers. A pair's result is identical on every device, and does
/// not depend on the other pairs.
///
/// On a GPU, the descriptors of recently matched images stay in device memory between calls, in at most a quarter of
/// the context's budget. They are identified by their image index.
class Matcher {
 public:
  explicit Matcher(const Context& context);
  Matcher(const Matcher&) = delete;
  Matcher& operator=(const Matcher&) = delete;
  ~Matcher();

  /// Returns, for each of `pairs`, the mutual nearest neighbors that pass the ratio test in both directions. Only the
  /// descriptors of the images in `pairs` are read. Consecutive pairs with the same first image share work. Reports
  /// progress as the stage "matching".
  std::vector<PairMatches> match_pairs(std::span<const ImageFeatures> images, std::span<const ImagePair> pairs,
                                       const MatchingOptions& options = {});

  /// Sets the fractions between which the progress of later calls runs, for a caller that matches in batches.
  void set_progress_range(double begin, double end);

  /// Discards the device's copy of an image's descriptors. Call it before an image index refers to other features.
  void evict_image(int image_index);

  /// Returns the device's copies of the descriptors, so that retrieval and matching upload them only once.
  DescriptorCache& get_descriptor_cache();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace rayknit::features
