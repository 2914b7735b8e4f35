#include "rayknit/mesh/maps/layout.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "rayknit/core/disjoint_sets.h"
#include "rayknit/core/partition.h"
#include "rayknit/core/statistics.h"
#include "rayknit/mesh/maps/windows.h"

namespace rayknit::ortho {
namespace {

/// The number of samples along the longer side of a depth map.
constexpr int depth_sample_side = 64;

struct MapExtent {
  double west = INFINITY, south = INFINITY, east = -INFINITY, north = -INFINITY;

  void add_point(double x, double y) { *this = {min(west, x), min(south, y), max(east, x), max(north, y)}; }
};

/// A view in map coordinates.
struct ViewGeometry {
  /// The distance in pixels between the samples of the depth map.
  int stride = 1;
  /// It is zero if no sample is usable.
  double median_depth = 0;
  /// The pixel (x, y), with centers at integers, shows camera_position + depth * ray_from_pixel * (x, y, 1).
  Mat3d ray_from_pixel = {};
  Vec3d camera_position = {};
  /// The horizontal scale of the map projection.
  double scale = 1;
  double min_height = 0, median_height = 0;
  MapExtent extent = {};
};

/// A view with a regular sample of its depth map.
struct SampledView : ViewGeometry {
  /// Zero marks a pixel that has no depth, or that maps do not use.
  Image<float> depths = {};

  /// Calls visit(ray, depth) for every sample.
  void for_each_sample(auto visit) {
    for (int y = 0; y < depths.height; ++y) {
      for (int x = 0; x < depths.width; ++x)
        visit(ray_from_pixel * cast<double>(Vec3<int>{x * stride + stride / 2, y * stride + stride / 2, 1}),
              depths.at(x, y));
    }
  }
};

void sample_depths(const Image<float>& depths, SampledView& view) {
  view.stride = min((max(depths.width, depths.height) - 1) / depth_sample_side + 1, min(depths.width, depths.height));
  view.depths = Image<float>(depths.width / view.stride, depths.height / view.stride);
  for (int y = 0; y < view.depths.height; ++y) {
    for (int x = 0; x < view.depths.width; ++x) {
      const float depth = depths.at(x * view.stride + view.stride / 2, y * view.stride + view.stride / 2);
      view.depths.at(x, y) = std::isfinite(depth) ? max(depth, 0.f) : 0;
    }
  }
}

double compute_median_depth(const Image<float>& depths) {
  std::vector<float> values;
  std::ranges::copy_if(depths.values, std::back_inserter(values), [](float depth) { return depth > 0; });
  return compute_median(values);
}

/// Linearizes the map projection at the center of what the view shows.
void set_map_geometry(const MapViews& views, const MapView& view, SampledView& sampled) {
  const Pinhole& camera = view.camera;
  const Pose world_from_camera = view.camera_from_world.inverse();
  const Vec3d center = world_from_camera * Vec3d{0, 0, sampled.median_depth};
  const auto differentiate = [&](Vec3d step) {
    return 0.5 * (views.convert_to_map(center + step) - views.convert_to_map(center - step));
  };
  const Mat3d jacobian{differentiate({1, 0, 0}), differentiate({0, 1, 0}), differentiate({0, 0, 1})};
  const Mat3d camera_from_pixel{{1 / camera.fx, 0, 0}, {0, 1 / camera.fy, 0}, camera.ray({0.5, 0.5})};
  sampled.ray_from_pixel = jacobian * world_from_camera.rotation.matrix() * camera_from_pixel;
  sampled.camera_position = views.convert_to_map(center) + jacobian * (world_from_camera.translation - center);
  sampled.scale = sqrt(abs(determinant(jacobian)));
}

bool is_steeper_than(Vec3d ray, double slope) { return -ray.z > slope * sqrt(square(ray.x) + square(ray.y)); }

/// Returns the connected components of the samples. Neighbors are connected if their depths are similar.
std::vector<int> label_depth_components(const Image<float>& depths) {
  // Adjacent samples are 1/64 of the view apart, so this allows a slope of about 3.
  constexpr float max_relative_step = 0.05f;
  DisjointSets sets(depths.pixels());
  for (int y = 0; y < depths.height; ++y) {
    for (int x = 0; x < depths.width; ++x) {
      const auto connect = [&](int column, int row) {
        if (abs(depths.at(column, row) - depths.at(x, y)) < max_relative_step * depths.at(x, y))
          sets.merge_sets(y * depths.width + x, row * depths.width + column);
      };
      if (x > 0) connect(x - 1, y);
      if (y > 0) connect(x, y - 1);
    }
  }
  std::vector<int> labels(depths.pixels());
  for (std::size_t i = 0; i < labels.size(); ++i) labels[i] = sets.find_root(i);
  return labels;
}

/// Sets the median height and the minimum one. False matches, as in moving foliage, are small patches at any depth.
/// Those below all large surfaces would dig pits and extend the map, since no other view contradicts them there.
void compute_height_limits(SampledView& view) {
  constexpr int min_component_size = 24;
  // This allows for what lies between the samples, as a fraction of the depth.
  constexpr double relative_margin = 0.05;
  const std::vector<int> labels = label_depth_components(view.depths);
  std::vector<int> sizes(labels.size());
  for (const int label : labels) ++sizes[label];
  std::vector<double> heights;
  double min_height = INFINITY;
  view.for_each_sample([&, label = labels.begin()](Vec3d ray, float depth) mutable {
    const bool is_in_large_component = sizes[*label++] >= min_component_size;
    if (depth == 0) return;
    heights.push_back(view.camera_position.z + depth * ray.z);
    if (is_in_large_component) min_height = min(min_height, heights.back());
  });
  view.median_height = compute_median(heights);
  view.min_height = min(min_height, view.median_height) - relative_margin * view.median_depth;
}

/// Sets the extent of the measured points, and of the steep rays at their median height: those may show water.
void compute_view_extent(SampledView& view) {
  view.for_each_sample([&](Vec3d ray, float depth) {
    if (depth == 0 && !is_steeper_than(ray, 1)) return;
    const double distance = depth > 0 ? depth : (view.median_height - view.camera_position.z) / ray.z;
    view.extent.add_point(view.camera_position.x + distance * ray.x, view.camera_position.y + distance * ray.y);
  });
}

SampledView sample_view(const MapViews& views, int view_index) {
  // More distant points are outliers, or have too few pixels to be worth their area.
  constexpr double max_relative_depth = 5;
  SampledView view;
  sample_depths(views.read_depth(view_index), view);
  view.median_depth = compute_median_depth(view.depths);
  if (view.median_depth == 0) return {};
  set_map_geometry(views, views.views[view_index], view);
  view.for_each_sample([&](Vec3d ray, float& depth) {
    if (!is_steeper_than(ray, min_ray_slope) || depth > max_relative_depth * view.median_depth) depth = 0;
  });
  view.median_depth = compute_median_depth(view.depths);
  if (view.median_depth == 0) return {};
  compute_height_limits(view);
  view.for_each_sample([&](Vec3d ray, float& depth) {
    if (view.camera_position.z + depth * ray.z < view.min_height) depth = 0;
  });
  compute_view_extent(view);
  return view;
}

/// Returns the views of all ranks. Those in `local_views` are this rank's.
std::vector<SampledView> gather_sampled_views(const MapRanks& ranks, std::span<const SampledView> local_views) {
  struct Header {
    ViewGeometry geometry;
    int width, height;
  };
  Array<Header> headers;
  Array<float> depths;
  for (const SampledView& view : local_views) {
    headers.push_back({view, view.depths.width, view.depths.height});
    depths.append_range(view.depths.values);
  }
  depths = ranks.gather_values("depth-samples", std::move(depths));
  std::vector<SampledView> views;
  auto next_depth = depths.begin();
  for (const auto& [geometry, width, height] : ranks.gather_values("view-geometry", std::move(headers))) {
    Image<float>& image = views.emplace_back(geometry, Image<float>(width, height)).depths;
    next_depth = std::ranges::copy_n(next_depth, std::ssize(image.values), image.values.begin()).in;
  }
  return views;
}

std::vector<SampledView> sample_views(const Context& context, const MapViews& views, std::size_t read_count,
                                      const MapRanks& ranks) {
  const RankRange range = get_rank_range(*ranks.communicator, views.views.size());
  std::vector<SampledView> sampled(range.end - range.begin);
  // Each task reads several maps, one at a time.
  const std::size_t batch_size = 16 * read_count;
  for (std::size_t begin = 0; begin < sampled.size(); begin += batch_size) {
    context.report_progress("map layout", static_cast<double>(begin) / static_cast<double>(sampled.size()));
    context.threads().for_each(read_count, [&](std::size_t task) {
      for (std::size_t i = begin + task; i < min(begin + batch_size, sampled.size()); i += read_count)
        sampled[i] = sample_view(views, static_cast<int>(range.begin + i));
    });
  }
  if (ranks.communicator->size() > 1) sampled = gather_sampled_views(ranks, sampled);
  if (std::ranges::all_of(sampled, [](const SampledView& view) { return view.median_depth == 0; })) {
    throw EmptyResult(
        fmt::format("none of the {} depth maps has a point more than 15 degrees below the horizon, so there is "
                    "nothing to map; an orthophoto and a DSM need photos from above",
                    sampled.size()));
  }
  return sampled;
}

double get_photo_focal_length(const MapView& view) {
  const Pinhole camera = view.photo_camera.paraxial();
  return sqrt(camera.fx * camera.fy);
}

/// `scale` converts lengths on the ground to those of the map projection.
double choose_cell_size(double resolution_m, double ground_sample_distance, double scale) {
  // Smaller cells would multiply the files' size and add nothing.
  constexpr double max_magnification = 8;
  if (resolution_m == 0) {
    const double digit = std::pow(10., 1 - std::floor(std::log10(scale * ground_sample_distance)));
    return std::floor(scale * ground_sample_distance * digit) / digit;
  }
  if (resolution_m * max_magnification < scale * ground_sample_distance) {
    throw InputError(
        fmt::format("`resolution_m` is {}, and a pixel of the photos covers {:.3g} m; it must be at least 1/{} of that",
                    resolution_m, scale * ground_sample_distance, max_magnification));
  }
  return resolution_m;
}

/// Returns a view's extent with a margin for the points between its samples.
MapExtent pad_extent(const MapExtent& extent) {
  const double margin = 0.04 * max(extent.east - extent.west, extent.north - extent.south);
  return {extent.west - margin, extent.south - margin, extent.east + margin, extent.north + margin};
}

MapGrid make_grid(std::span<const SampledView> views, double cell_size, double base_height) {
  // The arithmetic on cell coordinates needs some spare bits, and the files' tile lists must fit in memory.
  constexpr double max_side = 1 << 22, max_cell_count = 0x1p40;
  MapExtent extent;
  for (const SampledView& view : views) {
    if (view.median_depth == 0) continue;
    const auto [west, south, east, north] = pad_extent(view.extent);
    extent.add_point(west, south);
    extent.add_point(east, north);
  }
  const double west = cell_size * std::floor(extent.west / cell_size);
  const double north = cell_size * std::ceil(extent.north / cell_size);
  const double width = (extent.east - west) / cell_size + 1, height = (north - extent.south) / cell_size + 1;
  if (!(max(width, height) <= max_side && width * height <= max_cell_count)) {
    throw InputError(
        fmt::format("the map would have {:.0f} x {:.0f} cells of {} m, which is too many; raise "
                    "`resolution_m`",
                    width, height, cell_size));
  }
  return {west, north, cell_size, static_cast<int>(width), static_cast<int>(height), base_height};
}

Vec3d convert_to_grid(const MapGrid& grid, Vec3d point) {
  return (1 / grid.cell_size) * Vec3d{point.x - grid.west, grid.north - point.y, point.z - grid.base_height};
}

PlacedView place_view(const MapLayout& layout, const MapView& view, const SampledView& sampled) {
  constexpr int min_photo_side = 8;
  const MapGrid& grid = layout.grid;
  const auto [west, south, east, north] = pad_extent(sampled.extent);
  const Vec3d first = convert_to_grid(grid, {west, north, 0}), last = convert_to_grid(grid, {east, south, 0});
  const Window bounds{static_cast<int>(first.x), static_cast<int>(first.y), static_cast<int>(last.x) + 1,
                      static_cast<int>(last.y) + 1};
  const Mat3d ray_from_pixel = (1 / grid.cell_size) * Mat3d{{1, 0, 0}, {0, -1, 0}, {0, 0, 1}} * sampled.ray_from_pixel;
  const Vec3d position = convert_to_grid(grid, sampled.camera_position) - Vec3d{1. * bounds.left, 1. * bounds.top, 0};
  const double focal_length = get_photo_focal_length(view);
  const double reduction = std::round(grid.cell_size * focal_length / (sampled.scale * sampled.median_depth));
  const int max_reduction = max(min(view.photo_camera.width, view.photo_camera.height) / min_photo_side, 1);
  return {.frame = {.projection = {cast<float>(inverse(ray_from_pixel)), cast<float>(position), view.camera.width,
                                   view.camera.height},
                    .bounds = bounds,
                    .nominal_distance = narrow(focal_length * layout.ground_sample_distance / grid.cell_size)},
          .ray_from_pixel = cast<float>(ray_from_pixel),
          .min_z = narrow((sampled.min_height - grid.base_height) / grid.cell_size),
          .photo_reduction = static_cast<int>(clamp(reduction, 1, max_reduction))};
}

/// `sample_spacing` is the distance between the samples of a depth map, in cells.
int choose_coarse_shift(const MapLayout& layout, double sample_spacing) {
  // This bounds the memory of the coarse planes. It is reached by a long diagonal corridor.
  constexpr std::size_t max_coarse_cell_count = std::size_t{1} << 23;
  int shift = max(static_cast<int>(std::lround(std::log2(sample_spacing))), layout.height_shift + selection_shift);
  while (count_cells(coarsen_window({0, 0, layout.grid.width, layout.grid.height}, shift)) > max_coarse_cell_count)
    ++shift;
  return shift;
}

Image<float> average_sample_heights(const MapLayout& layout, std::span<SampledView> views) {
  const Window window = coarsen_window({0, 0, layout.grid.width, layout.grid.height}, layout.coarse_shift);
  Image<float> heights(window.right, window.bottom), counts(window.right, window.bottom);
  for (SampledView& view : views) {
    view.for_each_sample([&](Vec3d ray, float depth) {
      if (depth == 0) return;
      const Vec3d point = convert_to_grid(layout.grid, view.camera_position + depth * ray);
      const int x = static_cast<int>(point.x) >> layout.coarse_shift;
      const int y = static_cast<int>(point.y) >> layout.coarse_shift;
      heights.at(x, y) += narrow(point.z);
      ++counts.at(x, y);
    });
  }
  for (std::size_t i = 0; i < heights.pixels(); ++i)
    heights.values[i] = counts.values[i] > 0 ? heights.values[i] / counts.values[i] : no_height;
  return heights;
}

}  // namespace

MapLayout compute_map_layout(const Context& context, const MapViews& views, double resolution_m, std::size_t read_count,
                             const MapRanks& ranks) {
  std::vector<SampledView> sampled = sample_views(context, views, read_count, ranks);
  const auto compute_view_median = [&](auto get_value) {
    std::vector<double> values;
    for (std::size_t i = 0; i < sampled.size(); ++i) {
      if (sampled[i].median_depth > 0) values.push_back(get_value(views.views[i], sampled[i]));
    }
    return compute_median(values);
  };
  const double scale = compute_view_median([](const MapView&, const SampledView& view) { return view.scale; });
  const double base_height =
      compute_view_median([](const MapView&, const SampledView& view) { return std::round(view.median_height); });
  const double stride = compute_view_median([](const MapView&, const SampledView& view) { return view.stride; });

  MapLayout layout;
  layout.ground_sample_distance = compute_view_median([](const MapView& view, const SampledView& sample) {
    return sample.median_depth / get_photo_focal_length(view);
  });
  layout.depth_pixel_size = compute_view_median(
      [](const MapView& view, const SampledView& sample) { return sample.median_depth / view.camera.fx; });
  layout.grid = make_grid(sampled, choose_cell_size(resolution_m, layout.ground_sample_distance, scale), base_height);
  const double depth_pixel_cells = scale * layout.depth_pixel_size / layout.grid.cell_size;
  layout.height_shift = max(static_cast<int>(std::lround(std::log2(depth_pixel_cells))), 0);
  layout.coarse_shift = choose_coarse_shift(layout, stride * depth_pixel_cells);
  for (std::size_t i = 0; i < sampled.size(); ++i)
    layout.views.push_back(sampled[i].median_depth > 0 ? place_view(layout, views.views[i], sampled[i]) : PlacedView{});
  layout.coarse_heights = average_sample_heights(layout, sampled);
  return layout;
}

std::optional<Vec2f> project_to_fractions(const ViewFrame& frame, Vec3f position) {
  const auto [x, y, depth] = frame.projection.apply(position);
  const float u = (x / depth + 0.5f) / static_cast<float>(frame.projection.width);
  const float v = (y / depth + 0.5f) / static_cast<float>(frame.projection.height);
  if (!(depth > 0 && u > 0 && u < 1 && v > 0 && v < 1)) return std::nullopt;
  return Vec2f{u, v};
}

}  // namespace rayknit::ortho
