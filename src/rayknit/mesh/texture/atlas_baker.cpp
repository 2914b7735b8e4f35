#include "rayknit/mesh/texture/atlas_baker.h"

#include <cmath>
#include <numeric>

#include "rayknit/compute/launch.h"
#include "rayknit/core/timer.h"
#include "rayknit/io/jpeg.h"
#include "rayknit/mesh/raster/projection.h"

namespace rayknit::texturing {
namespace {

constexpr int texels_per_tile = tile_size * tile_size;
constexpr int cells_per_tile = texels_per_tile / (cell_size * cell_size);
/// At this quality, the JPEG error is below the difference between two photos of a surface.
constexpr int atlas_jpeg_quality = 85;

static_assert(tile_size == io::jpeg_strip_height);

/// Returns the factor on a view's weight in its own charts. Blending averages out noise, but where the views are
/// misregistered it blurs detail. The detail of each chart then comes from one view.
float compute_dominance(float detail_loss) {
  // The consensus is blurred by resampling, so it lacks a part of the detail even of a registered view.
  constexpr float registered_detail_loss = 0.6f;
  constexpr float misregistered_detail_loss = 0.8f;
  constexpr float max_dominance = 32;
  return std::pow(
      max_dominance,
      clamp((detail_loss - registered_detail_loss) / (misregistered_detail_loss - registered_detail_loss), 0, 1));
}

/// Returns the strips of all ranks on the root, and none on the others.
std::vector<std::string> gather_strips(const meshing::RankExchange& exchange,
                                       std::span<const std::string> local_strips) {
  Array<std::size_t> local_sizes;
  Array<char> local_bytes;
  for (const std::string& strip : local_strips) {
    local_sizes.push_back(strip.size());
    local_bytes.append_range(strip);
  }
  const Array<std::size_t> sizes = exchange.gather_values("texture-strip-sizes", local_sizes);
  std::vector<std::string> strips;
  const auto append_strips = [&](int /*rank*/, const Array<char>& bytes) {
    for (std::size_t offset = 0; offset < bytes.size(); offset += strips.back().size())
      strips.emplace_back(&bytes[offset], sizes.at(strips.size()));
  };
  exchange.for_each_rank_values("texture-strips", local_bytes, append_strips, meshing::Recipients::root);
  return strips;
}

}  // namespace

std::size_t AtlasBaker::estimate_tile_bytes() {
  // A texel has a surface point and sums of nine values in all, and a color. The rest is for the lists.
  return texels_per_tile * (9 * sizeof(float) + sizeof(Rgba)) + 1024;
}

AtlasBaker::AtlasBaker(const Context& context, const ClusteredMesh& mesh, ViewCache& cache, const AtlasLayout& layout,
                       std::span<const TileLists> tile_rows, std::span<const ViewExposure> exposures,
                       std::size_t batch_tile_count, const meshing::RankExchange& exchange)
    : context_(context),
      mesh_(mesh),
      cache_(cache),
      layout_(layout),
      tile_rows_(tile_rows),
      exposures_(exposures),
      exchange_(exchange),
      rank_first_row_(*exchange.get_local_indices(layout.get_stack_height() / tile_size).begin()),
      batch_row_count_(max<std::size_t>(batch_tile_count / (layout.width / tile_size), 1)),
      view_end_rows_(cache.get_view_count()),
      atlas_triangles_(context, layout.triangles.size()),
      consensus_(context, layout.width / cell_size, layout.get_stack_height() / cell_size) {
  atlas_triangles_.upload(layout.triangles);
  for (std::size_t row = 0; row < tile_rows.size(); ++row) {
    for (const int view_index : tile_rows[row].view_indices) view_end_rows_[view_index] = row + 1;
  }
  for (int i = 0; i < cache.get_view_count(); ++i) {
    if (view_end_rows_[i] == 0) cache.release_view(i);
  }
}

std::size_t AtlasBaker::count_used_views() const {
  std::vector<double> sums(view_end_rows_.begin(), view_end_rows_.end());
  exchange_.communicator->all_reduce_sum(sums);
  return sums.size() - std::ranges::count(sums, 0.);
}

void AtlasBaker::compute_consensus(const std::function<void(double)>& report_progress) {
  const auto process_batch = [&](const Batch& batch, Scratch& scratch) {
    auto* vertex_colors = scratch.allocate<std::int32_t>(batch.lists.tiles.size() * cells_per_tile);
    auto* samples = scratch.allocate_zeroed<std::int32_t>(batch.lists.view_indices.size() * cells_per_tile);
    const SurfacePoints points = locate_texels<cell_size>(batch, scratch, vertex_colors);
    for_each_batch_view(batch, PhotoUse::unused,
                        [&](int view_index, const LoadedView& view, const TileEntry* entries, int entry_count) {
                          launch(context_, {cells_per_tile, entry_count},
                                 SampleCells{entries, points, view.geometry, view.reliable_cells.get(),
                                             exposures_[view_index].gain, samples});
                        });
    launch(context_, {cells_per_tile, static_cast<int>(batch.lists.tiles.size())},
           ComputeConsensus{batch.tiles, samples, vertex_colors, consensus_.get()});
  };
  // A tile takes a quarter of the memory in this pass.
  for_each_batch(0, min<std::size_t>(4 * batch_row_count_, max_batch_tile_count / (layout_.width / tile_size)),
                 process_batch, report_progress);
  if (exchange_.has_several_ranks()) exchange_consensus();
  for (const Atlas& atlas : layout_.atlases) fill_unseen_cells(atlas);
}

std::vector<std::string> AtlasBaker::blend_views(double texel_size, const AtlasCheckpoint& checkpoint,
                                                 const std::function<void(double)>& report_progress) {
  std::vector<std::string> strips(tile_rows_.size());
  std::size_t saved_count = 0;
  for (; checkpoint.blob_store && saved_count < strips.size(); ++saved_count) {
    strips[saved_count].assign_range(
        checkpoint.blob_store->get_values<char>(checkpoint.key, rank_first_row_ + saved_count));
    if (strips[saved_count].empty()) break;
  }
  const Timer timer;
  const auto process_batch = [&](const Batch& batch, Scratch& scratch) {
    const std::size_t end_row = batch.first_row + batch.row_count;
    encode_batch(batch, accumulate_batch(batch, scratch, texel_size),
                 std::span(strips).subspan(batch.first_row, batch.row_count));
    if (!checkpoint.blob_store || timer.get_elapsed_seconds() < checkpoint.delay_seconds) return;
    context_.threads().for_each(end_row - saved_count, [&](std::size_t i) {
      checkpoint.blob_store->put_values(checkpoint.key, rank_first_row_ + saved_count + i, strips[saved_count + i]);
    });
    saved_count = end_row;
  };
  for_each_batch(saved_count, batch_row_count_, process_batch, report_progress);

  if (exchange_.has_several_ranks()) strips = gather_strips(exchange_, strips);
  std::vector<std::string> files(exchange_.communicator->is_root() ? layout_.atlases.size() : 0);
  context_.threads().for_each(files.size(), [&](std::size_t i) {
    const Atlas& atlas = layout_.atlases[i];
    const std::span atlas_strips = std::span(strips).subspan(atlas.first_row / tile_size, atlas.height / tile_size);
    files[i] = io::join_jpeg_strips(atlas_strips);
    for (std::string& strip : atlas_strips) std::string().swap(strip);
  });
  return files;
}

void AtlasBaker::for_each_batch(std::size_t first_row, std::size_t row_count,
                                const std::function<void(const Batch&, Scratch&)>& body,
                                const std::function<void(double)>& report_progress) {
  for (; first_row < tile_rows_.size(); first_row += row_count) {
    Batch batch{first_row, min(row_count, tile_rows_.size() - first_row), {}, nullptr, nullptr};
    batch.lists = concatenate_tile_rows(context_.threads(), tile_rows_.subspan(first_row, batch.row_count));
    Scratch scratch(context_.get_arena());
    batch.tiles = scratch.upload(batch.lists.tiles);
    batch.triangle_indices = scratch.upload(batch.lists.triangle_indices);
    body(batch, scratch);
    report_progress(static_cast<double>(first_row + batch.row_count) / static_cast<double>(tile_rows_.size()));
  }
}

void AtlasBaker::for_each_batch_view(const Batch& batch, PhotoUse photo_use,
                                     const std::function<void(int, LoadedView&, const TileEntry*, int)>& body) {
  const TileLists& lists = batch.lists;
  std::vector<int> starts(cache_.get_view_count() + 1), view_indices;
  for (const int view_index : lists.view_indices) ++starts[view_index];
  for (int i = 0; i < cache_.get_view_count(); ++i) {
    if (starts[i] > 0) view_indices.push_back(i);
  }
  std::inclusive_scan(starts.begin(), starts.end(), starts.begin());
  std::vector<TileEntry> entries(lists.view_indices.size());
  for (int tile_index = static_cast<int>(lists.tiles.size()); tile_index-- > 0;) {
    for (int i = lists.tiles[tile_index].view_begin; i < lists.tiles[tile_index].view_end; ++i)
      entries[--starts[lists.view_indices[i]]] = {tile_index, i};
  }
  Scratch scratch(context_.get_arena());
  const TileEntry* device_entries = scratch.upload(entries);
  cache_.for_each_view(view_indices, photo_use, [&](int view_index, LoadedView& view) {
    body(view_index, view, device_entries + starts[view_index], starts[view_index + 1] - starts[view_index]);
  });
  // Only the last pass uses photos.
  for (const int view_index : view_indices) {
    if (photo_use == PhotoUse::used && view_end_rows_[view_index] <= batch.first_row + batch.row_count)
      cache_.release_view(view_index);
  }
}

template <int spacing>
SurfacePoints AtlasBaker::locate_texels(const Batch& batch, Scratch& scratch, std::int32_t* vertex_colors) const {
  constexpr int points_per_tile = texels_per_tile / (spacing * spacing);
  const std::size_t point_count = batch.lists.tiles.size() * points_per_tile;
  SurfacePoints points{};
  for (float*& coordinates : points.coordinates) coordinates = scratch.allocate<float>(point_count);
  points.normals = scratch.allocate<std::int32_t>(point_count);
  points.chart_view_indices = scratch.allocate<std::int32_t>(point_count);
  launch(context_, {points_per_tile, static_cast<int>(batch.lists.tiles.size())},
         LocateTexels<spacing>{mesh_.get_vertices(), mesh_.get_triangles(), atlas_triangles_.data(), batch.tiles,
                               batch.triangle_indices, points, vertex_colors});
  return points;
}

void AtlasBaker::exchange_consensus() const {
  const ColorImage& consensus = consensus_.get();
  const std::size_t cells_per_row = std::size_t{tile_size / cell_size} * consensus.width;
  Array<Rgba> local_cells(tile_rows_.size() * cells_per_row);
  Backend& backend = context_.backend();
  backend.download(local_cells.data(), consensus.pixels + rank_first_row_ * cells_per_row,
                   local_cells.size() * sizeof(Rgba));
  Rgba* next = consensus.pixels;
  exchange_.for_each_rank_values("texture-consensus", local_cells, [&](int /*rank*/, const Array<Rgba>& cells) {
    backend.upload(std::exchange(next, next + cells.size()), cells.data(), cells.size() * sizeof(Rgba));
  });
}

void AtlasBaker::fill_unseen_cells(const Atlas& atlas) const {
  const int width = consensus_.get().width, height = atlas.height / cell_size;
  ColorImage input{consensus_.get().pixels + std::ptrdiff_t{atlas.first_row / cell_size} * width, width, height};
  const DeviceColorImage chart_id_image(context_, width, height), second_image(context_, width, height);
  auto* chart_ids = reinterpret_cast<std::int32_t*>(chart_id_image.get().pixels);
  Scratch scratch(context_.get_arena());
  launch_warps(context_, static_cast<int>(atlas.chart_rectangles.size()),
               MarkCharts{scratch.upload(atlas.chart_rectangles), chart_ids, width});
  // Growing strides pull colors far into the gaps, and shrinking ones smooth them. The count is even.
  ColorImage output = second_image.get();
  for (const int stride : {1, 2, 4, 8, 16, 32, 8, 4, 2, 1}) {
    launch(context_, {width, height}, FillCells{chart_ids, input, output, stride});
    std::swap(input, output);
  }
}

void AtlasBaker::compute_corrections(LoadedView& view, Vec3f gain) const {
  const Grid grid = view.reliable_cells.get_grid(), plane_grid{grid.width, grid.height, residual_plane_count};
  const Pose& pose = view.view.camera_from_world;
  Scratch scratch(context_.get_arena());
  const FloatPlanes residuals = allocate_planes(scratch, plane_grid);
  FloatPlanes input = allocate_planes(scratch, plane_grid), output = allocate_planes(scratch, plane_grid);
  launch(context_, grid,
         ComputeResiduals{.vertices = mesh_.get_vertices(),
                          .triangles = mesh_.get_triangles(),
                          .atlas_triangles = atlas_triangles_.data(),
                          .projection = meshing::make_mesh_projection(view.cell_camera, pose, mesh_.get_origin()),
                          .triangle_indices = view.cell_triangles.data(),
                          .reliable_cells = view.reliable_cells.get(),
                          .consensus = consensus_.get(),
                          .gain = gain,
                          .residuals = input});
  // Without this blur, a sharp view would be an outlier at every edge.
  launch(context_, plane_grid, BlurPlanes{input, residuals, 1});
  launch(context_, grid, WeightResiduals{view.reliable_cells.get(), residuals, input});
  for (const int stride : {2, 4, 8}) {
    launch(context_, plane_grid, BlurPlanes{input, output, stride});
    std::swap(input, output);
  }
  view.corrections = {context_, grid.width, grid.height};
  const auto [loss_sum, weight_sum] =
      reduce(context_, grid, StoreCorrections{view.reliable_cells.get(), residuals, input, view.corrections.get()});
  view.detail_loss = weight_sum > 0 ? narrow(loss_sum / weight_sum) : 0;
}

TexelSums AtlasBaker::accumulate_batch(const Batch& batch, Scratch& scratch, double texel_size) {
  const SurfacePoints points = locate_texels<1>(batch, scratch, nullptr);
  TexelSums sums{};
  for (float*& values : sums.values)
    values = scratch.allocate_zeroed<float>(batch.lists.tiles.size() * texels_per_tile);
  for_each_batch_view(batch, PhotoUse::used,
                      [&](int view_index, LoadedView& view, const TileEntry* entries, int entry_count) {
                        const auto [gain, sharpness] = exposures_[view_index];
                        if (view.corrections.empty()) compute_corrections(view, gain);
                        launch(context_, {texels_per_tile, entry_count},
                               AccumulateTexels{.entries = entries,
                                                .points = points,
                                                .view = view.geometry,
                                                .view_index = view_index,
                                                .photo = view.photo.get(),
                                                .corrections = view.corrections.get(),
                                                .dominance = compute_dominance(view.detail_loss),
                                                .gain = gain,
                                                .density_scale = narrow(square(texel_size * sharpness)),
                                                .sums = sums});
                      });
  return sums;
}

void AtlasBaker::encode_batch(const Batch& batch, const TexelSums& sums, std::span<std::string> strips) {
  const int width = layout_.width, column_count = width / tile_size,
            height = static_cast<int>(batch.row_count) * tile_size;
  const int first_row = static_cast<int>(rank_first_row_ + batch.first_row) * tile_size;
  std::vector<std::int32_t> tile_indices(batch.row_count * column_count, -1);
  for (int i = 0; const AtlasTile& tile : batch.lists.tiles)
    tile_indices[(tile.stack_y - first_row) / tile_size * column_count + tile.x / tile_size] = i++;
  Scratch scratch(context_.get_arena());
  const std::size_t texel_count = static_cast<std::size_t>(width) * height;
  Rgba* texels = scratch.allocate<Rgba>(texel_count);
  launch(context_, {width, height},
         ResolveTexels{scratch.upload(tile_indices), sums, consensus_.get(), first_row, {texels, width, height}});
  if (context_.on_gpu()) {
    host_texels_.resize(texel_count);
    context_.backend().download(host_texels_.data(), texels, texel_count * sizeof(Rgba));
    texels = host_texels_.data();
  }
  context_.threads().for_each(strips.size(), [&](std::size_t i) {
    strips[i] = io::encode_jpeg_strip(texels + i * tile_size * width, width, atlas_jpeg_quality);
  });
}

}  // namespace rayknit::texturing
