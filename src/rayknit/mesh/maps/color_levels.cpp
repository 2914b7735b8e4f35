#include "rayknit/mesh/maps/color_levels.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "rayknit/core/partition.h"
#include "rayknit/core/statistics.h"
#include "rayknit/mesh/maps/heights.h"
#include "rayknit/mesh/maps/level_solver.h"
#include "rayknit/mesh/texture/exposure.h"

namespace rayknit::ortho {
namespace {

/// Returns the finest level that gives the views at most a few thousand samples each, and two million in all.
int choose_sample_shift(const MapLayout& layout) {
  const std::size_t max_sample_count = min<std::size_t>(4096 * layout.views.size(), 2'000'000);
  for (int shift = layout.coarse_shift;; ++shift) {
    std::size_t sample_count = 0;
    for (const PlacedView& view : layout.views) sample_count += count_cells(view.frame.bounds) >> 2 * shift;
    if (sample_count <= max_sample_count) return shift;
  }
}

/// The results of SampleColors for several views, row by row.
struct CellMeans {
  Array<Float4> colors;
  Array<float> agreements;
};

/// The cells of `window` are in `means` from `first_cell` on, and `map_window` has all cells of the level `shift`.
std::vector<ColorSample> list_color_samples(const MapLayout& layout, const PlacedView& view, const CellMeans& means,
                                            std::size_t first_cell, const Window& window, const Window& map_window,
                                            int shift) {
  // Values near the ends of the range are noisy or clipped. The offset keeps a dark channel from dominating.
  constexpr float min_level = 4, max_level = 250, level_offset = 1;
  // Next to a wall, the views show different surfaces. Such samples matter only where there are no others, as in a
  // wood.
  constexpr float min_weight = 0.01f;
  const Image<float>& heights = layout.coarse_heights;
  const int ratio = 1 << (shift - layout.coarse_shift);
  std::vector<ColorSample> samples;
  for (int y = window.top; y < window.bottom; ++y) {
    for (int x = window.left; x < window.right; ++x) {
      const std::size_t cell = first_cell + std::size_t{1} * (y - window.top) * window.get_width() + (x - window.left);
      const auto [red, green, blue, gradient] = means.colors[cell];
      const float brightness = max(red, max(green, blue));
      if (gradient == 0 || brightness < min_level || brightness > max_level) continue;
      const float z =
          heights.at(min(x * ratio + ratio / 2, heights.width - 1), min(y * ratio + ratio / 2, heights.height - 1));
      const std::optional<Vec2f> position =
          project_to_fractions(view.frame, get_frame_position(view.frame, x, y, shift, z));
      if (!position) continue;
      samples.push_back({LogColor{std::log(red + level_offset), std::log(green + level_offset),
                                  std::log(blue + level_offset), std::log(gradient / (green + level_offset))},
                         compute_shared_terms(view, position->x, position->y), position->x, position->y,
                         y * map_window.right + x, max(square(square(means.agreements[cell])), min_weight)});
    }
  }
  return samples;
}

/// Returns the views that have bounds, by the Z-order of their centers. The regions have that order too, so a rank's
/// part of the views is mostly what its regions need.
std::vector<int> list_views_in_z_order(const MapLayout& layout) {
  std::vector<int> view_indices = list_overlapping_views(layout, pad_window({}, 1 << 29));
  std::ranges::stable_sort(view_indices, {}, [&](int view_index) {
    const auto [left, top, right, bottom] = layout.views[view_index].frame.bounds;
    const std::int64_t x = (left + right) / 2, y = (top + bottom) / 2;
    std::int64_t key = 0;
    for (int bit = 0; (x | y) >> bit > 0; ++bit) key |= ((x >> bit & 1) | (y >> bit & 1) << 1) << 2 * bit;
    return key;
  });
  return view_indices;
}

/// Samples the views in `view_indices`, and returns their concatenated results.
CellMeans sample_photos(const Context& context, const MapLayout& layout, const Field& heights, MapImageCache& cache,
                        std::span<const int> view_indices, int shift, auto get_window) {
  CellMeans means;
  double sampled_count = 0;
  const auto sample_photo = [&](int view_index, const MapImageCache::Images& images) {
    context.report_progress("color levelling", sampled_count++ / static_cast<double>(view_indices.size()));
    if (is_empty(get_window(view_index))) return;
    Scratch scratch(context.get_arena());
    const auto plane = allocate_plane<Float4>(scratch, get_window(view_index));
    const auto agreements = allocate_plane<float>(scratch, plane.window);
    // A sample has one height, from which a slope deviates by up to half its side.
    DeviceDepths depths = images.depths;
    depths.absolute_tolerance = narrow(std::ldexp(layout.grid.cell_size, shift - 1));
    launch(context, get_grid(plane.window),
           SampleColors{layout.views[view_index].frame, depths, images.photo, heights, shift, plane, agreements});
    means.colors.append_range(download_plane(context, plane).values);
    means.agreements.append_range(download_plane(context, agreements).values);
  };
  cache.for_each_view(view_indices, MapImageCache::Contents::depth_and_photo, sample_photo);
  return means;
}

// This reads the photos of all views that have bounds, so the cache knows afterwards which ones have masks.
std::vector<ViewLevels> sample_view_colors(const Context& context, const MapLayout& layout, const Field& heights,
                                           MapImageCache& cache, const MapRanks& ranks, const Window& map_window,
                                           int shift) {
  const auto get_window = [&](int view_index) {
    return intersect(coarsen_window(layout.views[view_index].frame.bounds, shift), map_window);
  };
  const std::vector<int> view_indices = list_views_in_z_order(layout);
  const auto [begin, end] = get_rank_range(*ranks.communicator, view_indices.size());
  const std::span local_indices = std::span(view_indices).subspan(begin, end - begin);
  CellMeans means = sample_photos(context, layout, heights, cache, local_indices, shift, get_window);
  Array<std::uint8_t> has_mask;
  for (const int i : local_indices) has_mask.push_back(cache.has_mask(i) ? 1 : 0);
  has_mask = ranks.gather_values("has-mask", std::move(has_mask));
  means = {ranks.gather_values("cell-colors", std::move(means.colors)),
           ranks.gather_values("cell-agreements", std::move(means.agreements))};

  std::vector<std::size_t> first_cells = {0};
  for (std::size_t i = 0; i < view_indices.size(); ++i) {
    cache.set_has_mask(view_indices[i], has_mask[i] != 0);
    first_cells.push_back(first_cells.back() + count_cells(get_window(view_indices[i])));
  }
  std::vector<ViewLevels> views(layout.views.size());
  context.threads().for_each(view_indices.size(), [&](std::size_t i) {
    const int view_index = view_indices[i];
    views[view_index].samples = list_color_samples(layout, layout.views[view_index], means, first_cells[i],
                                                   get_window(view_index), map_window, shift);
  });
  return views;
}

/// Shifts the offsets so that the median view keeps its exposure, its white balance and its sharpness.
void center_view_offsets(std::span<ViewLevels> views) {
  std::array<std::vector<float>, 4> offsets;
  for (const ViewLevels& view : views) {
    for (int i = 0; i < 4; ++i) offsets.at(i).push_back(view.samples.empty() ? NAN : view.offset[i]);
  }
  auto& [red, green, blue, gradient] = offsets;
  for (std::vector<float>* values : {&green, &gradient})
    texturing::center_log_gains(*values, std::vector<float>(views.size()));
  for (std::vector<float>* values : {&red, &blue}) texturing::center_log_gains(*values, green);
  for (std::size_t i = 0; i < views.size(); ++i) views[i].offset = LogColor{red[i], green[i], blue[i], gradient[i]};
}

/// Lowers all offsets if the brightest percent of the samples would be clipped. Automatic exposure makes that common:
/// the median view of a wood overexposes the road next to it.
void protect_highlights(std::span<ViewLevels> views, const SharedLevels& shared) {
  // A sample is a mean, so some of its pixels are brighter.
  constexpr float max_level = 230;
  std::vector<float> inputs, outputs;
  for (const ViewLevels& view : views) {
    for (const ColorSample& sample : view.samples) {
      const LogColor output = sample.value + view.offset + shared.get_correction(sample.terms);
      inputs.push_back(max(sample.value[0], max(sample.value[1], sample.value[2])));
      outputs.push_back(max(output[0], max(output[1], output[2])));
    }
  }
  // Highlights that are already near the limit in the photos may stay there.
  const float excess = compute_quantile(outputs, 0.99) - max(std::log(max_level), compute_quantile(inputs, 0.99));
  for (ViewLevels& view : views) view.offset -= max(excess, 0.f) * LogColor{1, 1, 1, 0};
}

}  // namespace

ColorLevels estimate_color_levels(const Context& context, const MapLayout& layout, const Plane<float>& coarse_heights,
                                  MapImageCache& cache, const MapRanks& ranks) {
  // Noise also raises the gradients, so a high value says less than a low one.
  constexpr float min_sharpness = 0.4f, max_sharpness = 1.25f;
  const int shift = choose_sample_shift(layout);
  const Window map_window = coarsen_window({0, 0, layout.grid.width, layout.grid.height}, shift);
  std::vector<ViewLevels> views =
      sample_view_colors(context, layout, {coarse_heights, layout.coarse_shift}, cache, ranks, map_window, shift);
  const SharedLevels shared = solve_view_levels(context.threads(), views, count_cells(map_window));
  center_view_offsets(views);
  protect_highlights(views, shared);

  constexpr int node_count = gain_lattice_side * gain_lattice_side;
  std::vector<Float4> gains(views.size() * node_count);
  std::vector<float> sharpness(views.size());
  context.threads().for_each(views.size(), [&](std::size_t i) {
    sharpness[i] = clamp(std::exp(-views[i].offset[3]), min_sharpness, max_sharpness);
    if (is_empty(layout.views[i].frame.bounds)) return;
    for (int node = 0; node < node_count; ++node) {
      const auto to_fraction = [](int index) { return static_cast<float>(index) / (gain_lattice_side - 1); };
      const SharedTerms terms = compute_shared_terms(layout.views[i], to_fraction(node % gain_lattice_side),
                                                     to_fraction(node / gain_lattice_side));
      const LogColor sum = views[i].offset + shared.get_correction(terms) + views[i].lattice.at(node);
      gains[i * node_count + node] = {std::exp(sum[0]), std::exp(sum[1]), std::exp(sum[2]), 0};
    }
  });
  return {{context, gains}, std::move(sharpness)};
}

}  // namespace rayknit::ortho
