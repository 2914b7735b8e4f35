#include "rayknit/mesh/maps/heights.h"

#include <cmath>

namespace rayknit::ortho {
namespace {

/// Stores the heights that the depth maps measure.
void fuse_depth_maps(const Context& context, const MapLayout& layout, MapImageCache& cache,
                     const Plane<float>& heights) {
  // The error of stereo is about one pixel footprint, at the baselines of a survey.
  constexpr double noise_tolerance_px = 2.5;
  // A surface that rises by more than this many cell sides from one cell to the next is a wall.
  constexpr float max_slope = 4;
  const Window& window = heights.window;
  const int shift = layout.height_shift;
  Scratch scratch(context.get_arena());
  const auto layer = allocate_zeroed_plane<std::int32_t>(scratch, window);
  HeightSlots slots;
  for (Plane<std::int32_t>& plane : slots.planes) plane = allocate_zeroed_plane<std::int32_t>(scratch, window);

  const auto add_view = [&](int view_index, const MapImageCache::Images& images) {
    const auto& [frame, ray_from_pixel, min_z, photo_reduction] = layout.views[view_index];
    launch(context, {frame.projection.width, frame.projection.height},
           SplatDepths{frame, ray_from_pixel, images.depths.values, min_z, shift, layer});
    const Window view_window = intersect(coarsen_window(frame.bounds, shift), window);
    launch(context, get_grid(view_window), MergeLayer{view_window, frame, shift, layer, slots});
  };
  cache.for_each_view(list_overlapping_views(layout, refine_window(window, shift)), MapImageCache::Contents::depth,
                      add_view);

  const float tolerance = narrow(noise_tolerance_px * layout.depth_pixel_size / layout.grid.cell_size);
  const auto medians = allocate_plane<float>(scratch, window);
  launch(context, get_grid(window), ResolveHeights{slots, shift, tolerance, medians});
  launch(context, get_grid(window),
         FilterHeights{medians, heights, max_slope * static_cast<float>(1 << shift), tolerance});
}

/// Applies a morphological closing where it raises the surface by much. Two photos from above cannot both see the
/// bottom of such a pit: it is the ground below a crown, which oblique views have measured from the side.
void fill_narrow_pits(const Context& context, const Field& heights) {
  Scratch scratch(context.get_arena());
  Plane<float> input = heights.plane;
  for (int pass = 0; pass < 4; ++pass) {
    const Vec2<int> step{pass % 2, 1 - pass % 2};
    const auto [left, top, right, bottom] = input.window;
    const int dx = pit_radius * step.x, dy = pit_radius * step.y;
    const auto output = allocate_plane<float>(scratch, {left + dx, top + dy, right - dx, bottom - dy});
    launch(context, get_grid(output.window), SpreadHeights{input, output, step, pass < 2});
    input = output;
  }
  launch(context, get_grid(input.window), FillPits{input, heights.plane, std::ldexp(4.f * pit_radius, heights.shift)});
}

}  // namespace

std::vector<int> list_overlapping_views(const MapLayout& layout, const Window& window) {
  std::vector<int> view_indices;
  for (std::size_t i = 0; i < layout.views.size(); ++i) {
    if (!is_empty(intersect(layout.views[i].frame.bounds, window))) view_indices.push_back(static_cast<int>(i));
  }
  return view_indices;
}

void fill_height_holes(const Context& context, const Field& heights, const Field& coarse) {
  const auto& [plane, shift] = heights;
  // Natural ground rises by less than this from one cell of the next level to the next.
  const float max_step = std::ldexp(1.5f, shift + 1);
  if (coarse.shift == shift + 1)
    return launch(context, get_grid(plane.window), FillHeights{plane, coarse.plane, max_step});
  if (count_cells(plane.window) == 1) return;
  Scratch scratch(context.get_arena());
  const auto reduced = allocate_plane<float>(scratch, coarsen_window(plane.window, 1));
  launch(context, get_grid(reduced.window), ReduceHeights{plane, reduced, max_step});
  fill_height_holes(context, {reduced, shift + 1}, coarse);
  launch(context, get_grid(plane.window), FillHeights{plane, reduced, max_step});
}

Window get_height_window(const MapLayout& layout, const Window& window) {
  // The filter is wrong in the outermost cells, and filling spreads that by less than one coarse cell.
  const Window closing_window = pad_window(window, 2 * pit_radius << layout.height_shift);
  return refine_window(pad_window(coarsen_window(closing_window, layout.coarse_shift), 1),
                       layout.coarse_shift - layout.height_shift);
}

Field compute_heights(const Context& context, const MapLayout& layout, const Plane<float>& coarse_heights,
                      MapImageCache& cache, const Window& window, Scratch& scratch) {
  const auto heights = allocate_plane<float>(scratch, get_height_window(layout, window));
  fuse_depth_maps(context, layout, cache, heights);
  fill_height_holes(context, {heights, layout.height_shift}, {coarse_heights, layout.coarse_shift});
  fill_narrow_pits(context, {heights, layout.height_shift});
  return {heights, layout.height_shift};
}

}  // namespace rayknit::ortho
