#include "rayknit/mesh/texture/charts.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <ranges>

#include "rayknit/mesh/raster/projection.h"
#include "rayknit/mesh/texture/footprints.h"

namespace rayknit::texturing {
namespace {

constexpr int no_chart = -1;
/// A triangle joins no chart that gives it more than this multiple of the texels that it needs.
constexpr float max_area_ratio = 8;
/// An unseen triangle has smooth colors. It needs no texel under this many pixel footprints, nor more than this count.
constexpr float unseen_texel_footprints = 2, unseen_texel_count = 256;

/// Charts are grown in parallel, each within this many consecutive triangles.
constexpr std::size_t chart_region_size = 16384;

/// What the builders of all regions share.
struct ChartInput {
  const Mesh& mesh;
  const MeshAdjacency& adjacency;
  const TriangleViews& triangle_views;
  std::vector<ChartProjection> view_projections;
};

/// Grows charts from the triangles with the most pixels, and then merges small charts into their neighbors.
class ChartBuilder {
 public:
  /// The builder ignores all but `triangle_count` triangles from `first_index` on. `charts` are those it starts with.
  ChartBuilder(const Threads& threads, const ChartInput& input, std::size_t first_index, std::size_t triangle_count,
               std::vector<Chart> charts = {})
      : mesh_(input.mesh),
        adjacency_(input.adjacency),
        triangle_views_(input.triangle_views),
        view_projections_(input.view_projections),
        first_index_(first_index),
        chart_indices_(triangle_count, no_chart),
        charts_(std::move(charts)) {
    threads.for_each(charts_.size(), [&](std::size_t i) { assign_triangles(charts_[i], static_cast<int>(i)); });
  }

  void grow_view_charts(std::span<const std::int32_t> seeds, std::span<const ViewExposure> exposures) {
    // A triangle joins a chart that gives it this fraction of the pixels of its best view, apart from a few.
    constexpr float min_area_fraction = 0.75f;
    constexpr float area_slack = 4;
    for (const int seed : seeds) {
      if (get_chart_index(seed) != no_chart) continue;
      const int view_index = find_unoccluded_view(seed, exposures);
      if (view_index == no_view) continue;
      const ChartProjection& projection = view_projections_[view_index];
      grow_chart(seed, projection, [&](int triangle_index) {
        const float area = compute_usable_area(projection, triangle_index);
        const float best_area = triangle_views_.get_pixel_area(triangle_index);
        return area > 0 && area + area_slack > min_area_fraction * best_area &&
               area - area_slack < max_area_ratio * best_area;
      });
    }
  }

  /// Covers the triangles that are occluded in every suitable view. `footprints` has a length for each vertex.
  void grow_planar_charts(std::span<const std::int32_t> seeds, std::span<const float> footprints) {
    for (const int seed : seeds) {
      if (get_chart_index(seed) != no_chart) continue;
      const Vec3f area_vector = compute_area_vector(mesh_, seed);
      const float area = norm(area_vector);
      const Vec3f normal = std::isnormal(area) ? (1 / area) * area_vector : Vec3f{0, 0, 1};
      const float scale = triangle_views_.is_seen(seed)
                              ? sqrt(triangle_views_.get_pixel_area(seed) / area)
                              : 1 / max(unseen_texel_footprints * footprints[mesh_.triangles[seed][0]],
                                        sqrt(compute_squared_length(seed) / unseen_texel_count));
      grow_chart(seed, make_planar_projection(get_corner(seed, 0), normal, scale), [&](int triangle_index) {
        return triangle_index == seed || fits_planar_chart(triangle_index, normal, scale);
      });
    }
  }

  void merge_small_charts() {
    // A larger chart hardly ever fits a neighbor's projection.
    constexpr std::size_t max_triangle_count = 128;
    std::vector<int> order(charts_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](int i) { return charts_[i].triangle_indices.size(); });
    for (const int chart_index : order) {
      if (charts_[chart_index].triangle_indices.size() > max_triangle_count) continue;
      const int target_index = find_merge_target(chart_index);
      if (target_index == no_chart) continue;
      assign_triangles(charts_[chart_index], target_index);
      charts_[target_index].triangle_indices.append_range(std::exchange(charts_[chart_index].triangle_indices, {}));
    }
  }

  std::vector<Chart> release_charts() {
    std::erase_if(charts_, [](const Chart& chart) { return chart.triangle_indices.empty(); });
    return std::move(charts_);
  }

 private:
  [[nodiscard]] bool contains(int triangle_index) const {
    return triangle_index - first_index_ < chart_indices_.size();
  }
  [[nodiscard]] int get_chart_index(int triangle_index) const { return chart_indices_[triangle_index - first_index_]; }

  void assign_triangles(const Chart& chart, int chart_index) {
    for (const int triangle_index : chart.triangle_indices) chart_indices_[triangle_index - first_index_] = chart_index;
  }

  static ChartProjection make_planar_projection(Vec3f origin, Vec3f normal, float scale) {
    const Vec3f right = normalized(cross(normal, abs(normal.x) < 0.6f ? Vec3f{1, 0, 0} : Vec3f{0, 1, 0}));
    return {{transposed(Mat3f{scale * right, scale * cross(right, normal), {0, 0, 0}}), origin, 0, 0}, no_view, scale};
  }

  /// Returns the triangle's candidate with the most detail in which nothing occludes it, or no_view.
  [[nodiscard]] int find_unoccluded_view(int triangle_index, std::span<const ViewExposure> exposures) const {
    int best_index = no_view;
    float best_score = 0;
    for (int slot = 0; slot < candidate_count; ++slot) {
      const Candidate candidate = triangle_views_.get_candidate(triangle_index, slot);
      const float score = candidate.score * square(square(exposures[candidate.view_index].sharpness));
      if (score <= best_score || !triangle_views_.is_unoccluded(triangle_index, candidate.view_index)) continue;
      best_score = score;
      best_index = candidate.view_index;
    }
    return best_index;
  }

  [[nodiscard]] Vec3f get_corner(int triangle_index, int corner) const {
    return mesh_.vertices[mesh_.triangles[triangle_index][corner]].position;
  }

  /// Returns the square of the triangle's longest edge.
  [[nodiscard]] float compute_squared_length(int triangle_index) const {
    const Vec3f a = get_corner(triangle_index, 0), b = get_corner(triangle_index, 1), c = get_corner(triangle_index, 2);
    return max(max(dot(b - a, b - a), dot(c - b, c - b)), dot(a - c, a - c));
  }

  [[nodiscard]] bool fits_planar_chart(int triangle_index, Vec3f normal, float scale) const {
    // These are lax, since most such triangles are largely hidden.
    constexpr float min_cosine = 0.1f, min_area_fraction = 0.4f;
    const Vec3f area_vector = compute_area_vector(mesh_, triangle_index);
    const float area = square(scale) * dot(area_vector, normal),
                best_area = triangle_views_.get_pixel_area(triangle_index);
    return dot(area_vector, normal) > min_cosine * norm(area_vector) && area >= min_area_fraction * best_area &&
           area < max_area_ratio * max(best_area, unseen_texel_count);
  }

  /// Returns the triangle's signed area in the chart, or NaN if a corner is behind the view or far outside it.
  [[nodiscard]] float compute_projected_area(const ChartProjection& chart, int triangle_index) const {
    std::array<Vec2f, 3> corners{};
    const auto width = static_cast<float>(chart.projection.width), height = static_cast<float>(chart.projection.height);
    for (int i = 0; i < 3; ++i) {
      const Vec3f position = get_corner(triangle_index, i);
      const Vec2f corner = corners.at(i) = chart.project(position);
      const bool is_near_image = abs(corner.x - width / 2) < width && abs(corner.y - height / 2) < height;
      if (chart.view_index != no_view && !(is_near_image && chart.compute_depth(position) > 0)) return NAN;
    }
    return compute_front_area(corners[0], corners[1], corners[2]);
  }

  /// Returns the area, or a value that is not positive if the triangle could overlap others in the chart.
  [[nodiscard]] float compute_usable_area(const ChartProjection& chart, int triangle_index) const {
    if (chart.view_index != no_view && !triangle_views_.is_unoccluded(triangle_index, chart.view_index)) return 0;
    return compute_projected_area(chart, triangle_index);
  }

  /// Adds the chart of the triangles that are connected to `seed` and satisfy `is_accepted`, if there are any.
  void grow_chart(int seed, const ChartProjection& projection, auto is_accepted) {
    std::vector<std::int32_t> triangle_indices;
    const auto visit_triangle = [&](int triangle_index) {
      if (!contains(triangle_index) || get_chart_index(triangle_index) != no_chart || !is_accepted(triangle_index))
        return;
      chart_indices_[triangle_index - first_index_] = static_cast<int>(charts_.size());
      triangle_indices.push_back(triangle_index);
    };
    visit_triangle(seed);
    for (std::size_t i = 0; i < triangle_indices.size(); ++i) {
      for (const int neighbor : adjacency_.neighbors[triangle_indices[i]]) visit_triangle(neighbor);
    }
    if (!triangle_indices.empty()) charts_.push_back({projection, std::move(triangle_indices)});
  }

  /// Returns the texels of detail that a triangle loses in a chart. It may be NaN.
  [[nodiscard]] float compute_detail_loss(const ChartProjection& chart, int triangle_index) const {
    // A triangle that overlaps others shows their colors. That is right for a hidden crevice, but only a small one.
    constexpr float overlap_penalty = 2;
    const float best_area = triangle_views_.get_pixel_area(triangle_index);
    if (const float area = compute_usable_area(chart, triangle_index); area > 0) return max(best_area - area, 0.f);
    if (std::isnan(compute_projected_area(chart, triangle_index))) return NAN;
    const float scale = chart.scale / chart.compute_depth(get_corner(triangle_index, 0));
    return overlap_penalty * max(best_area, 0.25f * compute_squared_length(triangle_index) * square(scale));
  }

  /// Returns the adjacent chart in which the chart's triangles lose least, if that is less than the seam costs.
  [[nodiscard]] int find_merge_target(int chart_index) const {
    // A seam's edge repeats a vertex and is padded on both sides, which takes the bytes of about this many texels.
    constexpr float seam_edge_cost = 32;
    const std::vector<std::int32_t>& triangle_indices = charts_[chart_index].triangle_indices;
    std::vector<int> adjacent_indices;
    for (const int triangle_index : triangle_indices) {
      for (const int neighbor : adjacency_.neighbors[triangle_index]) {
        if (contains(neighbor) && get_chart_index(neighbor) != chart_index)
          adjacent_indices.push_back(get_chart_index(neighbor));
      }
    }
    std::ranges::sort(adjacent_indices);
    int best_index = no_chart;
    float best_gain = 0;
    for (auto begin = adjacent_indices.begin(), end = begin; begin != adjacent_indices.end(); begin = end) {
      end = std::upper_bound(begin, adjacent_indices.end(), *begin);
      float gain = seam_edge_cost * static_cast<float>(end - begin + 1);
      for (std::size_t i = 0; i < triangle_indices.size() && gain > best_gain; ++i)
        gain -= compute_detail_loss(charts_[*begin].projection, triangle_indices[i]);
      if (!(gain > best_gain)) continue;
      best_gain = gain;
      best_index = *begin;
    }
    return best_index;
  }

  const Mesh& mesh_;
  const MeshAdjacency& adjacency_;
  const TriangleViews& triangle_views_;
  std::span<const ChartProjection> view_projections_;
  std::size_t first_index_;
  std::vector<int> chart_indices_;
  std::vector<Chart> charts_;
};

/// Returns the triangle indices in [begin, end), sorted by the descending binary exponent of their pixel areas.
std::vector<std::int32_t> order_by_magnitude(const TriangleViews& triangle_views, std::size_t begin, std::size_t end) {
  constexpr std::size_t exponent_count = 256;
  const auto get_key = [&](std::size_t i) {
    return ~std::bit_cast<std::uint32_t>(triangle_views.get_pixel_area(i)) >> 23 & (exponent_count - 1);
  };
  std::vector<std::size_t> starts(exponent_count);
  for (std::size_t i = begin; i < end; ++i) ++starts[get_key(i)];
  std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), std::size_t{0});
  std::vector<std::int32_t> order(end - begin);
  for (std::size_t i = begin; i < end; ++i) order[starts[get_key(i)]++] = static_cast<std::int32_t>(i);
  return order;
}

}  // namespace

std::vector<Chart> compute_charts(const Threads& threads, const Mesh& mesh, const MeshAdjacency& adjacency,
                                  std::span<const TextureView> views, const TriangleViews& triangle_views,
                                  std::span<const ViewExposure> exposures) {
  ChartInput input{mesh, adjacency, triangle_views, {}};
  for (int i = 0; const TextureView& view : views) {
    input.view_projections.push_back({meshing::make_mesh_projection(view.camera, view.camera_from_world, mesh.origin),
                                      i++, narrow(std::sqrt(view.camera.fx * view.camera.fy))});
  }
  const Array<float> footprints = compute_pixel_footprints(threads, mesh, views);
  std::vector<std::vector<Chart>> region_charts(mesh.triangles.size() / chart_region_size + 1);
  threads.for_each_chunk(mesh.triangles.size(), chart_region_size, [&](std::size_t begin, std::size_t end) {
    const std::vector<std::int32_t> seeds = order_by_magnitude(triangle_views, begin, end);
    ChartBuilder builder(threads, input, begin, end - begin);
    builder.grow_view_charts(seeds, exposures);
    builder.grow_planar_charts(seeds, footprints);
    builder.merge_small_charts();
    region_charts[begin / chart_region_size] = builder.release_charts();
  });
  // The first merges join the neighbors of some charts, which then have longer seams with one of them. These also cross
  // the regions' borders.
  ChartBuilder builder(threads, input, 0, mesh.triangles.size(),
                       region_charts | std::views::join | std::views::as_rvalue | std::ranges::to<std::vector>());
  builder.merge_small_charts();
  return builder.release_charts();
}

}  // namespace rayknit::texturing
