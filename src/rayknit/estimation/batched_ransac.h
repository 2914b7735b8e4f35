#pragma once

// RANSAC on many independent sets of correspondences in one launch, for the problems in problems/.

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "rayknit/compute/context.h"
#include "rayknit/geometry/vector.h"

namespace rayknit::estimation {

/// The problem defines the meaning of the two vectors.
struct Correspondence {
  Vec3f first, second;
};

template <class Problem>
struct RansacTask {
  /// Those most likely to be inliers come first. The coordinates must be finite.
  std::span<const Correspondence> correspondences = {};
  /// The inlier threshold, in the unit of the problem's error.
  float max_error = 1;
  /// The search stops once a model with this many inliers would probably have been found.
  int min_inlier_count = 0;
  int max_trial_count = 4096;
  /// If set, this model is refined and no samples are drawn.
  std::optional<typename Problem::template Model<float>> initial_model = {};
};

template <class Problem>
struct Consensus {
  /// Empty if there are fewer correspondences than a sample has, or no sample has a valid solution.
  std::optional<typename Problem::template Model<float>> model = {};
  /// The indices of the model's inliers, in ascending order.
  std::vector<std::int32_t> inliers = {};
  /// The MSAC cost, in which an outlier costs 1.
  float cost = 0;
  int trial_count = 0;
};

/// Runs PROSAC with local optimization on each task. A result does not depend on the other tasks.
template <class Problem>
std::vector<Consensus<Problem>> run_ransac_batch(const Context& context, std::span<const RansacTask<Problem>> tasks);

}  // namespace rayknit::estimation
