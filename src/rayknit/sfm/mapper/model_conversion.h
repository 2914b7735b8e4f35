#pragma once

#include "rayknit/sfm/mapper/tracks.h"

namespace rayknit::mapping {

/// Returns the model of the registered images, as MapResult describes it. `points` are observed only by those.
Model make_model(const Problem& problem, const Reconstruction& reconstruction, const Tracks& points);

/// Returns the keypoints of an image, without points.
std::vector<Keypoint> make_model_keypoints(const ImageFeatures& features);

}  // namespace rayknit::mapping
