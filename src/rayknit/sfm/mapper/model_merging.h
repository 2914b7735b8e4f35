#pragma once

#include "rayknit/sfm/mapper/tracks.h"

namespace rayknit::mapping {

/// Adds the images of `model` to `reconstruction`, if the confirmed edges between the two link enough of their points
/// by one similarity. `model` is a result of make_model() for unregistered images of `problem`, and `points` are those
/// of `reconstruction`. Returns whether it added them.
bool merge_model(const Problem& problem, const Tracks& points, const Model& model, Reconstruction& reconstruction);

}  // namespace rayknit::mapping
