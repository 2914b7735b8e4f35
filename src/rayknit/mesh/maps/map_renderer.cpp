#include "rayknit/mesh/maps/map_renderer.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "rayknit/mesh/maps/colors.h"
#include "rayknit/mesh/maps/coverage.h"
#include "rayknit/mesh/maps/heights.h"

namespace rayknit::ortho {

struct MapMemoryPlan {
  int region_size;
  std::size_t cache_bytes, read_count;
};

namespace {

/// The bytes of a region's two images, of the encoder's copies, and of their overviews.
constexpr std::size_t host_bytes_per_cell = 24;

std::size_t find_max_reading_bytes(const MapViews& views) {
  std::size_t bytes = 1;
  for (const MapView& view : views.views) bytes = max(bytes, MapImageCache::estimate_reading_bytes(view));
  return bytes;
}

/// Returns the number of views that are read in parallel within a quarter of the host's memory.
std::size_t choose_read_count(const Context& context, const MapViews& views, std::size_t host_memory) {
  return clamp(host_memory / 4 / find_max_reading_bytes(views), 1, 2 * context.threads().count());
}

/// Returns the device memory of a region, with the arena's spare capacity.
std::size_t estimate_region_bytes(const MapLayout& layout, int region_size) {
  const Window window = intersect({0, 0, region_size, region_size}, {0, 0, layout.grid.width, layout.grid.height});
  const std::size_t height_cell_count = count_cells(get_height_window(layout, get_color_support(layout, window)));
  // The planes of the heights are the slots, the layer, the medians and the result. Those of the colors, which are the
  // sums and the result, reuse the memory of all but the last.
  const std::size_t value_count =
      height_cell_count + max((height_slot_count + 2) * height_cell_count, height_cell_count + 6 * count_cells(window));
  return sizeof(float) * value_count / 4 * 5;
}

/// Returns the memory that color levelling needs on the host, and the coarse planes and the gains on the device.
std::size_t estimate_global_bytes(const MapLayout& layout) {
  constexpr std::size_t bytes_per_sample = 80, samples_per_view = 4096, max_sample_count = 2'000'000;
  return 32 * layout.coarse_heights.pixels() + 2 * sizeof(Float4) * square(gain_lattice_side) * layout.views.size() +
         bytes_per_sample * min(samples_per_view * layout.views.size(), max_sample_count);
}

MapMemoryPlan plan_map_memory(const Context& context, const MapViews& views, const MapLayout& layout,
                              const MapRenderOptions& options) {
  // Larger regions only save reading the views at their borders again, which a cache of all views does too.
  constexpr int cached_region_size = 2048, max_region_size = 8192;
  std::size_t total_view_bytes = 0, max_view_bytes = 1;
  for (std::size_t i = 0; i < views.views.size(); ++i) {
    const std::size_t bytes = MapImageCache::estimate_resident_bytes(views.views[i], layout.views[i].photo_reduction);
    total_view_bytes += bytes;
    max_view_bytes = max(max_view_bytes, bytes);
  }
  const std::size_t reading_bytes = find_max_reading_bytes(views), global_bytes = estimate_global_bytes(layout);
  const std::size_t budget = context.on_gpu() ? options.device_memory : options.host_memory;
  std::size_t read_count = choose_read_count(context, views, options.host_memory);
  const auto get_host_bytes = [&](int size) {
    return global_bytes + read_count * reading_bytes + host_bytes_per_cell * count_cells({0, 0, size, size});
  };
  const auto get_device_bytes = [&](int size) {
    return estimate_region_bytes(layout, size) + (context.on_gpu() ? global_bytes : get_host_bytes(size));
  };
  const auto fits = [&](int size, std::size_t cache_bytes) {
    return get_host_bytes(size) <= options.host_memory && get_device_bytes(size) + cache_bytes <= budget;
  };
  while (read_count > 1 && !fits(min_region_size, read_count * max_view_bytes)) --read_count;
  if (!fits(min_region_size, max_view_bytes)) {
    throw InputError(fmt::format(
        "rendering maps with one photo and {0} x {0} cells at a time needs {1} MiB, and {2} MiB may be used; raise "
        "`memory`",
        min_region_size,
        (max(get_host_bytes(min_region_size), get_device_bytes(min_region_size) + max_view_bytes) >> 20) + 1,
        min(budget, options.host_memory) >> 20));
  }
  int size = fits(cached_region_size, total_view_bytes) ? cached_region_size : max_region_size;
  while (size > min_region_size && !fits(size, max(read_count * max_view_bytes, min(total_view_bytes, budget / 4))))
    size /= 2;
  return {size, budget - get_device_bytes(size), read_count};
}

/// Returns whether the interpolated coverage can reach one half within a window of level 0.
bool has_coverage(const Image<float>& mask, int coarse_shift, const Window& window) {
  const auto [left, top, right, bottom] =
      intersect(pad_window(coarsen_window(window, coarse_shift), 1), {0, 0, mask.width, mask.height});
  for (int y = top; y < bottom; ++y) {
    if (std::ranges::max(std::span(&mask.at(left, y), right - left)) >= 0.5f) return true;
  }
  return false;
}

}  // namespace

struct MapRenderer::State {
  State(const Context& render_context, const MapViews& views, const MapRenderOptions& render_options)
      : context(render_context),
        options(render_options),
        layout(compute_map_layout(context, views, options.resolution_m,
                                  choose_read_count(context, views, options.host_memory), options.ranks)),
        coverage(compute_map_coverage(context, layout)),
        memory(plan_map_memory(context, views, layout, options)),
        coarse_heights(context, layout.coarse_heights),
        coverage_mask(context, coverage.mask),
        cache(context, views, layout, memory.cache_bytes, memory.read_count) {
    if (options.has_colors) levels = estimate_color_levels(context, layout, coarse_heights.get(), cache, options.ranks);
    plan_regions();
  }

  void plan_regions() {
    // With fewer, the ranks' times would differ much. Smaller regions read more views again at their borders.
    constexpr std::size_t min_regions_per_rank = 2;
    const Communicator& communicator = *options.ranks.communicator;
    double max_size = memory.region_size;
    communicator.all_reduce_min({&max_size, 1});
    const auto map_size = static_cast<int>(std::bit_ceil<unsigned>(max(layout.grid.width, layout.grid.height)));
    for (memory.region_size = static_cast<int>(max_size);; memory.region_size /= 2) {
      regions.clear();
      append_regions(0, 0, map_size);
      if (communicator.size() == 1 || memory.region_size == min_region_size ||
          regions.size() >= min_regions_per_rank * communicator.size())
        return;
    }
  }

  void append_regions(int left, int top, int size) {
    const Window window =
        intersect({left, top, left + size, top + size}, {0, 0, layout.grid.width, layout.grid.height});
    if (is_empty(window) || !has_coverage(coverage.mask, layout.coarse_shift, window)) return;
    if (size <= memory.region_size) return regions.push_back(window);
    for (int i = 0; i < 4; ++i) append_regions(left + i % 2 * size / 2, top + i / 2 * size / 2, size / 2);
  }

  [[nodiscard]] Image<float> store_heights(const Field& heights, const Window& window) const {
    Scratch scratch(context.get_arena());
    const auto output = allocate_plane<float>(scratch, window);
    const double unit = options.meters_per_height_unit;
    // Rounding to about 1/32 of a pixel's footprint loses nothing, and halves the compressed size.
    const double step = std::exp2(std::floor(std::log2(layout.ground_sample_distance / unit)) - 4);
    launch(context, get_grid(window),
           StoreHeights{.heights = heights,
                        .coverage = {coverage_mask.get(), layout.coarse_shift},
                        .offset = narrow(step * std::round(layout.grid.base_height / unit / step)),
                        .scale = narrow(layout.grid.cell_size / unit),
                        .step = narrow(step),
                        .no_data = dsm_no_data,
                        .output = output});
    return download_plane(context, output);
  }

  [[nodiscard]] Photo render_colors(const Field& heights, const Window& window) {
    Scratch scratch(context.get_arena());
    const ColorSums sums = compute_color_sums(context, layout, levels, cache, heights, window, scratch);
    const auto output = allocate_plane<Rgba>(scratch, window);
    launch(context, get_grid(window), StoreColors{sums, {coverage_mask.get(), layout.coarse_shift}, output});
    return download_plane(context, output);
  }

  const Context& context;
  MapRenderOptions options;
  MapLayout layout;
  MapCoverage coverage;
  MapMemoryPlan memory;
  DevicePlane coarse_heights, coverage_mask;
  MapImageCache cache;
  ColorLevels levels;
  std::vector<Window> regions;
};

MapRenderer::MapRenderer(const Context& context, const MapViews& views, const MapRenderOptions& options)
    : state_(std::make_unique<State>(context, views, options)) {}

MapRenderer::~MapRenderer() = default;

const MapLayout& MapRenderer::get_layout() const { return state_->layout; }

double MapRenderer::get_covered_area() const { return state_->coverage.area; }

int MapRenderer::get_median_overlap() const { return state_->coverage.median_overlap; }

std::vector<Window> MapRenderer::list_regions() const { return state_->regions; }

// A region's time grows with the cells that each view has in it.
RankRange MapRenderer::get_local_region_range() const {
  std::vector<std::size_t> preceding_costs = {0};
  for (const Window& region : state_->regions) {
    std::size_t cost = count_cells(region);
    for (const PlacedView& view : state_->layout.views) cost += count_cells(intersect(view.frame.bounds, region));
    preceding_costs.push_back(preceding_costs.back() + cost);
  }
  const auto [begin, end] = get_rank_range(*state_->options.ranks.communicator, preceding_costs.back());
  const auto find_region = [&](std::size_t cost) -> std::size_t {
    return std::ranges::lower_bound(preceding_costs, cost) - preceding_costs.begin();
  };
  return {find_region(begin), find_region(end)};
}

RenderedRegion MapRenderer::render_region(const Window& window) {
  State& state = *state_;
  Scratch scratch(state.context.get_arena());
  const Field heights = compute_heights(state.context, state.layout, state.coarse_heights.get(), state.cache,
                                        get_color_support(state.layout, window), scratch);
  RenderedRegion region;
  if (state.options.has_heights) region.heights = state.store_heights(heights, window);
  if (state.options.has_colors) region.colors = state.render_colors(heights, window);
  return region;
}

}  // namespace rayknit::ortho
