#include "rayknit/mesh/texture/atlas_layout.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "rayknit/mesh/texture/rectangle_packing.h"

namespace rayknit::texturing {
namespace {

/// A triangle in the plane of its chart.
struct FlatTriangle {
  std::int32_t index;
  std::array<Vec2f, 3> corners;
};

struct FlatBounds {
  Vec2f lower{INFINITY, INFINITY}, upper{-INFINITY, -INFINITY};

  explicit FlatBounds(std::span<const FlatTriangle> triangles) {
    for (const FlatTriangle& triangle : triangles) {
      for (const auto [x, y] : triangle.corners) {
        lower = {min(lower.x, x), min(lower.y, y)};
        upper = {max(upper.x, x), max(upper.y, y)};
      }
    }
  }
  [[nodiscard]] float get_width() const { return upper.x - lower.x; }
  [[nodiscard]] float get_height() const { return upper.y - lower.y; }
  [[nodiscard]] float get_padded_area() const {
    return (get_width() + 2 * chart_padding) * (get_height() + 2 * chart_padding);
  }
};

/// A part of a chart that is packed as one rectangle. Its corners are relative to that rectangle.
struct FlatChart {
  std::span<FlatTriangle> triangles;
  Vec2<int> cell_counts;
  int view_index = no_view;
};

void transform_corners(std::span<FlatTriangle> triangles, auto transform) {
  for (FlatTriangle& triangle : triangles) {
    for (Vec2f& corner : triangle.corners) corner = transform(corner);
  }
}

/// Projects a chart's triangles, and returns the scale that gives them the pixels of their best views in total.
float flatten_chart(const Mesh& mesh, const Chart& chart, const TriangleViews& triangle_views,
                    std::vector<FlatTriangle>& triangles) {
  constexpr float max_scale = 1.5f;
  float area = 0, best_area = 0;
  triangles.reserve(chart.triangle_indices.size());
  // In ascending order, the triangles' data are close in memory.
  std::vector<std::int32_t> indices = chart.triangle_indices;
  std::ranges::sort(indices);
  for (const int index : indices) {
    const auto project_corner = [&](int i) {
      return chart.projection.project(mesh.vertices[mesh.triangles[index][i]].position);
    };
    const auto [a, b, c] =
        triangles.emplace_back(FlatTriangle{index, {project_corner(0), project_corner(1), project_corner(2)}}).corners;
    area += abs(compute_front_area(a, b, c));
    best_area += triangle_views.get_pixel_area(index);
  }
  return clamp(sqrt(best_area / area), 1.f, max_scale);
}

/// Moves the triangles into a padded rectangle that is at least as wide as it is high, as the packing prefers.
FlatChart move_into_rectangle(std::span<FlatTriangle> triangles, const FlatBounds& bounds, float max_side) {
  const bool is_rotated = bounds.get_height() > bounds.get_width();
  const float width = max(bounds.get_width(), bounds.get_height()),
              height = min(bounds.get_width(), bounds.get_height());
  const float scale = min(max_side / width, 1.f);
  transform_corners(triangles, [&](Vec2f corner) {
    const Vec2f offset = is_rotated ? Vec2f{corner.y - bounds.lower.y, bounds.upper.x - corner.x}
                                    : Vec2f{corner.x - bounds.lower.x, corner.y - bounds.lower.y};
    return Vec2f{scale * offset.x + chart_padding, scale * offset.y + chart_padding};
  });
  const auto count_cells = [&](float side) {
    return static_cast<int>(std::ceil((min(scale * side, max_side) + 2 * chart_padding) / cell_size));
  };
  return {triangles, {count_cells(width), count_cells(height)}};
}

/// Bisects the triangles while they exceed `max_side`, or while that saves enough texels, and appends the parts.
void split_chart(std::span<FlatTriangle> triangles, const FlatBounds& bounds, float max_side,
                 std::vector<FlatChart>& flat_charts) {
  // A new seam must save this fraction of the rectangle, and at least the area of a few tiles.
  constexpr float min_saved_fraction = 0.1f, min_saved_area = 16 * tile_size * tile_size;
  const bool is_too_large = max(bounds.get_width(), bounds.get_height()) > max_side;
  if (triangles.size() > 1 && (is_too_large || bounds.get_padded_area() > 2 * min_saved_area)) {
    const auto axis = bounds.get_width() > bounds.get_height() ? &Vec2f::x : &Vec2f::y;
    const auto is_in_first_half = [&](const FlatTriangle& triangle) {
      const auto& [a, b, c] = triangle.corners;
      return a.*axis + b.*axis + c.*axis < 1.5f * (bounds.lower.*axis + bounds.upper.*axis);
    };
    const std::ptrdiff_t first_count = std::clamp<std::ptrdiff_t>(
        std::stable_partition(triangles.begin(), triangles.end(), is_in_first_half) - triangles.begin(), 1,
        std::ssize(triangles) - 1);
    const std::span first = triangles.first(first_count), second = triangles.subspan(first_count);
    const FlatBounds first_bounds(first), second_bounds(second);
    const float saved_area =
        bounds.get_padded_area() - first_bounds.get_padded_area() - second_bounds.get_padded_area();
    if (is_too_large || saved_area > max(min_saved_fraction * bounds.get_padded_area(), min_saved_area)) {
      split_chart(first, first_bounds, max_side, flat_charts);
      split_chart(second, second_bounds, max_side, flat_charts);
      return;
    }
  }
  flat_charts.push_back(move_into_rectangle(triangles, bounds, max_side));
}

/// Returns the factor on all charts that keeps them within what viewers can load.
double compute_resolution_scale(const TriangleViews& triangle_views, int atlas_size) {
  constexpr double max_atlas_count = 64, max_texel_count = 0x1p32;
  // Charts cover about this fraction of an atlas.
  constexpr double fill_fraction = 0.5;
  double total_area = 0;
  for (const ClusterCandidates& cluster : triangle_views.clusters)
    total_area += std::reduce(std::begin(cluster.pixel_areas), std::end(cluster.pixel_areas));
  return min(std::sqrt(fill_fraction * min(max_atlas_count * atlas_size * atlas_size, max_texel_count) / total_area),
             1.);
}

AtlasTriangle make_atlas_triangle(const FlatTriangle& flat, Vec3f area_vector, bool is_seen, int view_index,
                                  int first_row) {
  const auto [a, b, c] = flat.corners;
  const float orientation = compute_front_area(a, b, c) < 0 ? -1 : 1;
  const auto make_edge = [&](Vec2f from, Vec2f to) {
    const Vec2f normal{from.y - to.y, to.x - from.x};
    const Vec2f unit_normal = scale_vector(orientation / max(sqrt(squared_norm(normal)), 1e-10f), normal);
    return Float4{unit_normal.x, unit_normal.y, -dot(unit_normal, from), std::bit_cast<float>(view_index)};
  };
  const Vec3f normal = (127 / max(norm(area_vector), 1e-30f)) * area_vector;
  const auto to_byte = [](float value) { return static_cast<int>(clamp(value, -127, 127) + 128.5f); };
  const int packed_normal = to_byte(normal.x) | to_byte(normal.y) << 8 | to_byte(normal.z) << 16 | has_triangle_flag |
                            (is_seen ? is_seen_flag : 0);
  const FlatBounds bounds({&flat, 1});
  return {.edges = {make_edge(a, b), make_edge(b, c), make_edge(c, a)},
          .bounds = {bounds.lower.x, bounds.lower.y, bounds.upper.x, bounds.upper.y},
          .u = {a.x, b.x, c.x, std::bit_cast<float>(first_row)},
          .v = {a.y, b.y, c.y, std::bit_cast<float>(packed_normal)}};
}

/// Returns the triangles of a chart in its atlas, with one copy of each of their vertices.
TexturedPart make_chart_part(const Mesh& mesh, std::span<const FlatTriangle> triangles, Vec2f atlas_size) {
  struct VertexCopy {
    std::int32_t source_index = -1, index = 0;
  };
  // The table has linear probing. Its size exceeds the number of corners, and is about eight times that of vertices.
  const int table_bits = std::bit_width(3 * triangles.size());
  std::vector<VertexCopy> copies(std::size_t{1} << table_bits);
  TexturedPart part;
  part.triangles.reserve(triangles.size());
  for (const FlatTriangle& flat : triangles) {
    Triangle& triangle = part.triangles.emplace_back(mesh.triangles[flat.index]);
    for (const Vec2f* corner = flat.corners.data(); std::int32_t& v : triangle) {
      std::size_t slot = static_cast<std::uint32_t>(v) * 0x9e3779b1U >> (32 - table_bits);
      while (copies[slot].source_index >= 0 && copies[slot].source_index != v) slot = (slot + 1) & (copies.size() - 1);
      if (copies[slot].source_index < 0) {
        copies[slot] = {v, static_cast<std::int32_t>(part.vertices.size())};
        part.vertices.push_back({mesh.vertices[v].position, {corner->x / atlas_size.x, corner->y / atlas_size.y}});
      }
      v = copies[slot].index;
      ++corner;
    }
  }
  return part;
}

/// Concatenates the charts of each atlas.
void assemble_parts(const Threads& threads, std::span<const FlatChart> flat_charts,
                    std::span<const TexturedPart> chart_parts, const RectanglePacking& packing, AtlasLayout& layout) {
  struct Offsets {
    std::size_t vertex = 0, triangle = 0;
  };
  std::vector<Offsets> totals(layout.atlases.size()), offsets;
  for (std::size_t i = 0; i < flat_charts.size(); ++i) {
    const auto [atlas_index, x, y] = packing.rectangles[i];
    layout.atlases[atlas_index].chart_rectangles.push_back(
        {x, y, flat_charts[i].cell_counts.x, flat_charts[i].cell_counts.y});
    offsets.push_back(totals[atlas_index]);
    totals[atlas_index].vertex += chart_parts[i].vertices.size();
    totals[atlas_index].triangle += chart_parts[i].triangles.size();
  }
  layout.parts.resize(totals.size());
  for (std::size_t i = 0; i < totals.size(); ++i) {
    layout.parts[i].vertices.resize(totals[i].vertex);
    layout.parts[i].triangles.resize(totals[i].triangle);
    layout.atlases[i].triangle_indices.resize(totals[i].triangle);
  }
  threads.for_each(flat_charts.size(), [&](std::size_t i) {
    const int atlas_index = packing.rectangles[i].page_index;
    TexturedPart& part = layout.parts[atlas_index];
    std::ranges::copy(chart_parts[i].vertices, &part.vertices[offsets[i].vertex]);
    const auto first = static_cast<std::int32_t>(offsets[i].vertex);
    for (std::size_t k = 0; const auto [a, b, c] : chart_parts[i].triangles) {
      part.triangles[offsets[i].triangle + k] = {first + a, first + b, first + c};
      layout.atlases[atlas_index].triangle_indices[offsets[i].triangle + k] = flat_charts[i].triangles[k].index;
      ++k;
    }
  });
}

}  // namespace

AtlasLayout compute_atlas_layout(const Threads& threads, const Mesh& mesh, std::span<const Chart> charts,
                                 const TriangleViews& triangle_views, int max_atlas_size) {
  const int atlas_size = max_atlas_size / tile_size * tile_size;
  AtlasLayout layout;
  layout.resolution_scale = compute_resolution_scale(triangle_views, atlas_size);
  std::vector<std::vector<FlatTriangle>> flat_triangles(charts.size());
  std::vector<std::vector<FlatChart>> chart_parts(charts.size());
  threads.for_each(charts.size(), [&](std::size_t i) {
    const float scale =
        narrow(layout.resolution_scale) * flatten_chart(mesh, charts[i], triangle_views, flat_triangles[i]);
    transform_corners(flat_triangles[i], [&](Vec2f corner) { return scale_vector(scale, corner); });
    split_chart(flat_triangles[i], FlatBounds(flat_triangles[i]), static_cast<float>(atlas_size - 2 * chart_padding),
                chart_parts[i]);
    for (FlatChart& part : chart_parts[i]) part.view_index = charts[i].projection.view_index;
  });

  // In the triangles' spatial order, an atlas needs few views.
  std::vector<FlatChart> flat_charts;
  for (const std::vector<FlatChart>& parts : chart_parts) flat_charts.append_range(parts);
  std::ranges::sort(flat_charts, {}, [](const FlatChart& chart) { return chart.triangles.front().index; });
  std::vector<Vec2<int>> sizes(flat_charts.size());
  std::ranges::transform(flat_charts, sizes.begin(), &FlatChart::cell_counts);
  const RectanglePacking packing = pack_rectangles(sizes, atlas_size / cell_size, tile_size / cell_size);
  layout.width = packing.page_width * cell_size;
  for (int first_row = 0; const int page_height : packing.page_heights) {
    layout.atlases.push_back({first_row, page_height * cell_size});
    first_row += page_height * cell_size;
  }

  layout.triangles.resize(mesh.triangles.size());
  std::vector<TexturedPart> textured_charts(flat_charts.size());
  threads.for_each(flat_charts.size(), [&](std::size_t i) {
    const PackedRectangle& rectangle = packing.rectangles[i];
    transform_corners(flat_charts[i].triangles, [&](Vec2f corner) {
      return Vec2f{corner.x + static_cast<float>(rectangle.x * cell_size),
                   corner.y + static_cast<float>(rectangle.y * cell_size)};
    });
    for (const FlatTriangle& flat : flat_charts[i].triangles) {
      layout.triangles[flat.index] =
          make_atlas_triangle(flat, compute_area_vector(mesh, flat.index), triangle_views.is_seen(flat.index),
                              flat_charts[i].view_index, layout.atlases[rectangle.page_index].first_row);
    }
    textured_charts[i] = make_chart_part(
        mesh, flat_charts[i].triangles,
        {static_cast<float>(layout.width), static_cast<float>(layout.atlases[rectangle.page_index].height)});
  });
  assemble_parts(threads, flat_charts, textured_charts, packing, layout);
  return layout;
}

}  // namespace rayknit::texturing
