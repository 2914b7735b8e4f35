#include "rayknit/mesh/maps/colors.h"

#include <map>
#include <ranges>

#include "rayknit/mesh/maps/heights.h"

namespace rayknit::ortho {
namespace {

/// Interpolating the feathered weights reads one more selection cell.
constexpr int blend_radius = feather_radius + 1;

int get_selection_level(const MapLayout& layout) { return layout.height_shift + selection_shift; }

/// Gives each cell of `labels`, which are zero, the index plus one of the view that shows it best.
void select_cell_views(const Context& context, const MapLayout& layout, const ColorLevels& levels, MapImageCache& cache,
                       const Field& heights, const Plane<std::int32_t>& labels) {
  const int shift = get_selection_level(layout);
  Scratch scratch(context.get_arena());
  const auto scores = allocate_zeroed_plane<float>(scratch, labels.window);
  const auto visibilities = allocate_plane<float>(scratch, pad_window(labels.window, visibility_radius));
  const auto score_view = [&](int view_index, const MapImageCache::Images& images) {
    const ViewFrame& frame = layout.views[view_index].frame;
    const Window window = intersect(coarsen_window(frame.bounds, shift), labels.window);
    const Window padded_window = pad_window(window, visibility_radius);
    launch(context, get_grid(padded_window),
           ComputeVisibility{padded_window, frame, images.depths, images.photo, heights, visibilities});
    launch(context, get_grid(window),
           SelectView{window, frame, heights, visibilities, square(levels.sharpness[view_index]), view_index + 1,
                      scores, labels});
  };
  cache.for_each_view(list_overlapping_views(layout, refine_window(labels.window, shift)),
                      MapImageCache::Contents::depth_and_mask, score_view);
}

/// Returns the bounding window of each selected view's cells, by view index.
std::map<int, Window> find_label_windows(const Context& context, const Plane<std::int32_t>& labels) {
  const Image<std::int32_t> image = download_plane(context, labels);
  std::map<int, Window> windows;
  for (int y = 0; y < image.height; ++y) {
    for (int begin = 0, end = 0; begin < image.width; begin = end) {
      const std::int32_t label = image.at(begin, y);
      while (end < image.width && image.at(end, y) == label) ++end;
      if (label == 0) continue;
      Window& window = windows[label - 1];
      add_cell(window, labels.window.left + begin, labels.window.top + y);
      add_cell(window, labels.window.left + end - 1, labels.window.top + y);
    }
  }
  return windows;
}

}  // namespace

Window get_color_support(const MapLayout& layout, const Window& window) {
  const int shift = get_selection_level(layout);
  return refine_window(pad_window(coarsen_window(window, shift), blend_radius + visibility_radius), shift);
}

ColorSums compute_color_sums(const Context& context, const MapLayout& layout, const ColorLevels& levels,
                             MapImageCache& cache, const Field& heights, const Window& window, Scratch& scratch) {
  const int shift = get_selection_level(layout);
  const auto labels =
      allocate_zeroed_plane<std::int32_t>(scratch, pad_window(coarsen_window(window, shift), blend_radius));
  select_cell_views(context, layout, levels, cache, heights, labels);
  const std::map<int, Window> label_windows = find_label_windows(context, labels);

  const auto weights = allocate_plane<float>(scratch, pad_window(labels.window, -feather_radius));
  ColorSums sums;
  for (Plane<float>& plane : sums.planes) plane = allocate_zeroed_plane<float>(scratch, window);
  const auto add_view = [&](int view_index, const MapImageCache::Images& images) {
    const Window blend_window = pad_window(label_windows.at(view_index), blend_radius);
    const Window weight_window = intersect(pad_window(blend_window, 1), weights.window);
    launch(context, get_grid(weight_window), FeatherLabel{weight_window, labels, view_index + 1, weights});
    const Window view_window = intersect(refine_window(blend_window, shift), window);
    launch(context, get_grid(view_window),
           AccumulateColors{.window = view_window,
                            .frame = layout.views[view_index].frame,
                            .depths = images.depths,
                            .photo = images.photo,
                            .gain_lattice = levels.get_gain_lattice(view_index),
                            .heights = heights,
                            .weights = {weights, shift},
                            .sums = sums});
  };
  cache.for_each_view(label_windows | std::views::keys | std::ranges::to<std::vector>(),
                      MapImageCache::Contents::depth_and_photo, add_view);
  return sums;
}

}  // namespace rayknit::ortho
