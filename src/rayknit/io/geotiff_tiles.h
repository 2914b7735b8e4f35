#pragma once

// Cuts a raster into compressed TIFF tiles, and reduces those to the tiles of its overviews.

#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "rayknit/io/geotiff.h"

namespace rayknit::io {

/// Level 0 is the full resolution, and each further one halves it.
struct TileKey {
  int level, row, column;

  auto operator<=>(const TileKey&) const = default;
};

/// Tiles of 32-bit pixels.
using RawTiffTiles = std::map<TileKey, std::vector<std::uint32_t>>;

/// The tiles of a block that have data, in all levels up to the one in which the block is one tile.
struct EncodedTiffBlock {
  /// Those of level 0 are in Z-order.
  std::vector<std::pair<TileKey, std::string>> tiles = {};
  /// That one tile, from which the further levels are reduced. A block without data has none.
  RawTiffTiles top_tile = {};

  /// These convert to and from the form in which a block passes between processes.
  [[nodiscard]] Array<std::byte> serialize() const;
  static EncodedTiffBlock parse(std::span<const std::byte> bytes);
};

/// Tiles are compressed by Deflate, after TIFF's horizontal predictor for colors and its floating-point one for floats.
class TileEncoder {
 public:
  TileEncoder(const Threads& threads, const GeoTiffHeader& header);

  /// The last level is one tile.
  [[nodiscard]] int get_level_count() const { return level_count_; }
  [[nodiscard]] std::string encode_empty_tile() const;

  /// GeoTiffWriter::add_block() has the requirements, but blocks may be encoded in any order.
  template <class Pixel>
  [[nodiscard]] EncodedTiffBlock encode_block(int left, int top, const Image<Pixel>& image) const {
    static_assert(sizeof(Pixel) == sizeof(std::uint32_t));
    return encode_pixels(left, top, image.width, image.height, image.values.data());
  }

 private:
  friend class TilePyramid;
  using Tile = RawTiffTiles::mapped_type;
  using TileList = std::vector<std::pair<TileKey, Tile>>;

  [[nodiscard]] EncodedTiffBlock encode_pixels(int left, int top, int width, int height, const void* pixels) const;
  /// Returns the tiles of level 0 that have data, in Z-order. The block has `side` tiles on a side.
  [[nodiscard]] TileList cut_tiles(int left, int top, int width, int height, std::size_t side,
                                   const void* pixels) const;
  /// Stores the reduction of each tile, which are of one level, in its quarter of a tile of `parents`.
  void reduce_tiles(std::span<const TileList::value_type> tiles, RawTiffTiles& parents) const;
  [[nodiscard]] std::vector<std::pair<TileKey, std::string>> encode_tiles(TileList tiles) const;
  [[nodiscard]] Tile make_empty_tile() const;

  const Threads& threads_;
  bool has_floats_;
  std::uint32_t no_data_bits_;
  int level_count_ = 1;
};

/// Completes the overviews of consecutive blocks.
class TilePyramid {
 public:
  /// It is called on the caller's thread for each tile that has data. The tiles of level 0 arrive in Z-order.
  using TileConsumer = std::function<void(TileKey, const std::string& bytes)>;

  TilePyramid(const Threads& threads, const GeoTiffHeader& header, TileConsumer consume)
      : encoder_(threads, header), consume_(std::move(consume)) {}

  [[nodiscard]] const TileEncoder& get_encoder() const { return encoder_; }
  /// Blocks must be added in Z-order.
  void add_block(const EncodedTiffBlock& block);
  void finish() { flush_complete_tiles(std::nullopt); }

 private:
  /// Consumes the pending tiles that do not contain `next_tile`, which is of level 0.
  void flush_complete_tiles(std::optional<TileKey> next_tile);

  TileEncoder encoder_;
  TileConsumer consume_;
  RawTiffTiles pending_tiles_;
};

}  // namespace rayknit::io
