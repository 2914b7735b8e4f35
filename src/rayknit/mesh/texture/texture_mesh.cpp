#include "rayknit/mesh/texture/texture_mesh.h"

#include <fmt/format.h>

#include <algorithm>

#include "rayknit/core/statistics.h"
#include "rayknit/mesh/texture/atlas_baker.h"
#include "rayknit/mesh/texture/vertex_colors.h"

namespace rayknit::texturing {
namespace {

/// A triangle has candidates on the host and on the device, a chart, atlas coordinates twice, and entries in lists.
constexpr std::size_t texturing_bytes_per_triangle = 384;
/// Smaller batches would read a streamed photo for very few texels.
constexpr std::size_t min_batch_tile_count = 1024;

/// How the memory beyond estimate_min_texture_bytes() is used.
struct TextureMemoryPlan {
  std::size_t read_count, cache_bytes, batch_tile_count;
};

std::size_t find_max_view_bytes(std::span<const TextureView> views, std::size_t (*estimate_bytes)(const TextureView&)) {
  std::size_t max_bytes = 0;
  for (const TextureView& view : views) max_bytes = max(max_bytes, estimate_bytes(view));
  return max_bytes;
}

TextureMemoryPlan plan_texture_memory(const Context& context, std::span<const TextureView> views,
                                      std::size_t triangle_count, const AtlasOptions& options) {
  const std::size_t min_bytes = estimate_min_texture_bytes(views, triangle_count);
  const auto subtract_minimum = [&](std::size_t bytes) { return bytes - min(bytes, min_bytes); };
  const std::size_t host_bytes = subtract_minimum(options.host_memory);
  const std::size_t device_bytes = subtract_minimum(context.on_gpu() ? options.device_memory : options.host_memory);
  // An eighth each is for reading photos and for what grows with the atlases: the consensus, the lists and the files.
  const std::size_t loading_bytes = find_max_view_bytes(views, ViewCache::estimate_loading_bytes);
  const std::size_t read_count = 1 + host_bytes / 8 / loading_bytes;
  // On a GPU, a batch's colors and lists, under a quarter of its bytes, also have a copy on the host.
  const std::size_t max_batch_bytes = context.on_gpu() ? 4 * min(host_bytes, SIZE_MAX / 4) : SIZE_MAX;
  // Each batch reads the views that are not cached again, so if some are not, large batches matter more than the cache.
  std::size_t view_bytes = 0;
  for (const TextureView& view : views) view_bytes += ViewCache::estimate_resident_bytes(view);
  const std::size_t batch_bytes =
      min(view_bytes < device_bytes / 8 * 5 ? device_bytes / 8 : device_bytes / 8 * 5, max_batch_bytes);
  const std::size_t tile_count =
      min(batch_bytes / AtlasBaker::estimate_tile_bytes(), max_batch_tile_count - min_batch_tile_count);
  // A call that reads photos has a fixed cost, so small ones are read in larger groups.
  constexpr std::size_t min_read_bytes = std::size_t{256} << 20;
  return {
      .read_count = min(read_count, max<std::size_t>(2 * context.threads().count(), min_read_bytes / loading_bytes)),
      .cache_bytes = device_bytes / 4 * 3 - tile_count * AtlasBaker::estimate_tile_bytes(),
      .batch_tile_count = min_batch_tile_count + tile_count};
}

/// The functions are partly sequential, so one alone would leave threads idle.
void run_concurrently(const Threads& threads, const std::function<void()>& first, const std::function<void()>& second) {
  threads.for_each(2, [&](std::size_t i) { (i == 0 ? first : second)(); });
}

void validate_texture_input(const Mesh& mesh, std::span<const TextureView> views, const AtlasOptions& options) {
  if (options.max_atlas_size < min_atlas_size || options.max_atlas_size > max_image_side) {
    throw InputError(fmt::format("`texture_size` is {}, and must be from {} to {}", options.max_atlas_size,
                                 min_atlas_size, max_image_side));
  }
  if (mesh.triangles.empty() || views.empty())
    throw InputError(fmt::format("{} triangles and {} views cannot be textured", mesh.triangles.size(), views.size()));
  constexpr int min_side = 2 * cell_size;
  for (const auto& [camera, depth_camera, pose] : views) {
    if (min(min(camera.width, camera.height), min(depth_camera.width, depth_camera.height)) >= min_side) continue;
    throw InputError(fmt::format("a view is {} x {} with a depth map of {} x {}, and each side must be at least {}",
                                 camera.width, camera.height, depth_camera.width, depth_camera.height, min_side));
  }
}

/// Sets the members of `result` that describe the triangles. Throws EmptyResult if none is seen.
void summarize_triangles(const Mesh& mesh, const TriangleViews& triangle_views, TextureResult& result) {
  std::vector<float> texel_areas;
  const std::size_t sample_step = mesh.triangles.size() / 4096 + 1;
  for (std::size_t i = 0, seen_count = 0; i < mesh.triangles.size(); ++i) {
    if (!triangle_views.is_seen(i)) {
      ++result.unseen_triangle_count;
    } else if (seen_count++ % sample_step == 0) {
      texel_areas.push_back(norm(compute_area_vector(mesh, i)) / triangle_views.get_pixel_area(i));
    }
  }
  if (texel_areas.empty()) {
    throw EmptyResult(fmt::format(
        "no view shows the front of any of the mesh's {} triangles; the mesh must be in the frame of the cameras",
        mesh.triangles.size()));
  }
  result.texel_size = sqrt(compute_median(texel_areas));
}

/// Sets the members of `result` that describe the atlases.
void summarize_atlases(const AtlasLayout& layout, TextureResult& result) {
  for (const Atlas& atlas : layout.atlases) {
    result.chart_count += atlas.chart_rectangles.size();
    result.atlas_size = std::max({result.atlas_size, layout.width, atlas.height});
  }
  result.resolution_scale = layout.resolution_scale;
  result.texel_size /= layout.resolution_scale;
}

}  // namespace

std::size_t estimate_min_texture_bytes(std::span<const TextureView> views, std::size_t triangle_count) {
  return find_max_view_bytes(views, ViewCache::estimate_resident_bytes) +
         find_max_view_bytes(views, ViewCache::estimate_loading_bytes) +
         min_batch_tile_count * AtlasBaker::estimate_tile_bytes() + triangle_count * texturing_bytes_per_triangle;
}

TextureResult texture_mesh(const Context& context, Mesh mesh, const TextureViews& views, const AtlasOptions& options) {
  validate_texture_input(mesh, views.views, options);
  const Threads& threads = context.threads();
  const auto make_progress = [&](double begin, double end) {
    return [=, &context](double fraction) { context.report_progress("texture", begin + fraction * (end - begin)); };
  };
  const TextureMemoryPlan memory = plan_texture_memory(context, views.views, mesh.triangles.size(), options);
  sort_triangles_spatially(threads, mesh);
  ClusteredMesh clustered_mesh(context, mesh);
  // A rank's rows of the atlases also need views of other ranks.
  const double view_fraction = min(2. / options.exchange.communicator->size(), 1.);
  ViewCache cache(context, clustered_mesh, views, memory.cache_bytes, view_fraction, memory.read_count);

  TextureResult result;
  std::vector<ViewExposure> exposures;
  AtlasLayout layout;
  std::vector<TileLists> tile_rows;
  {
    const TriangleViews triangle_views =
        find_triangle_views(context, clustered_mesh, cache, options.exchange, make_progress(0, 0.4));
    summarize_triangles(mesh, triangle_views, result);
    std::optional<MeshAdjacency> adjacency;
    run_concurrently(
        threads, [&] { exposures = estimate_exposures(threads, triangle_views); },
        [&] { adjacency.emplace(threads, mesh); });
    const auto lay_out_charts = [&] {
      layout = compute_atlas_layout(threads, mesh,
                                    compute_charts(threads, mesh, *adjacency, views.views, triangle_views, exposures),
                                    triangle_views, options.max_atlas_size);
    };
    // The one reads only the vertices' positions, and the other writes only their colors.
    run_concurrently(threads, lay_out_charts,
                     [&] { compute_fill_colors(threads, *adjacency, triangle_views, exposures, mesh); });
    clustered_mesh.upload_vertices(mesh);
    const auto rows = options.exchange.get_local_indices(layout.get_stack_height() / tile_size);
    tile_rows = compute_tile_rows(threads, layout, triangle_views, static_cast<int>(*rows.begin()),
                                  static_cast<int>(rows.size()));
  }
  summarize_atlases(layout, result);

  // If no photo has to be read again, a CPU is fastest with batches that its caches hold.
  const std::size_t batch_tile_count = cache.has_all_views() && !context.on_gpu()
                                           ? min(memory.batch_tile_count, min_batch_tile_count * threads.count())
                                           : memory.batch_tile_count;
  AtlasBaker baker(context, clustered_mesh, cache, layout, tile_rows, exposures, batch_tile_count, options.exchange);
  result.view_count = baker.count_used_views();
  baker.compute_consensus(make_progress(0.4, 0.5));
  std::vector<std::string> files = baker.blend_views(result.texel_size, options.checkpoint, make_progress(0.5, 1));
  result.mesh = {mesh.origin, std::move(layout.parts), mesh.coordinate_system};
  for (std::size_t i = 0; i < files.size(); ++i) result.mesh.parts[i].jpeg = std::move(files[i]);
  result.read_seconds = cache.get_read_seconds();
  return result;
}

}  // namespace rayknit::texturing
