#pragma once

#include <cstdint>
#include <span>

#include "rayknit/scene/features.h"

namespace rayknit::estimation {

/// True matches agree on the change of keypoint orientation and scale, and false ones do not. Reorders `indices`, which
/// refer to `matches`, so that those near the most frequent change come first, and returns their number. The order is
/// otherwise unchanged.
int rank_by_similarity_votes(std::span<const FeatureKeypoint> first, std::span<const FeatureKeypoint> second,
                             std::span<const FeatureMatch> matches, std::span<std::int32_t> indices);

}  // namespace rayknit::estimation
