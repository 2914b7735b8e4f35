#pragma once

#include <memory>
#include <vector>

#include "rayknit/stereo/streaming/level.h"

namespace rayknit::mvs {

/// The levels of a view set, starting with the full size.
using Pyramid = std::vector<std::unique_ptr<Level>>;

/// Fills the colors of `level`, which must be level 0, and its gray images if it has those. `on_photo` receives the
/// colors of each view that has no mask.
void upload_photos(const PhotoSource& photos, Level& level, const ImageListener& on_photo = {});

/// Returns a source that records in `view_set` which of `photos` have a mask, on any rank. It refers to both arguments.
PhotoSource track_masks(const PhotoSource& photos, ViewSet& view_set);

/// Returns `level_count` levels for matching, with their colors and gray images.
Pyramid build_pyramid(const ViewSet& view_set, const PhotoSource& photos, int level_count,
                      const ImageListener& on_photo = {});

}  // namespace rayknit::mvs
