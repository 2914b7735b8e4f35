#pragma once

#include <cstddef>
#include <string>

namespace rayknit {

/// Describes the exports orthophoto, dsm and las. The members of a format that was not written are zero.
struct MapExportReport {
  /// Unlike other stages, this includes reading the workspace and writing the files, which overlap with rendering.
  double seconds = 0;
  /// The coordinate reference system: its name, and "EPSG:32617", or its definition if it has no code.
  std::string crs_name = {}, crs = {};

  /// The median footprint of a pixel of the original photos, and the side of a cell of the rasters.
  double ground_sample_distance_m = 0, resolution_m = 0;
  /// The size of the rasters in cells.
  int width = 0, height = 0;
  /// Their edges, in the system's unit.
  double west = 0, south = 0, east = 0, north = 0;
  /// The area of the cells that have data.
  double covered_area_m2 = 0;
  /// The range of the DSM.
  double min_height_m = 0, max_height_m = 0;
  /// The median number of photos that contain a covered cell.
  int median_overlap = 0;
  /// The number of photos that the rasters were computed from.
  std::size_t view_count = 0;
  /// The number of square regions that were rendered one after the other, within the memory budget.
  std::size_t region_count = 0;

  /// The number of points in the LAS file.
  std::size_t point_count = 0;
};

}  // namespace rayknit
