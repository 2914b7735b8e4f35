#pragma once

#include <span>
#include <vector>

#include "rayknit/features/extraction_kernel_args.h"

namespace rayknit::features {

/// Returns at most `max_count` blobs of high contrast that are spread over the photo, in order of decreasing priority,
/// which replaces their `contrast`. The result does not depend on the order of `blobs`.
std::vector<Blob> select_blobs(const PhotoPyramid& pyramid, std::span<const Blob> blobs, int max_count);

}  // namespace rayknit::features
