#pragma once

// Tiled, losslessly compressed GeoTIFF files with overviews. libgeotiff is loaded when the first one is written.

#include <memory>
#include <optional>
#include <string>

#include "rayknit/core/threads.h"
#include "rayknit/io/file.h"
#include "rayknit/scene/image.h"

namespace rayknit::io {

inline constexpr int geotiff_tile_size = 256;

/// A north-up raster in a projected coordinate reference system.
struct GeoTiffHeader {
  int width = 0, height = 0;
  /// The outer corner of the first pixel, and a pixel's side, in the system's unit.
  double west = 0, north = 0, pixel_size = 1;
  /// If set, the pixels are floats, and this value marks those without data. Otherwise they are Rgba, and zero does.
  std::optional<float> no_data = {};
  std::string crs_name = {};
  std::optional<int> epsg_code = {}, vertical_epsg_code = {};
  /// Defines a system that has no code.
  std::string wkt = {};
};

struct EncodedTiffBlock;

/// Writes a file block by block, and keeps only a few tiles of each overview in memory. The bytes do not depend on the
/// size of the blocks. The file appears under its name at commit().
class GeoTiffWriter {
 public:
  /// Throws InputError if libgeotiff is not installed.
  GeoTiffWriter(const Threads& threads, const Path& path, GeoTiffHeader header);
  ~GeoTiffWriter();

  /// A block is a square, clipped to the raster, whose side is the tile size times a power of two and divides `left`
  /// and `top`. Blocks must be added in Z-order. Those that are left out have no data.
  void add_block(int left, int top, const Photo& colors);
  void add_block(int left, int top, const Image<float>& values);
  /// Adds a block that another process has compressed: see geotiff_tiles.h.
  void add_block(const EncodedTiffBlock& block);
  void commit();

 private:
  class Implementation;
  std::unique_ptr<Implementation> implementation_;
};

/// One of the two images is empty.
struct GeoTiffLevel {
  Photo colors = {};
  Image<float> values = {};
  /// The size of the full resolution, and the factor by which this level is reduced from it.
  int full_width = 0, full_height = 0, reduction = 1;
};

/// Reads the largest level of a file of GeoTiffWriter that has at most `max_side` pixels on a side. Throws InputError
/// if there is none.
GeoTiffLevel read_geotiff_level(const Path& path, int max_side);

}  // namespace rayknit::io
