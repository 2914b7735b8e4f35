#include "rayknit/pipeline/export/map_export.h"

#include <fmt/format.h>

#include <future>

#include "rayknit/core/timer.h"
#include "rayknit/georef/map_projection.h"
#include "rayknit/io/colmap_map.h"
#include "rayknit/io/file/file_error.h"
#include "rayknit/io/geotiff_tiles.h"
#include "rayknit/io/las.h"
#include "rayknit/io/ply_reader.h"
#include "rayknit/mesh/maps/map_renderer.h"
#include "rayknit/pipeline/export/export_formats.h"
#include "rayknit/pipeline/input/image_headers.h"
#include "rayknit/pipeline/stages/workspace_files.h"

namespace rayknit::pipeline {
namespace {

static_assert(ortho::min_region_size % io::geotiff_tile_size == 0, "a region must consist of whole tiles");

/// Returns the number of points.
std::size_t write_las_export(const Threads& threads, const Path& cloud_path, const georef::MapProjection& projection,
                             const Path& path, const Communicator& communicator) {
  const PlyReader cloud(cloud_path);
  if (cloud.get_vertex_count() == 0) throw EmptyResult(fmt::format("{}: it has no points", cloud_path.string()));
  const Vec3d origin = projection.convert_to_map({0, 0, 0});
  const io::LasHeader header{.point_count = cloud.get_vertex_count(),
                             .offset = {std::round(origin.x), std::round(origin.y), 0},
                             .wkt = projection.get_crs().wkt};
  const auto read_points = [&](std::size_t first_index, std::span<io::LasPoint> points) {
    const std::vector<PlyVertex> vertices = cloud.read_vertex_range(first_index, points.size());
    for (std::size_t i = 0; i < points.size(); ++i)
      points[i] = {projection.convert_to_map(vertices[i].position), vertices[i].colour};
  };
  io::write_las(threads, path, header, read_points, communicator);
  return header.point_count;
}

/// Returns the views that have a depth map. The result refers to the arguments.
ortho::MapViews make_map_views(const MapSource& source, const georef::MapProjection& projection) {
  ortho::MapViews views;
  std::vector<Path> depth_paths;
  std::vector<std::size_t> image_indices;
  for (std::size_t i = 0; i < source.model.images.size(); ++i) {
    const PosedImage& image = source.model.images[i];
    const Path path = source.workspace.get_map_path("depth", image.name);
    if (!exists(path)) continue;
    // COLMAP's maps may be smaller than its images.
    const auto [width, height] = colmap_map_size(path);
    const auto& [image_index, camera_from_photo] = source.faces[i];
    views.views.push_back({source.model.cameras.at(image.camera_id).paraxial().resized(width, height),
                           image.camera_from_world, source.photos.get_camera(image_index), camera_from_photo});
    depth_paths.push_back(path);
    image_indices.push_back(image_index);
  }
  views.read_depth = [depth_paths](int view_index) { return read_colmap_map(depth_paths[view_index], 1); };
  views.read_photo = [&source, image_indices](int view_index) {
    return source.photos.read_photo(image_indices[view_index]);
  };
  views.convert_to_map = [&projection](Vec3d point) {
    const auto [x, y, z] = projection.convert_to_map(point);
    const georef::CrsDescription& crs = projection.get_crs();
    return Vec3d{crs.meters_per_unit * x, crs.meters_per_unit * y, crs.meters_per_height_unit * z};
  };
  return views;
}

io::GeoTiffHeader make_geotiff_header(const ortho::MapGrid& grid, const georef::CrsDescription& crs,
                                      std::optional<float> no_data) {
  return {.width = grid.width,
          .height = grid.height,
          .west = grid.west / crs.meters_per_unit,
          .north = grid.north / crs.meters_per_unit,
          .pixel_size = grid.cell_size / crs.meters_per_unit,
          .no_data = no_data,
          .crs_name = crs.name,
          .epsg_code = crs.epsg_code,
          .vertical_epsg_code = crs.vertical_epsg_code,
          .wkt = crs.wkt};
}

void describe_rasters(const ortho::MapRenderer& renderer, const georef::CrsDescription& crs, MapExportReport& report) {
  const ortho::MapLayout& layout = renderer.get_layout();
  const io::GeoTiffHeader header = make_geotiff_header(layout.grid, crs, {});
  report.ground_sample_distance_m = layout.ground_sample_distance;
  report.resolution_m = layout.grid.cell_size;
  report.width = header.width;
  report.height = header.height;
  report.west = header.west;
  report.south = header.north - header.height * header.pixel_size;
  report.east = header.west + header.width * header.pixel_size;
  report.north = header.north;
  report.covered_area_m2 = renderer.get_covered_area();
  report.median_overlap = renderer.get_median_overlap();
  report.view_count =
      std::ranges::count_if(layout.views, [](const auto& view) { return view.frame.bounds.get_width() > 0; });
}

/// One of the rasters. The root writes the file, and the other ranks pass it their compressed regions.
class RasterOutput {
 public:
  RasterOutput(const Threads& threads, const MapExportOptions& options, ExportFormat format,
               const io::GeoTiffHeader& header)
      : encoder_(threads, header), blob_store_(options.ranks.blob_store), key_(get_export_format_name(format)) {
    if (options.ranks.communicator->is_root()) writer_.emplace(threads, options.paths.at(format), header);
  }

  void add_region(std::size_t region_index, const ortho::Window& window, const auto& image) {
    const io::EncodedTiffBlock block = encoder_.encode_block(window.left, window.top, image);
    if (writer_) return writer_->add_block(block);
    blob_store_->put(key_, region_index, block.serialize());
  }

  /// The root calls it, once the other ranks have added the regions of `other_regions`.
  void commit(RankRange other_regions) {
    for (std::size_t i = other_regions.begin; i < other_regions.end; ++i) {
      // Unlike get_values(), this throws if the blob is missing.
      Array<std::byte> bytes(blob_store_->get_size(key_, i).value_or(0));
      blob_store_->get(key_, i, bytes);
      writer_->add_block(io::EncodedTiffBlock::parse(bytes));
    }
    writer_->commit();
  }

 private:
  io::TileEncoder encoder_;
  BlobStore* blob_store_;
  std::string key_;
  std::optional<io::GeoTiffWriter> writer_;
};

/// Updates the minimum of the heights, and that of their negatives.
void update_height_minima(const Image<float>& heights, std::array<double, 2>& minima) {
  float low = INFINITY, high = -INFINITY;
  for (const float height : heights.values) {
    if (height == ortho::dsm_no_data) continue;
    low = min(low, height);
    high = max(high, height);
  }
  minima = {min<double>(minima[0], low), min<double>(minima[1], -high)};
}

void write_raster_exports(const Context& context, const MapSource& source, const georef::MapProjection& projection,
                          const MapExportOptions& options, MapExportReport& report) {
  const georef::CrsDescription& crs = projection.get_crs();
  const ortho::MapViews views = make_map_views(source, projection);
  ortho::MapRenderer renderer(context, views,
                              {.has_heights = options.paths.contains(ExportFormat::dsm),
                               .has_colors = options.paths.contains(ExportFormat::orthophoto),
                               .resolution_m = options.resolution_m,
                               .meters_per_height_unit = crs.meters_per_height_unit,
                               .host_memory = context.get_remaining_host_memory(),
                               .device_memory = context.memory(),
                               .ranks = options.ranks});
  std::optional<RasterOutput> orthophoto, dsm;
  const auto open_output = [&](std::optional<RasterOutput>& output, ExportFormat format, std::optional<float> no_data) {
    if (options.paths.contains(format))
      output.emplace(context.threads(), options, format, make_geotiff_header(renderer.get_layout().grid, crs, no_data));
  };
  open_output(orthophoto, ExportFormat::orthophoto, {});
  open_output(dsm, ExportFormat::dsm, ortho::dsm_no_data);

  const std::vector<ortho::Window> regions = renderer.list_regions();
  const auto [begin, end] = renderer.get_local_region_range();
  std::array height_minima = {HUGE_VAL, HUGE_VAL};
  for (std::size_t i = begin; i < end; ++i) {
    context.report_progress("maps", static_cast<double>(i - begin) / static_cast<double>(end - begin));
    const ortho::RenderedRegion region = renderer.render_region(regions[i]);
    // Each file is written by one thread at a time, so the two overlap, with each other and with the scan.
    context.threads().for_each(3, [&](std::size_t task) {
      if (task == 0 && orthophoto) orthophoto->add_region(i, regions[i], region.colors);
      if (task == 1 && dsm) dsm->add_region(i, regions[i], region.heights);
      if (task == 2) update_height_minima(region.heights, height_minima);
    });
  }
  const Communicator& communicator = *options.ranks.communicator;
  communicator.barrier();
  communicator.all_reduce_min(height_minima);
  if (!communicator.is_root()) return;
  context.threads().for_each(2, [&](std::size_t task) {
    if (auto& output = task == 0 ? orthophoto : dsm) output->commit({end, regions.size()});
  });

  describe_rasters(renderer, crs, report);
  report.region_count = regions.size();
  if (height_minima[0] == HUGE_VAL) return;
  report.min_height_m = crs.meters_per_height_unit * height_minima[0];
  report.max_height_m = -crs.meters_per_height_unit * height_minima[1];
}

}  // namespace

std::vector<Path> list_map_input_files(const Workspace& workspace, const Model& model, ExportFormat format) {
  if (format == ExportFormat::las) {
    if (exists(workspace.get_cloud_path())) return {workspace.get_cloud_path()};
    io::throw_file_error(workspace.get_cloud_path(), "there is no cloud; run rayknit reconstruct or fuse first");
  }
  std::vector<Path> paths;
  for (const PosedImage& image : model.images) paths.push_back(workspace.get_map_path("depth", image.name));
  std::erase_if(paths, [](const Path& path) { return !exists(path); });
  if (paths.empty()) {
    io::throw_file_error(workspace.get_directory(),
                         "it has no depth maps, which an orthophoto and a DSM need; pass the output directory of "
                         "rayknit reconstruct or stereo");
  }
  return paths;
}

OriginalPhotos open_map_photos(const Threads& threads, const Path& directory, PosedImages images,
                               std::vector<std::string>& warnings) {
  require_pinhole_cameras(images);
  try {
    if (auto originals = open_original_photos(threads, directory, images.model)) return std::move(*originals);
  } catch (const InputError& error) {
    warnings.push_back(
        fmt::format("the maps come from the workspace's images, which may be reduced, and not from the original "
                    "photos. {}",
                    error.what()));
  }
  fit_cameras_to_images(threads, images);
  find_workspace_masks(images, directory);
  std::vector<ImageFace> faces;
  for (std::size_t i = 0; i < images.model.images.size(); ++i) faces.push_back({i});
  return {std::move(images), std::move(faces)};
}

MapExportReport export_maps(const Context& context, const MapSource& source, const MapExportOptions& options) {
  const Timer timer;
  const georef::MapProjection projection(source.model.coordinate_system, options.crs);
  const georef::CrsDescription& crs = projection.get_crs();
  MapExportReport report{.crs_name = crs.name, .crs = crs.wkt};
  if (crs.epsg_code) report.crs = fmt::format("EPSG:{}", *crs.epsg_code);
  if (crs.epsg_code && crs.vertical_epsg_code) report.crs += fmt::format("+{}", *crs.vertical_epsg_code);

  const bool has_cloud = options.paths.contains(ExportFormat::las);
  const bool has_rasters = options.paths.size() > (has_cloud ? 1U : 0U);
  // The file system writes one file at the speed of a few threads, so the others meanwhile serve the GPU. Ranks
  // communicate only from their main threads.
  const Communicator& communicator = *options.ranks.communicator;
  const int background_thread_count =
      has_rasters && context.on_gpu() && communicator.size() == 1 ? context.threads().count() / 4 : 0;
  std::future point_count = std::async(background_thread_count > 0 ? std::launch::async : std::launch::deferred, [&] {
    if (!has_cloud) return std::size_t{0};
    const Threads background_threads(max(background_thread_count, 1));
    return write_las_export(background_thread_count > 0 ? background_threads : context.threads(),
                            source.workspace.get_cloud_path(), projection, options.paths.at(ExportFormat::las),
                            communicator);
  });
  if (has_rasters) write_raster_exports(context, source, projection, options, report);
  report.point_count = point_count.get();
  report.seconds = timer.get_elapsed_seconds();
  return report;
}

}  // namespace rayknit::pipeline
