#pragma once

#include <climits>

#include "rayknit/sfm/mapper/tracks.h"

namespace rayknit::mapping {

struct TrackSelectionOptions {
  /// The number of elements to select in each cell of an 8 x 8 grid over each image.
  int elements_per_cell = 2;
  /// A selected track keeps the elements that it was selected for, and others up to this length.
  int preferred_length = INT_MAX;
};

/// Returns few long tracks that cover all images evenly and connect the images of each essential edge. They keep their
/// positions.
Tracks select_tracks(const Problem& problem, const Reconstruction& reconstruction, const Tracks& tracks,
                     const TrackSelectionOptions& options);

}  // namespace rayknit::mapping
