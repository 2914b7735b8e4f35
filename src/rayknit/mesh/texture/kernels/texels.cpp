// The texturing kernels that work in the atlases.

#include "rayknit/mesh/texture/kernels/sampling.h"

namespace rayknit::RAYKNIT_TARGET {
namespace {

using texturing::cell_size;
using texturing::tile_size;

constexpr int tile_texel_count = tile_size * tile_size;
constexpr int tile_cell_count = tile_texel_count / (cell_size * cell_size);
static_assert(tile_size == 16 && cell_size == 4, "positions in a tile are computed by shifts");

/// Returns the barycentric coordinates of the triangle's point that is nearest to (x, y).
DEVICE Vec3<Real> find_nearest_point(const Float4Pack& u, const Float4Pack& v, Real x, Real y) {
  const Real dx[3] = {u.x - x, u.y - x, u.z - x}, dy[3] = {v.x - y, v.y - y, v.z - y};
  const Vec3<Real> areas = cross(Vec3<Real>{dx[0], dx[1], dx[2]}, Vec3<Real>{dy[0], dy[1], dy[2]});
  Vec3<Real> nearest = (1.f / (areas.x + areas.y + areas.z)) * areas;
  const Mask is_inside = nearest.x >= 0.f && nearest.y >= 0.f && nearest.z >= 0.f && nearest.x + nearest.y < 2.f;
  if (!any(!is_inside)) return nearest;
  Real min_squared_distance = select(is_inside, Real(-1.f), Real(1e30f));
  UNROLL
  for (int i = 0; i < 3; ++i) {
    const int j = (i + 1) % 3;
    const Vec2<Real> corner{dx[i], dy[i]}, edge{dx[j] - dx[i], dy[j] - dy[i]};
    const Real t = clamp(-dot(corner, edge) / squared_norm(edge), 0.f, 1.f);
    const Real squared_distance = squared_norm(Vec2<Real>{corner.x + t * edge.x, corner.y + t * edge.y});
    Real weights[3] = {0.f, 0.f, 0.f};
    weights[i] = 1.f - t;
    weights[j] = t;
    nearest = select_vector(squared_distance < min_squared_distance, {weights[0], weights[1], weights[2]}, nearest);
    min_squared_distance = min(squared_distance, min_squared_distance);
  }
  return nearest;
}

/// Returns the triangle that contains (x, y), or else the nearest within the padding, or else a negative value.
template <int spacing>
DEVICE Int find_nearest_triangle(const texturing::LocateTexels<spacing>& kernel, const texturing::AtlasTile& tile,
                                 Real x, Real y) {
  Real min_distance = static_cast<float>(texturing::chart_padding);
  Int nearest = -1;
  for (int i = tile.triangle_begin; i < tile.triangle_end; ++i) {
    const int index = kernel.triangle_lists[i];
    const texturing::AtlasTriangle& triangle = kernel.atlas_triangles[index];
    // The bounding box limits the distances from the edges' lines at acute corners.
    const Float4& box = triangle.bounds;
    Real distance = max(max(box.x - x, x - box.z), max(box.y - y, y - box.w));
    UNROLL
    for (const Float4& edge : triangle.edges) distance = max(edge.x * x + (edge.y * y + edge.z), distance);
    nearest = select(distance < min_distance, Int(index), nearest);
    min_distance = min(distance, min_distance);
  }
  return nearest;
}

/// `is_in_view` is false where the point is occluded, or where there is none.
DEVICE ViewPoint observe_surface_point(const texturing::SurfacePoints& points, int offset,
                                       const texturing::ViewGeometry& view) {
  const Int packed_normal = load(points.normals + offset);
  const Vec3<Real> position{load(points.coordinates[0] + offset), load(points.coordinates[1] + offset),
                            load(points.coordinates[2] + offset)};
  const Vec3<Real> normal = Real(1.f / 127) * (unpack_color(packed_normal) - Vec3<Real>{128.f, 128.f, 128.f});
  ViewPoint point = project_to_view(view, position, normal);
  point.is_in_view = point.is_in_view && packed_normal != 0;
  if (any(point.is_in_view)) point.is_in_view = point.is_in_view && !is_occluded(view, point);
  return point;
}

}  // namespace

template <int spacing>
DEVICE void run(const texturing::LocateTexels<spacing>& kernel, const Lanes& at) {
  constexpr int side = tile_size / spacing, side_bits = spacing == 1 ? 4 : 2;
  const texturing::AtlasTile& tile = kernel.tiles[at.y];
  const Real x = to_real(tile.x + (at.x & (side - 1)) * spacing) + 0.5f * spacing;
  const Real y = to_real(tile.y + (at.x >> side_bits) * spacing) + 0.5f * spacing;
  const Int nearest = find_nearest_triangle(kernel, tile, x, y), index = max(nearest, Int(0));
  const Float4Pack v = gather_atlas_member(&kernel.atlas_triangles->v, index);
  const Vec3<Real> barycentric = find_nearest_point(gather_atlas_member(&kernel.atlas_triangles->u, index), v, x, y);
  const Real weights[3] = {barycentric.x, barycentric.y, barycentric.z};
  Vec3<Real> position{0.f, 0.f, 0.f}, color{0.f, 0.f, 0.f};
  UNROLL
  for (int i = 0; i < 3; ++i) {
    const Float4Pack vertex = gather_float4(kernel.vertices, gather(kernel.triangles, index * 3 + i));
    position = position + weights[i] * Vec3<Real>{vertex.x, vertex.y, vertex.z};
    color = color + weights[i] * unpack_color(to_bits(vertex.w));
  }
  const int offset = at.y * side * side + at.first;
  store(kernel.points.coordinates[0] + offset, position.x);
  store(kernel.points.coordinates[1] + offset, position.y);
  store(kernel.points.coordinates[2] + offset, position.z);
  store(kernel.points.normals + offset, select(nearest < 0, Int(0), to_bits(v.w)));
  if constexpr (spacing == 1) {
    store(kernel.points.chart_view_indices + offset,
          to_bits(gather_atlas_member(kernel.atlas_triangles->edges, index).w));
  } else {
    // The hidden part of a seen triangle is better filled from the cells around it than from the vertices.
    const Real alpha = select((to_bits(v.w) & texturing::is_seen_flag) != 0, Real(4.f), Real(255.f));
    store(kernel.vertex_colors + offset, select(nearest < 0, Int(0), pack_color_with_alpha(color, alpha)));
  }
}

DEVICE void run(const texturing::SampleCells& kernel, const Lanes& at) {
  const texturing::TileEntry entry = kernel.entries[at.y];
  const ViewPoint point =
      observe_surface_point(kernel.points, entry.tile_index * tile_cell_count + at.first, kernel.view);
  const auto [color, reliability] =
      sample_bilinear(kernel.reliable_cells, to_cell_coordinate(point.x), to_cell_coordinate(point.y));
  // The distance does not enter this weight, so that one near view cannot outvote the others.
  const Real alpha = select(point.is_in_view, reliability * sqrt(sqrt(point.cosine)), Real(0.f));
  store(kernel.samples + entry.list_index * tile_cell_count + at.first,
        pack_color_with_alpha(apply_gain(kernel.gain, color), alpha));
}

DEVICE void run(const texturing::ComputeConsensus& kernel, const Lanes& at) {
  // The first iteration gives the mean, the next ones approach the geometric median, and the last ones give samples
  // beyond `consensus_distance` no influence (the Geman-McClure loss).
  constexpr int median_iteration_count = 4, iteration_count = 7;
  constexpr float consensus_distance = 80;
  const texturing::AtlasTile& tile = kernel.tiles[at.y];
  Vec3<Real> mean{0.f, 0.f, 0.f};
  Real weight_sum = 0.f;
  for (int iteration = 0; iteration < iteration_count; ++iteration) {
    Vec3<Real> sum{0.f, 0.f, 0.f};
    weight_sum = 0.f;
    for (int i = tile.view_begin; i < tile.view_end; ++i) {
      const Int sample = load(kernel.samples + i * tile_cell_count + at.first);
      const Vec3<Real> color = unpack_color(sample);
      const Real squared_distance = dot(color - mean, color - mean) * (1 / square(consensus_distance));
      Real weight = raise_to_fourth_power(get_channel(sample, 3));
      if (iteration > median_iteration_count) {
        weight /= square(1.f + squared_distance);
      } else if (iteration > 0) {
        weight /= sqrt(0.01f + squared_distance);
      }
      sum = sum + weight * color;
      weight_sum += weight;
    }
    mean = (1.f / max(weight_sum, 1e-20f)) * sum;
  }
  const Int color = select(weight_sum > 0.f, pack_color_with_alpha(mean, 255.f),
                           load(kernel.vertex_colors + at.y * tile_cell_count + at.first));
  const Int index = (tile.stack_y / cell_size + (at.x >> 2)) * kernel.consensus.width + tile.x / cell_size + (at.x & 3);
  scatter(kernel.consensus.pixels, index, color, at.inside);
}

DEVICE void run(const texturing::MarkCharts& kernel, WarpItem chart) {
  const texturing::CellRectangle rectangle = kernel.rectangles[chart.item];
  for (int y = rectangle.y; y < rectangle.y + rectangle.height; ++y) {
    for (int x = get_rank_in_warp(); x < rectangle.width; x += warp_size)
      kernel.chart_ids[y * kernel.width + rectangle.x + x] = chart.item + 1;
  }
}

DEVICE void run(const texturing::FillCells& kernel, const Lanes& at) {
  const int width = kernel.input.width, offset = at.y * width + at.first;
  const Int center = load(kernel.input.pixels + offset), chart_id = load(kernel.chart_ids + offset);
  const Mask is_filled = at.inside && shift_right(center, 24) != 255 && chart_id != 0;
  Int result = center;
  if (any(is_filled)) {
    Vec3<Real> sum{0.f, 0.f, 0.f};
    Real weight_sum = 0.f;
    NO_UNROLL
    for (int i = 0; i < 9; ++i) {
      const int y = at.y + (i / 3 - 1) * kernel.stride, dx = (i % 3 - 1) * kernel.stride;
      if (y < 0 || y >= kernel.input.height) continue;
      const int neighbor_offset = y * width + at.first + dx;
      const Int color = load(kernel.input.pixels + neighbor_offset);
      const Mask is_valid = at.x + dx > -1 && at.x + dx < width && load(kernel.chart_ids + neighbor_offset) == chart_id;
      const Real weight = select(is_valid, get_channel(color, 3), Real(0.f));
      sum = sum + weight * unpack_color(color);
      weight_sum += weight;
    }
    const Int mean = pack_color_with_alpha((1.f / weight_sum) * sum, clamp(weight_sum * (1.f / 9), 1.f, 254.f));
    result = select(is_filled && weight_sum > 0.f, mean, center);
  }
  store(kernel.output.pixels + offset, result, at.inside);
}

DEVICE void run(const texturing::AccumulateTexels& kernel, const Lanes& at) {
  const int offset = kernel.entries[at.y].tile_index * tile_texel_count + at.first;
  const ViewPoint point = observe_surface_point(kernel.points, offset, kernel.view);
  if (!any(point.is_in_view)) return;
  const auto [correction, reliability] =
      sample_bilinear(kernel.corrections, to_cell_coordinate(point.x), to_cell_coordinate(point.y));
  const Mask is_chart_view = load(kernel.points.chart_view_indices + offset) == kernel.view_index;
  const Real view_weight =
      select(is_chart_view, Real(kernel.dominance), Real(1.f)) * square(kernel.density_scale * point.density);
  const Real weight =
      select(point.is_in_view, view_weight * raise_to_fourth_power(reliability * (1.f / 255)), Real(0.f));
  // After leveling, a view with less than this fraction of the previous views' weight changes no color.
  constexpr float min_weight_fraction = 1.f / 32;
  if (!any(weight > min_weight_fraction * load(kernel.sums.values[3] + offset))) return;
  // This compensates for the bilinear interpolation of the atlas by a renderer.
  constexpr float sharpening = 0.75f;
  const Vec3<Real> color = apply_gain(kernel.gain, sample_bicubic(kernel.photo, point.x, point.y, sharpening)) +
                           Real(1 / texturing::correction_scale) * (correction - Vec3<Real>{128.f, 128.f, 128.f});
  const Real terms[4] = {weight * color.x, weight * color.y, weight * color.z, weight};
  UNROLL
  for (int i = 0; i < 4; ++i) store(kernel.sums.values[i] + offset, load(kernel.sums.values[i] + offset) + terms[i]);
}

DEVICE void run(const texturing::ResolveTexels& kernel, const Lanes& at) {
  const int width = kernel.output.width;
  const int tile_index = kernel.tile_indices[at.y / tile_size * (width / tile_size) + at.first / tile_size];
  Vec3<Real> color{0.f, 0.f, 0.f};
  Mask is_seen = false;
  if (tile_index >= 0) {
    const int offset = tile_index * tile_texel_count + at.y % tile_size * tile_size + at.first % tile_size;
    const auto load_sum = [&](int i) ALWAYS_INLINE { return load(kernel.sums.values[i] + offset); };
    is_seen = load_sum(3) > 1e-35f;
    color = (1.f / load_sum(3)) * Vec3<Real>{load_sum(0), load_sum(1), load_sum(2)};
  }
  if (any(!is_seen)) {
    const Real y = to_cell_coordinate(static_cast<float>(kernel.first_row + at.y));
    color =
        select_vector(is_seen, color, sample_bilinear(kernel.consensus, to_cell_coordinate(to_real(at.x)), y).color);
  }
  store(kernel.output.pixels + at.y * width + at.first, pack_color_with_alpha(color, 255.f), at.inside);
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_KERNEL(texturing::LocateTexels<1>);
RAYKNIT_KERNEL(texturing::LocateTexels<rayknit::texturing::cell_size>);
RAYKNIT_KERNEL(texturing::SampleCells);
RAYKNIT_KERNEL(texturing::ComputeConsensus);
RAYKNIT_KERNEL(texturing::MarkCharts);
RAYKNIT_KERNEL(texturing::FillCells);
RAYKNIT_KERNEL(texturing::AccumulateTexels);
RAYKNIT_KERNEL(texturing::ResolveTexels);
