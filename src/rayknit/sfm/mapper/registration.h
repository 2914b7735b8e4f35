#pragma once

#include "rayknit/sfm/mapper/tracks.h"

namespace rayknit::mapping {

/// Registers images from the points of `tracks`, in rounds, so that each round extends the model for the next. Stops
/// after the round in which `max_image_count` images were added. Returns the number added.
int register_images(const Problem& problem, const Tracks& tracks, int max_image_count, Reconstruction& reconstruction);

/// Replaces all poses by those of a strong pair with a wide baseline. Returns false if there is none.
bool initialize_from_pair(const Problem& problem, Reconstruction& reconstruction);

}  // namespace rayknit::mapping
