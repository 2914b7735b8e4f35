#pragma once

#include "rayknit/sfm/mapper/tracks.h"

namespace rayknit::mapping {

/// Unregisters the images that disagree with most of their edges, that `points` do not attach rigidly to the largest
/// part of the model, or that are implausibly far from it. Returns their number.
int prune_images(const Problem& problem, const Tracks& points, double max_error_px, Reconstruction& reconstruction);

/// Returns whether `keypoints` are spread widely enough over the image to determine its pose.
bool has_sufficient_spread(const ProblemImage& image, std::span<const int> keypoints);

}  // namespace rayknit::mapping
