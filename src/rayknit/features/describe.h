#pragma once

#include <span>
#include <vector>

#include "rayknit/compute/context.h"
#include "rayknit/features/extraction_kernel_args.h"
#include "rayknit/scene/features.h"

namespace rayknit::features {

/// Stores the keypoints and descriptors of blobs[i], which lie in pyramids[i], in images[i]. A blob gives up to two
/// keypoints, so the last blobs of a list are omitted once `max_count` is reached.
void describe_blobs(const Context& context, std::span<const PhotoPyramid> pyramids,
                    std::span<const std::vector<Blob>> blobs, int max_count, std::span<ImageFeatures> images);

}  // namespace rayknit::features
