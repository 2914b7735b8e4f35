#include "rayknit/mesh/maps/coverage.h"

#include <algorithm>
#include <atomic>

#include "rayknit/core/statistics.h"
#include "rayknit/mesh/maps/heights.h"

namespace rayknit::ortho {
namespace {

using CellMask = Image<std::uint8_t>;

/// The numbers of views that contain each coarse cell, and of those whose ray is within 45 degrees of the vertical.
struct OverlapCounts {
  Image<int> all, steep;
};

OverlapCounts count_overlaps(const Threads& threads, const MapLayout& layout) {
  const Image<float>& heights = layout.coarse_heights;
  OverlapCounts counts{{heights.width, heights.height}, {heights.width, heights.height}};
  threads.for_each(layout.views.size(), [&](std::size_t i) {
    const ViewFrame& frame = layout.views[i].frame;
    const Window window =
        intersect(coarsen_window(frame.bounds, layout.coarse_shift), {0, 0, heights.width, heights.height});
    for (int y = window.top; y < window.bottom; ++y) {
      for (int x = window.left; x < window.right; ++x) {
        const Vec3f position = get_frame_position(frame, x, y, layout.coarse_shift, heights.at(x, y));
        if (!project_to_fractions(frame, position)) continue;
        std::atomic_ref(counts.all.at(x, y)).fetch_add(1, std::memory_order_relaxed);
        const Vec3f ray = frame.projection.camera_position - position;
        if (square(ray.z) > square(ray.x) + square(ray.y))
          std::atomic_ref(counts.steep.at(x, y)).fetch_add(1, std::memory_order_relaxed);
      }
    }
  });
  return counts;
}

/// Gives `value` to each cell within a square of `radius` around one that has it.
void spread_value(const Threads& threads, CellMask& mask, std::uint8_t value, int radius) {
  for (const Vec2<int> step : {Vec2<int>{1, 0}, Vec2<int>{0, 1}}) {
    const CellMask input = mask;
    threads.for_each(mask.height, [&](int y) {
      for (int x = 0; x < mask.width; ++x) {
        for (int i = -radius; i <= radius; ++i) {
          if (input.at(clamp(x + i * step.x, 0, mask.width - 1), clamp(y + i * step.y, 0, mask.height - 1)) == value)
            mask.at(x, y) = value;
        }
      }
    });
  }
}

/// Sets the cells that no path of unset cells connects to the border.
void fill_enclosed_cells(CellMask& mask) {
  CellMask is_enclosed(mask.width, mask.height);
  std::ranges::fill(is_enclosed.values, 1);
  std::vector<Vec2<int>> pending_cells;
  const auto visit = [&](int x, int y) {
    if (x < 0 || y < 0 || x >= mask.width || y >= mask.height || mask.at(x, y) != 0) return;
    if (std::exchange(is_enclosed.at(x, y), 0) != 0) pending_cells.push_back({x, y});
  };
  for (int i = 0; i < max(mask.width, mask.height); ++i) {
    visit(i, 0);
    visit(i, mask.height - 1);
    visit(0, i);
    visit(mask.width - 1, i);
  }
  while (!pending_cells.empty()) {
    const auto [x, y] = pending_cells.back();
    pending_cells.pop_back();
    visit(x - 1, y);
    visit(x + 1, y);
    visit(x, y - 1);
    visit(x, y + 1);
  }
  mask = std::move(is_enclosed);
}

/// Returns the fraction of the 3 x 3 cells around each cell that are set. Its contour at one half is a smooth outline,
/// without specks.
Image<float> blur_mask(const Threads& threads, const CellMask& mask) {
  Image<float> result(mask.width, mask.height);
  threads.for_each(mask.height, [&](int y) {
    for (int x = 0; x < mask.width; ++x) {
      int count = 0;
      for (int i = 0; i < 9; ++i)
        count += mask.at(clamp(x + i % 3 - 1, 0, mask.width - 1), clamp(y + i / 3 - 1, 0, mask.height - 1));
      result.at(x, y) = static_cast<float>(count) / 9;
    }
  });
  return result;
}

Image<float> crop_image(const Image<float>& image, const Window& window) {
  Image<float> result(window.get_width(), window.get_height());
  for (int y = 0; y < result.height; ++y)
    std::copy_n(&image.at(window.left, window.top + y), result.width, &result.at(0, y));
  return result;
}

/// `coarse_window` becomes the whole map.
void crop_layout(MapLayout& layout, const Window& coarse_window) {
  MapGrid& grid = layout.grid;
  const Window window = intersect(refine_window(coarse_window, layout.coarse_shift), {0, 0, grid.width, grid.height});
  grid.west += window.left * grid.cell_size;
  grid.north -= window.top * grid.cell_size;
  grid.width = window.get_width();
  grid.height = window.get_height();
  layout.coarse_heights = crop_image(layout.coarse_heights, coarse_window);
  for (PlacedView& view : layout.views) {
    Window& bounds = view.frame.bounds;
    if (is_empty(bounds)) continue;
    bounds = {bounds.left - window.left, bounds.top - window.top, bounds.right - window.left,
              bounds.bottom - window.top};
  }
}

}  // namespace

MapCoverage compute_map_coverage(const Context& context, MapLayout& layout) {
  // This closes the gaps between the samples of distant views.
  constexpr int closing_radius = 2;
  Image<float>& heights = layout.coarse_heights;
  CellMask mask(heights.width, heights.height);
  std::ranges::transform(heights.values, mask.values.begin(), [](float z) { return z > no_height; });
  const DevicePlane device_heights(context, heights);
  fill_height_holes(context, {device_heights.get(), layout.coarse_shift});
  heights = download_plane(context, device_heights.get());

  const OverlapCounts counts = count_overlaps(context.threads(), layout);
  for (std::size_t i = 0; i < mask.pixels(); ++i) mask.values[i] |= counts.steep.values[i] >= 2 ? 1 : 0;
  spread_value(context.threads(), mask, 1, closing_radius);
  spread_value(context.threads(), mask, 0, closing_radius);
  fill_enclosed_cells(mask);
  for (std::size_t i = 0; i < mask.pixels(); ++i) mask.values[i] &= counts.all.values[i] > 0 ? 1 : 0;

  const Image<float> weights = blur_mask(context.threads(), mask);
  std::vector<int> overlaps;
  Window covered_window;
  for (int y = 0; y < mask.height; ++y) {
    for (int x = 0; x < mask.width; ++x) {
      if (weights.at(x, y) < 0.5f) continue;
      overlaps.push_back(counts.all.at(x, y));
      add_cell(covered_window, x, y);
    }
  }
  if (overlaps.empty())
    throw InputError("`resolution_m` is too large for the area that the photos show; lower it, or leave it unset");
  crop_layout(layout, covered_window);
  const double area =
      square(std::ldexp(layout.grid.cell_size, layout.coarse_shift)) * static_cast<double>(overlaps.size());
  return {crop_image(weights, covered_window), area, compute_median(overlaps)};
}

}  // namespace rayknit::ortho
