#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "rayknit/compute/context.h"
#include "rayknit/features/matching_kernel_args.h"
#include "rayknit/scene/features.h"

namespace rayknit::features {

/// Descriptors in device memory.
struct DescriptorList {
  const std::int32_t* words = nullptr;
  int count = 0;
};

/// Both lists are empty, or neither is.
struct DescriptorPair {
  DescriptorList first, second;
};

/// An upper bound of match_batch()'s scratch memory for each descriptor of a pair.
inline constexpr std::size_t max_search_bytes_per_descriptor = 64;

/// Returns the matches of each pair, in order of increasing distance ratio. All pairs share each kernel launch.
std::vector<std::vector<FeatureMatch>> match_batch(const Context& context, std::span<const DescriptorPair> pairs,
                                                   const RatioTest& test, bool is_exhaustive);

/// Returns the matches of each of `firsts` with `second` under the default MatchingOptions. Unlike a Matcher, it keeps
/// nothing on the device and reports no progress.
std::vector<std::vector<FeatureMatch>> match_to_image(const Context& context,
                                                      std::span<const ImageFeatures* const> firsts,
                                                      const ImageFeatures& second);

}  // namespace rayknit::features
