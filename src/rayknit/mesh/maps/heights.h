#pragma once

// Computes the surface model of a part of the map from the depth maps.

#include "rayknit/mesh/maps/image_cache.h"
#include "rayknit/mesh/maps/windows.h"

namespace rayknit::ortho {

/// Returns the views whose bounds intersect a window of level 0, in ascending order.
std::vector<int> list_overlapping_views(const MapLayout& layout, const Window& window);

/// Interpolates the cells that have no height, from a pyramid of the others (pull-push; Gortler and others 1996). If
/// `coarse` has a plane, which must have no holes, it replaces the pyramid from its level on.
void fill_height_holes(const Context& context, const Field& heights, const Field& coarse = {});

/// Returns the cells of the heights' level that compute_heights() needs for a window of level 0.
Window get_height_window(const MapLayout& layout, const Window& window);

/// Returns a field without holes in `scratch`. Within `window`, which is of level 0, it is the same for any window.
Field compute_heights(const Context& context, const MapLayout& layout, const Plane<float>& coarse_heights,
                      MapImageCache& cache, const Window& window, Scratch& scratch);

}  // namespace rayknit::ortho
