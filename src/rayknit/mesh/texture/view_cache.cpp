#include "rayknit/mesh/texture/view_cache.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "rayknit/compute/launch.h"
#include "rayknit/core/timer.h"
#include "rayknit/mesh/raster/projection.h"

namespace rayknit::texturing {
namespace {

Pinhole make_cell_camera(const Pinhole& camera) {
  return {.width = (camera.width + cell_size - 1) / cell_size,
          .height = (camera.height + cell_size - 1) / cell_size,
          .fx = camera.fx / cell_size,
          .fy = camera.fy / cell_size,
          .cx = camera.cx / cell_size,
          .cy = camera.cy / cell_size};
}

}  // namespace

FloatPlanes allocate_planes(Scratch& scratch, Grid grid) {
  const std::size_t value_count = static_cast<std::size_t>(grid.width) * grid.height * grid.layer_count;
  return {scratch.allocate<float>(value_count + 2 * FloatPlanes::margin) + FloatPlanes::margin, grid.width,
          grid.height};
}

std::array<std::size_t, ViewCache::tier_count> ViewCache::estimate_tier_bytes(const TextureView& view) {
  return {3 * sizeof(Rgba) * make_cell_camera(view.camera).pixels(), sizeof(Rgba) * view.camera.pixels(),
          sizeof(float) * view.depth_camera.pixels()};
}

std::size_t ViewCache::estimate_resident_bytes(const TextureView& view) {
  return std::ranges::fold_left(estimate_tier_bytes(view), std::size_t{0}, std::plus());
}

std::size_t ViewCache::estimate_loading_bytes(const TextureView& view) {
  // A photo is decoded and then undistorted, and has planes of residuals. The rasterizer has three words for a pixel,
  // and a depth map is read and unpacked.
  return 3 * sizeof(Rgba) * view.camera.pixels() + 7 * sizeof(float) * view.depth_camera.pixels();
}

ViewCache::ViewCache(const Context& context, const ClusteredMesh& mesh, const TextureViews& views,
                     std::size_t cache_bytes, double view_fraction, std::size_t read_count)
    : context_(context),
      mesh_(mesh),
      views_(views),
      read_count_(read_count),
      median_cluster_indices_(views.views.size()) {
  context.threads().for_each(views.views.size(), [&](std::size_t i) {
    const std::vector<std::int32_t> cluster_indices = mesh.find_clusters(views.views[i]);
    median_cluster_indices_[i] = cluster_indices.empty() ? -1 : cluster_indices[cluster_indices.size() / 2];
  });
  entries_.reserve(views.views.size());
  for (const TextureView& view : views.views) entries_.push_back({{view, make_cell_camera(view.camera), {}}});
  for (const Tier tier : {cell_tier, photo_tier}) {
    double bytes = 0;
    for (const TextureView& view : views.views) bytes += static_cast<double>(estimate_tier_bytes(view).at(tier));
    cache_bytes -= available_bytes_.at(tier) = min(static_cast<std::size_t>(view_fraction * bytes), cache_bytes);
  }
  available_bytes_[depth_tier] = cache_bytes;
}

std::vector<int> ViewCache::list_views_along_mesh() const {
  std::vector<int> view_indices;
  for (int i = 0; i < get_view_count(); ++i) {
    if (median_cluster_indices_[i] >= 0) view_indices.push_back(i);
  }
  std::ranges::stable_sort(view_indices, {}, [&](int i) { return median_cluster_indices_[i]; });
  return view_indices;
}

void ViewCache::for_each_view(std::span<const int> view_indices, PhotoUse photo_use,
                              const std::function<void(int, LoadedView&)>& body) {
  auto next = view_indices.begin();
  const auto visit_views_before = [&](int end_index) {
    for (; next != view_indices.end() && *next < end_index; ++next) {
      complete_view(*next);
      body(*next, entries_[*next].loaded);
      trim_view(entries_[*next]);
    }
  };
  std::vector<int> missing_indices;
  for (const int index : view_indices) {
    if (entries_[index].kept_tier_count <= (photo_use == PhotoUse::used ? photo_tier : cell_tier))
      missing_indices.push_back(index);
  }
  Timer read_timer;
  read_photos(missing_indices, [&](int view_index, DevicePhoto photo) {
    read_seconds_ += read_timer.get_elapsed_seconds();
    store_photo(entries_[view_index].loaded, photo);
    visit_views_before(view_index + 1);
    read_timer = {};
  });
  visit_views_before(get_view_count());
}

void ViewCache::release_view(int view_index) {
  Entry& entry = entries_[view_index];
  const auto tier_bytes = estimate_tier_bytes(entry.loaded.view);
  for (int tier = 0; tier < entry.kept_tier_count; ++tier) available_bytes_.at(tier) += tier_bytes.at(tier);
  entry.kept_tier_count = 0;
  discard_unkept_tiers(entry);
}

void ViewCache::read_photos(std::span<const int> view_indices, const DevicePhotoConsumer& consume) {
  if (view_indices.empty()) return;
  if (views_.read_device_photos) return views_.read_device_photos(view_indices, consume);
  for (const std::span<const int> group : view_indices | std::views::chunk(read_count_)) {
    std::vector<Photo> photos(group.size());
    views_.read_photos(group, [&](std::size_t view_index, Photo photo) {
      const Pinhole& camera = views_.views.at(view_index).camera;
      if (photo.width != camera.width || photo.height != camera.height) {
        throw InputError(fmt::format("the photo of view {} is {} x {}, but its camera is {} x {}", view_index,
                                     photo.width, photo.height, camera.width, camera.height));
      }
      photos.at(std::ranges::lower_bound(group, static_cast<int>(view_index)) - group.begin()) = std::move(photo);
    });
    for (std::size_t i = 0; i < group.size(); ++i) {
      const Photo photo = std::move(photos[i]);
      Scratch scratch(context_.get_arena());
      consume(group[i], {context_.on_gpu() ? scratch.upload(photo.values) : photo.values.data(), photo.width});
    }
  }
}

void ViewCache::store_photo(LoadedView& loaded, DevicePhoto photo) const {
  const Pinhole& camera = loaded.view.camera;
  loaded.photo = {context_, camera.width, camera.height};
  if (photo.pitch == camera.width)
    return context_.backend().copy(loaded.photo.get().pixels, photo.pixels, camera.pixels() * sizeof(Rgba));
  launch(context_, loaded.photo.get_grid(), CopyPhoto{photo.pixels, photo.pitch, loaded.photo.get()});
}

void ViewCache::complete_view(int view_index) {
  if (entries_[view_index].kept_tier_count == tier_count) return;
  LoadedView& loaded = entries_[view_index].loaded;
  const TextureView& view = loaded.view;
  const bool has_cells = entries_[view_index].kept_tier_count > cell_tier;
  // The mesh has no more detail than the depth maps.
  const Pinhole camera = view.camera.resized(view.depth_camera.width, view.depth_camera.height);
  loaded.cluster_indices = mesh_.find_clusters(view);
  loaded.mesh_depths = {context_, camera.pixels()};
  loaded.geometry = {
      .projection = meshing::make_mesh_projection(view.camera, view.camera_from_world, mesh_.get_origin()),
      .depths = loaded.mesh_depths.data(),
      .depth_width = camera.width,
      .depth_height = camera.height,
      .depth_pixel_size = static_cast<float>(1 / std::sqrt(camera.fx * camera.fy)),
      .squared_focal_length = static_cast<float>(view.camera.fx * view.camera.fy)};
  Scratch scratch(context_.get_arena());
  const ClusterList clusters = mesh_.upload_clusters(loaded.cluster_indices, scratch);
  auto* listed_indices = has_cells ? nullptr : scratch.allocate<std::int32_t>(camera.pixels());
  mesh_.rasterize(clusters, static_cast<int>(loaded.cluster_indices.size()), camera, view.camera_from_world,
                  {.depths = loaded.mesh_depths.data(), .triangle_indices = listed_indices});
  if (has_cells) return;

  loaded.cells = {context_, loaded.cell_camera.width, loaded.cell_camera.height};
  const Grid grid = loaded.cells.get_grid();
  loaded.cell_triangles = {context_, loaded.cell_camera.pixels() + max_lane_count};
  launch(context_, grid,
         FindCellTriangles{clusters.cluster_indices, loaded.geometry, listed_indices, loaded.cell_triangles.data(),
                           grid.width});
  launch(context_, grid, ReducePhoto{loaded.photo.get(), loaded.cells.get()});
  compute_reliable_cells(view_index, loaded);
}

void ViewCache::trim_view(Entry& entry) {
  // The passes are cyclic, so replacing the images of other views would gain nothing.
  const auto tier_bytes = estimate_tier_bytes(entry.loaded.view);
  for (int& tier = entry.kept_tier_count; tier < tier_count && (tier != photo_tier || !entry.loaded.photo.empty());
       ++tier) {
    const auto pool = std::ranges::find_if(available_bytes_.begin() + tier, available_bytes_.end(),
                                           [&](std::size_t bytes) { return bytes >= tier_bytes.at(tier); });
    if (pool == available_bytes_.end()) break;
    *pool -= tier_bytes.at(tier);
  }
  has_all_views_ = has_all_views_ && entry.kept_tier_count == tier_count;
  discard_unkept_tiers(entry);
}

void ViewCache::discard_unkept_tiers(Entry& entry) {
  LoadedView& loaded = entry.loaded;
  loaded.cells = {};
  loaded.cluster_indices = std::vector<std::int32_t>();
  if (entry.kept_tier_count <= depth_tier) loaded.mesh_depths = {};
  if (entry.kept_tier_count <= photo_tier) loaded.photo = {};
  if (entry.kept_tier_count <= cell_tier) loaded = {loaded.view, loaded.cell_camera, {}};
}

void ViewCache::compute_reliable_cells(int view_index, LoadedView& loaded) const {
  const Grid grid = loaded.cells.get_grid();
  Scratch scratch(context_.get_arena());
  const FloatPlanes reliabilities = allocate_planes(scratch, grid), intermediate = allocate_planes(scratch, grid),
                    blurred = allocate_planes(scratch, grid);
  const Buffer<float> measured_depths = views_.read_depth(view_index);
  const Pinhole &camera = loaded.view.camera, &depth_camera = loaded.view.depth_camera;
  const Vec2d offset = depth_camera.project(camera.ray({0, 0}));
  launch(
      context_, grid,
      ComputeReliability{.view = loaded.geometry,
                         .cells = loaded.cells.get(),
                         .measured_depths = measured_depths.data(),
                         .measured_scale = {narrow(depth_camera.fx / camera.fx), narrow(depth_camera.fy / camera.fy)},
                         .measured_offset = {narrow(offset.x), narrow(offset.y)},
                         .reliabilities = reliabilities});
  launch(context_, grid, BlurPlanes{reliabilities, intermediate, 1});
  launch(context_, grid, BlurPlanes{intermediate, blurred, 2});
  loaded.reliable_cells = {context_, grid.width, grid.height};
  launch(context_, grid, StoreReliability{loaded.cells.get(), reliabilities, blurred, loaded.reliable_cells.get()});
}

}  // namespace rayknit::texturing
