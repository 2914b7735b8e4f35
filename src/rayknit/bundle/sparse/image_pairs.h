#pragma once

#include <span>
#include <vector>

#include "rayknit/bundle/sparse/kernel_args.h"
#include "rayknit/core/threads.h"
#include "rayknit/scene/bundle.h"

namespace rayknit::sparse {

/// The pairs of observations that share a point, grouped by image pair: the terms of the explicit Schur complement.
/// `observations` must be sorted by point.
class ImagePairs {
 public:
  /// Returns the number of pairs without enumerating them.
  static double count_pairs(std::span<const BundleObservation> observations);
  /// Returns the runs without storing the pairs.
  static std::vector<PairRun> compute_runs(const Threads& threads, std::span<const BundleObservation> observations,
                                           int image_count);

  ImagePairs(const Threads& threads, std::span<const BundleObservation> observations,
             std::span<const std::int32_t> observation_slots, int image_count);

  /// The runs are sorted by image pair, and images[0] <= images[1].
  std::vector<PairRun> runs;
  /// These arrays are padded for a pack that extends past the end.
  std::vector<std::int32_t> points;
  std::array<std::vector<std::int32_t>, 2> slots;
};

}  // namespace rayknit::sparse
