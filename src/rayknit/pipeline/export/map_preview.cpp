#include "rayknit/pipeline/export/map_preview.h"

#include <atomic>
#include <unordered_map>

#include "rayknit/core/error.h"
#include "rayknit/georef/map_projection.h"
#include "rayknit/io/geotiff.h"
#include "rayknit/mesh/maps/map_renderer.h"
#include "rayknit/pipeline/convert.h"

namespace rayknit::pipeline {
namespace {

/// Shades heights by a light from the north-west. `pixel_size` is in the heights' unit.
Photo shade_relief(const Image<float>& heights, double pixel_size) {
  Photo image(heights.width, heights.height);
  for (int y = 0; y < image.height; ++y) {
    for (int x = 0; x < image.width; ++x) {
      const float center = heights.at(x, y);
      if (center == ortho::dsm_no_data) continue;
      const auto get_rise = [&](int column, int row) {
        const float height = heights.at(min(column, image.width - 1), min(row, image.height - 1));
        return height == ortho::dsm_no_data ? 0. : height - center;
      };
      const Vec3d normal = normalized(Vec3d{-get_rise(x + 1, y), -get_rise(x, y + 1), pixel_size});
      const auto level = static_cast<unsigned>(40 + 215 * max(dot(normal, {-0.5, -0.5, 0.7}), 0.));
      image.at(x, y) = rgba(level, level, level);
    }
  }
  return image;
}

/// Returns the mean height of each image's sparse points, by image id.
std::unordered_map<std::uint32_t, double> compute_view_ground_heights(const Model& model) {
  std::unordered_map<std::uint32_t, double> heights, counts;
  for (const SparsePoint& point : model.points) {
    for (const Observation& observation : point.track) {
      double& mean = heights[observation.image_id];
      mean += (point.position.z - mean) / ++counts[observation.image_id];
    }
  }
  return heights;
}

/// Returns the pixels of the view's corners on a horizontal plane. Rays near or above the horizon are lowered.
std::array<Vec2d, 4> compute_view_footprint(const Pinhole& camera, const Pose& camera_from_world, double ground_height,
                                            const MapPreview& preview) {
  const Pose world_from_camera = camera_from_world.inverse();
  std::array<Vec2d, 4> corners{};
  for (int i = 0; i < 4; ++i) {
    Vec3d ray =
        world_from_camera.rotation * camera.ray({i == 1 || i == 2 ? camera.width : 0., i >= 2 ? camera.height : 0.});
    ray.z = min(ray.z, -ortho::min_ray_slope * std::hypot(ray.x, ray.y));
    const Vec3d center = world_from_camera.translation;
    corners.at(i) = preview.convert_to_pixel(center + max((ground_height - center.z) / ray.z, 0.) * ray);
  }
  return corners;
}

/// Counts each view within its footprint at the height of its sparse points.
Image<std::uint8_t> count_preview_overlap(const Threads& threads, const Model& model, const MapPreview& preview) {
  const int width = preview.image.width, height = preview.image.height;
  const auto ground_heights = compute_view_ground_heights(model);
  // A row has +1 where a footprint begins, and -1 where it ends.
  Image<int> steps(width + 1, height);
  threads.for_each(model.images.size(), [&](std::size_t image_index) {
    const PosedImage& image = model.images[image_index];
    if (!ground_heights.contains(image.id)) return;
    const auto corners = compute_view_footprint(model.cameras.at(image.camera_id).paraxial(), image.camera_from_world,
                                                ground_heights.at(image.id), preview);
    for (int y = 0; y < height; ++y) {
      double begin = width, end = 0;
      for (int i = 0; i < 4; ++i) {
        const Vec2d a = corners.at(i), b = corners.at((i + 1) % 4);
        if ((a.y < y + 0.5) == (b.y < y + 0.5)) continue;
        const double x = clamp(a.x + (y + 0.5 - a.y) / (b.y - a.y) * (b.x - a.x), 0, width);
        begin = min(begin, x);
        end = max(end, x);
      }
      if (begin >= end) continue;
      std::atomic_ref(steps.at(static_cast<int>(std::lround(begin)), y)).fetch_add(1, std::memory_order_relaxed);
      std::atomic_ref(steps.at(static_cast<int>(std::lround(end)), y)).fetch_sub(1, std::memory_order_relaxed);
    }
  });
  Image<std::uint8_t> overlap(width, height);
  for (int y = 0; y < height; ++y) {
    for (int x = 0, count = 0; x < width; ++x) {
      count += steps.at(x, y);
      overlap.at(x, y) = preview.image.at(x, y) == 0 ? 0 : clamp(count, 1, 255);
    }
  }
  return overlap;
}

}  // namespace

std::optional<MapPreview> read_map_preview(const Threads& threads, const Workspace& workspace,
                                           const MapExportReport& report, const Model& model, int max_side) {
  Path path = workspace.get_export_path(export_name(ExportFormat::orthophoto));
  if (!exists(path)) path = workspace.get_export_path(export_name(ExportFormat::dsm));
  if (report.width == 0 || !exists(path) || !model.coordinate_system.geodetic_origin) return std::nullopt;
  io::GeoTiffLevel level;
  try {
    level = io::read_geotiff_level(path, max_side);
  } catch (const InputError&) {
    // Another program has replaced the file.
    return std::nullopt;
  }
  if (level.full_width != report.width || level.full_height != report.height) return std::nullopt;

  const georef::MapProjection projection(model.coordinate_system, report.crs);
  MapPreview preview;
  preview.pixel_size_m = report.resolution_m * level.reduction;
  preview.image = level.colors.pixels() > 0
                      ? std::move(level.colors)
                      : shade_relief(level.values, preview.pixel_size_m / projection.get_crs().meters_per_height_unit);
  const double pixel_size = preview.pixel_size_m / projection.get_crs().meters_per_unit;
  preview.convert_to_pixel = [projection, pixel_size, west = report.west, north = report.north](Vec3d position) {
    const Vec3d point = projection.convert_to_map(position);
    return Vec2d{(point.x - west) / pixel_size, (north - point.y) / pixel_size};
  };
  preview.overlap = count_preview_overlap(threads, model, preview);
  return preview;
}

}  // namespace rayknit::pipeline
