#pragma once

// A small copy of a workspace's maps, for the report page.

#include <functional>
#include <optional>

#include "rayknit/core/threads.h"
#include "rayknit/pipeline/export/map_report.h"
#include "rayknit/pipeline/workspace/workspace.h"
#include "rayknit/scene/image.h"
#include "rayknit/scene/model.h"

namespace rayknit::pipeline {

/// North is up. Both images have the same size and the extent of the rasters.
struct MapPreview {
  /// The orthophoto, or a shaded relief if there is only a DSM. Alpha is 0 outside the coverage, and 255 inside.
  Photo image;
  /// The number of photos that contain each pixel, at most 255. It is zero outside the coverage.
  Image<std::uint8_t> overlap;
  double pixel_size_m = 0;
  /// Converts a position in the model's frame, such as a camera's center or a control point, to pixel coordinates.
  std::function<Vec2d(Vec3d)> convert_to_pixel;
};

/// Reads the largest overview of the rasters in `workspace` that has at most `max_side` pixels on a side, which must be
/// at least 512. `model` has the workspace's views. Returns nothing if there is no raster that `report` describes.
std::optional<MapPreview> read_map_preview(const Threads& threads, const Workspace& workspace,
                                           const MapExportReport& report, const Model& model, int max_side = 1024);

}  // namespace rayknit::pipeline
