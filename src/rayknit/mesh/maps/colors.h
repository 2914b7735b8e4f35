#pragma once

// Computes the orthophoto of a part of the map.

#include "rayknit/mesh/maps/color_levels.h"
#include "rayknit/mesh/maps/windows.h"

namespace rayknit::ortho {

/// Returns the window of level 0 whose heights decide the colors of `window`.
Window get_color_support(const MapLayout& layout, const Window& window);

/// Returns the weighted sums of the views' colors in `scratch`. Each cell takes its color from the view that shows it
/// best, except near the seams between views. `heights` must cover get_color_support().
ColorSums compute_color_sums(const Context& context, const MapLayout& layout, const ColorLevels& levels,
                             MapImageCache& cache, const Field& heights, const Window& window, Scratch& scratch);

}  // namespace rayknit::ortho
