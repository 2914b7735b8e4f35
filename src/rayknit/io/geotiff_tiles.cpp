#include "rayknit/io/geotiff_tiles.h"

#include <libdeflate.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "rayknit/core/error.h"

namespace rayknit::io {
namespace {

constexpr int tile_pixel_count = geotiff_tile_size * geotiff_tile_size;
constexpr int tile_row_bytes = geotiff_tile_size * sizeof(std::uint32_t);

/// Returns the mean of the opaque colors. The others are zero.
std::uint32_t average_tile_colors(const std::array<std::uint32_t, 4>& colors) {
  std::uint32_t red_blue = 0, green = 0, count = 0;
  for (const std::uint32_t color : colors) {
    red_blue += color & 0xff00ff;
    green += color >> 8 & 255;
    count += color >> 31;
  }
  if (count == 4) return ((red_blue + 0x20002) >> 2 & 0xff00ff) | rgba(0, (green + 2) >> 2, 0);
  return count == 0 ? 0 : rgba((red_blue & 0xffff) / count, green / count, (red_blue >> 16) / count);
}

std::uint32_t average_tile_floats(const std::array<std::uint32_t, 4>& values, std::uint32_t no_data_bits) {
  float sum = 0, count = 0;
  for (const std::uint32_t bits : values) {
    sum += bits == no_data_bits ? 0 : std::bit_cast<float>(bits);
    count += bits == no_data_bits ? 0 : 1;
  }
  return count == 0 ? no_data_bits : std::bit_cast<std::uint32_t>(sum / count);
}

/// Stores average(block) for each block of 2 x 2 pixels of `tile` in a quarter of a tile.
void halve_tile(const std::uint32_t* tile, std::uint32_t* quarter, auto average) {
  constexpr int size = geotiff_tile_size;
  for (int y = 0; y < size / 2; ++y, tile += 2 * size, quarter += size) {
    for (int x = 0; x < size / 2; ++x)
      quarter[x] = average({tile[2 * x], tile[2 * x + 1], tile[size + 2 * x], tile[size + 2 * x + 1]});
  }
}

/// Replaces a row by the differences of its bytes. Floats are first split into planes from the highest byte down.
void apply_tiff_predictor(std::uint32_t* row, bool has_floats) {
  constexpr int margin = sizeof(std::uint32_t);
  std::array<std::uint8_t, margin + tile_row_bytes> bytes{};
  if (has_floats) {
    for (int x = 0; x < geotiff_tile_size; ++x) {
      for (int i = 0; i < 4; ++i) bytes[margin + i * geotiff_tile_size + x] = row[x] >> (24 - 8 * i) & 255;
    }
  } else {
    std::memcpy(&bytes[margin], row, tile_row_bytes);
  }
  const std::uint8_t* const predictions = &bytes[has_floats ? margin - 1 : 0];
  auto* const output = reinterpret_cast<std::uint8_t*>(row);
  for (int i = 0; i < tile_row_bytes; ++i) output[i] = bytes[margin + i] - predictions[i];
}

std::string encode_tiff_tile(std::vector<std::uint32_t> tile, bool has_floats) {
  // Photos have few repeated strings, so higher levels take several times as long for a few percent.
  constexpr int compression_level = 1;
  for (int y = 0; y < geotiff_tile_size; ++y) apply_tiff_predictor(&tile[y * geotiff_tile_size], has_floats);
  const std::unique_ptr<libdeflate_compressor, decltype(&libdeflate_free_compressor)> compressor(
      libdeflate_alloc_compressor(compression_level), libdeflate_free_compressor);
  if (!compressor) throw std::bad_alloc();
  const std::size_t byte_count = tile.size() * sizeof(std::uint32_t);
  std::string bytes;
  bytes.resize_and_overwrite(
      libdeflate_zlib_compress_bound(compressor.get(), byte_count), [&](char* output, std::size_t capacity) {
        return libdeflate_zlib_compress(compressor.get(), tile.data(), byte_count, output, capacity);
      });
  return bytes;
}

/// Returns the bits of `index` at the even positions.
int gather_even_bits(std::size_t index) {
  int value = 0;
  for (int bit = 0; index != 0; ++bit, index >>= 2) value |= static_cast<int>(index & 1) << bit;
  return value;
}

}  // namespace

// Each tile has its key, its size and its bytes. The uncompressed one is first.
Array<std::byte> EncodedTiffBlock::serialize() const {
  Array<std::byte> bytes;
  const auto append_tile = [&](TileKey key, std::span<const std::byte> contents) {
    const std::array header = {key.level, key.row, key.column, static_cast<int>(contents.size())};
    bytes.append_range(std::as_bytes(std::span(header)));
    bytes.append_range(contents);
  };
  for (const auto& [key, pixels] : top_tile) append_tile(key, std::as_bytes(std::span(pixels)));
  for (const auto& [key, contents] : tiles) append_tile(key, std::as_bytes(std::span(contents)));
  return bytes;
}

EncodedTiffBlock EncodedTiffBlock::parse(std::span<const std::byte> bytes) {
  const auto take_bytes = [&](std::size_t count) {
    if (count > bytes.size()) throw Error("a block of map tiles from another rank is truncated; run the command again");
    return reinterpret_cast<const char*>(std::exchange(bytes, bytes.subspan(count)).data());
  };
  EncodedTiffBlock block;
  while (!bytes.empty()) {
    std::array<int, 4> header{};
    std::memcpy(header.data(), take_bytes(sizeof header), sizeof header);
    const auto [level, row, column, byte_count] = header;
    if (!block.top_tile.empty()) {
      block.tiles.emplace_back(TileKey{level, row, column}, std::string(take_bytes(byte_count), byte_count));
      continue;
    }
    auto& pixels = block.top_tile[{level, row, column}];
    pixels.resize(tile_pixel_count);
    std::memcpy(pixels.data(), take_bytes(sizeof(std::uint32_t) * pixels.size()),
                sizeof(std::uint32_t) * pixels.size());
  }
  return block;
}

TileEncoder::TileEncoder(const Threads& threads, const GeoTiffHeader& header)
    : threads_(threads),
      has_floats_(header.no_data.has_value()),
      no_data_bits_(std::bit_cast<std::uint32_t>(header.no_data.value_or(0))) {
  while (std::max(header.width, header.height) > geotiff_tile_size << (level_count_ - 1)) ++level_count_;
}

TileEncoder::Tile TileEncoder::make_empty_tile() const {
  Tile tile(tile_pixel_count, no_data_bits_);
  return tile;
}

std::string TileEncoder::encode_empty_tile() const { return encode_tiff_tile(make_empty_tile(), has_floats_); }

TileEncoder::TileList TileEncoder::cut_tiles(int left, int top, int width, int height, std::size_t side,
                                             const void* pixels) const {
  constexpr int size = geotiff_tile_size;
  TileList tiles;
  for (std::size_t i = 0; i < side * side; ++i) {
    const int column = gather_even_bits(i), row = gather_even_bits(i >> 1);
    if (column * size < width && row * size < height)
      tiles.emplace_back(TileKey{0, top / size + row, left / size + column}, Tile());
  }
  threads_.for_each(tiles.size(), [&](std::size_t i) {
    auto& [key, tile] = tiles[i];
    const int x = key.column * size - left, first_row = key.row * size - top;
    tile = make_empty_tile();
    for (int y = first_row; y < std::min(first_row + size, height); ++y) {
      std::memcpy(&tile[(y - first_row) * size],
                  static_cast<const std::uint32_t*>(pixels) + std::ptrdiff_t{y} * width + x,
                  sizeof(std::uint32_t) * std::min(size, width - x));
    }
    if (std::ranges::all_of(tile, [&](std::uint32_t bits) { return bits == no_data_bits_; })) tile = Tile();
  });
  std::erase_if(tiles, [](const auto& entry) { return entry.second.empty(); });
  return tiles;
}

EncodedTiffBlock TileEncoder::encode_pixels(int left, int top, int width, int height, const void* pixels) const {
  const std::size_t side = std::bit_ceil<std::size_t>((std::max(width, height) - 1) / geotiff_tile_size + 1);
  TileList tiles = cut_tiles(left, top, width, height, side, pixels);
  if (tiles.empty()) return {};
  for (std::size_t begin = 0, level_side = side; level_side > 1; level_side /= 2) {
    RawTiffTiles parents;
    reduce_tiles(std::span(tiles).subspan(std::exchange(begin, tiles.size())), parents);
    for (auto& [key, tile] : parents) tiles.emplace_back(key, std::move(tile));
  }
  RawTiffTiles top_tile = {tiles.back()};
  return {encode_tiles(std::move(tiles)), std::move(top_tile)};
}

void TileEncoder::reduce_tiles(std::span<const TileList::value_type> tiles, RawTiffTiles& parents) const {
  if (tiles.empty() || tiles.front().first.level + 1 == level_count_) return;
  std::vector<std::uint32_t*> quarters;
  for (const auto& [key, tile] : tiles) {
    Tile& parent = parents[{key.level + 1, key.row / 2, key.column / 2}];
    if (parent.empty()) parent = make_empty_tile();
    quarters.push_back(&parent[(key.row % 2 * tile_pixel_count + key.column % 2 * geotiff_tile_size) / 2]);
  }
  threads_.for_each(tiles.size(), [&](std::size_t i) {
    using Block = const std::array<std::uint32_t, 4>&;
    const std::uint32_t* const tile = tiles[i].second.data();
    if (!has_floats_) return halve_tile(tile, quarters[i], [](Block block) { return average_tile_colors(block); });
    halve_tile(tile, quarters[i], [bits = no_data_bits_](Block block) { return average_tile_floats(block, bits); });
  });
}

std::vector<std::pair<TileKey, std::string>> TileEncoder::encode_tiles(TileList tiles) const {
  std::vector<std::pair<TileKey, std::string>> encoded(tiles.size());
  threads_.for_each(tiles.size(), [&](std::size_t i) {
    encoded[i] = {tiles[i].first, encode_tiff_tile(std::move(tiles[i].second), has_floats_)};
  });
  return encoded;
}

void TilePyramid::add_block(const EncodedTiffBlock& block) {
  if (block.tiles.empty()) return;
  flush_complete_tiles(block.tiles.front().first);
  for (const auto& [key, bytes] : block.tiles) consume_(key, bytes);
  encoder_.reduce_tiles(TileEncoder::TileList(block.top_tile.begin(), block.top_tile.end()), pending_tiles_);
}

void TilePyramid::flush_complete_tiles(std::optional<TileKey> next_tile) {
  TileEncoder::TileList tiles;
  for (int level = 1; level < encoder_.get_level_count(); ++level) {
    const std::size_t begin = tiles.size();
    const auto is_incomplete = [&](TileKey key) {
      return next_tile && key.row == next_tile->row >> level && key.column == next_tile->column >> level;
    };
    for (auto& [key, tile] : pending_tiles_) {
      if (key.level == level && !is_incomplete(key)) tiles.emplace_back(key, std::move(tile));
    }
    const std::span level_tiles = std::span(tiles).subspan(begin);
    for (const auto& [key, tile] : level_tiles) pending_tiles_.erase(key);
    encoder_.reduce_tiles(level_tiles, pending_tiles_);
  }
  for (const auto& [key, bytes] : encoder_.encode_tiles(std::move(tiles))) consume_(key, bytes);
}

}  // namespace rayknit::io
