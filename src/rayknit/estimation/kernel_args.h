#pragma once

#include <cstdint>

namespace rayknit::estimation {

/// Correspondences are stored in blocks of this many. A block has six consecutive arrays, one for each coordinate.
inline constexpr int correspondence_block_size = 32;

/// One set of correspondences, and the result for it.
template <class Model>
struct ConsensusSlot {
  /// The index of its first correspondence, at the start of a block. Its last block is padded with valid data.
  int offset;
  int count;
  float max_squared_error;
  int min_inlier_count;
  int max_trial_count;
  /// If it is set on input, `model` is refined and no samples are drawn.
  bool has_model;
  Model model;
  float cost;
  int trial_count;
};

/// Runs RANSAC on each slot, with one hypothesis in each lane.
template <class Problem>
struct FindConsensus {
  static constexpr const char* name = Problem::name;
  static constexpr int grain_size = 1;
  const float* coordinates;
  ConsensusSlot<typename Problem::template Model<float>>* slots;
  /// One word for each block. Bit i is set if its correspondence i is an inlier.
  std::uint32_t* inlier_bits;
};

}  // namespace rayknit::estimation
