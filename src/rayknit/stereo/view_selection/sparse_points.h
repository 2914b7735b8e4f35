#pragma once

#include <functional>
#include <map>
#include <span>

#include "rayknit/compute/context.h"
#include "rayknit/scene/image.h"
#include "rayknit/stereo/view_selection/view_points.h"

namespace rayknit::mvs {

/// Returns the photos of `image_indices`, each resampled to its entry of `cameras`, which has one for every image.
using ThumbnailSource =
    std::function<std::map<int, Photo>(std::span<const int> image_indices, const std::vector<Pinhole>& cameras)>;

/// Returns the indices of the images that share too few sparse points with others to select sources from.
std::vector<int> find_views_without_points(const ViewPoints& view_points, std::size_t view_count);

/// Adds sparse points for the images at the sorted `view_indices` to a model that has pinhole cameras. It runs stereo
/// over all depths on thumbnails, a few hundred at a time. Throws InputError if the model still has no tracks, or
/// if the poses fit much better in another convention.
void estimate_sparse_points(const Context& context, Model& model, std::span<const int> view_indices,
                            const ThumbnailSource& read_thumbnails);

}  // namespace rayknit::mvs
