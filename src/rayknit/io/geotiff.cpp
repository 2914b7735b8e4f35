#include "rayknit/io/geotiff.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <geotiff.h>
#include <geovalues.h>
#include <unistd.h>
#include <xtiffio.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <fstream>

#include "rayknit/core/error.h"
#include "rayknit/io/file/file_error.h"
#include "rayknit/io/geotiff_tiles.h"
#include "rayknit/io/tiff.h"

namespace rayknit::io {
namespace {

/// libgeotiff is not linked, since it links PROJ and through it dozens of libraries, which would slow every start.
void* find_geotiff_function(const char* name) {
  static void* const library = dlopen("libgeotiff.so.5", RTLD_NOW | RTLD_LOCAL);
  void* const address = library == nullptr ? nullptr : dlsym(library, name);
  if (address == nullptr) {
    throw InputError(fmt::format(
        "an orthophoto or a DSM needs {} from libgeotiff.so.5, version 1.6 or later; install libgeotiff5", name));
  }
  return address;
}

/// Evaluates to a pointer to the libgeotiff function `name`, with the type that the header declares.
#define RAYKNIT_GEOTIFF(name) reinterpret_cast<decltype(&name)>(find_geotiff_function(#name))

using TiffHandle = std::unique_ptr<TIFF, decltype(&TIFFClose)>;

int get_level_side(int side, int level) { return ((side - 1) >> level) + 1; }

void set_no_data_tag(TIFF* tiff, float no_data) {
  // Versions of libtiff before 4.6 do not know this tag of GDAL.
  constexpr ttag_t tag = 42113;
  static std::array<char, 16> name{"GDALNoDataValue"};
  const TIFFFieldInfo field{tag, TIFF_VARIABLE, TIFF_VARIABLE, TIFF_ASCII, FIELD_CUSTOM, 1, 0, name.data()};
  if (TIFFFindField(tiff, tag, TIFF_ANY) == nullptr) TIFFMergeFieldInfo(tiff, &field, 1);
  TIFFSetField(tiff, tag, fmt::format("{}", no_data).c_str());
}

void set_level_tags(TIFF* tiff, const GeoTiffHeader& header, int level) {
  const bool has_floats = header.no_data.has_value();
  const std::pair<int, int> tags[] = {{TIFFTAG_SUBFILETYPE, level == 0 ? 0 : FILETYPE_REDUCEDIMAGE},
                                      {TIFFTAG_IMAGEWIDTH, get_level_side(header.width, level)},
                                      {TIFFTAG_IMAGELENGTH, get_level_side(header.height, level)},
                                      {TIFFTAG_TILEWIDTH, geotiff_tile_size},
                                      {TIFFTAG_TILELENGTH, geotiff_tile_size},
                                      {TIFFTAG_BITSPERSAMPLE, has_floats ? 32 : 8},
                                      {TIFFTAG_SAMPLESPERPIXEL, has_floats ? 1 : 4},
                                      {TIFFTAG_SAMPLEFORMAT, has_floats ? SAMPLEFORMAT_IEEEFP : SAMPLEFORMAT_UINT},
                                      {TIFFTAG_PHOTOMETRIC, has_floats ? PHOTOMETRIC_MINISBLACK : PHOTOMETRIC_RGB},
                                      {TIFFTAG_PLANARCONFIG, PLANARCONFIG_CONTIG},
                                      {TIFFTAG_COMPRESSION, COMPRESSION_ADOBE_DEFLATE},
                                      {TIFFTAG_PREDICTOR, has_floats ? PREDICTOR_FLOATINGPOINT : PREDICTOR_HORIZONTAL}};
  for (const auto& [tag, value] : tags) TIFFSetField(tiff, tag, value);
  if (has_floats) return set_no_data_tag(tiff, *header.no_data);
  const std::uint16_t alpha_type = EXTRASAMPLE_UNASSALPHA;
  TIFFSetField(tiff, TIFFTAG_EXTRASAMPLES, 1, &alpha_type);
}

void set_georeference_tags(TIFF* tiff, const GeoTiffHeader& header) {
  const std::array scale = {header.pixel_size, header.pixel_size, 0.};
  const std::array tie_point = {0., 0., 0., header.west, header.north, 0.};
  TIFFSetField(tiff, TIFFTAG_GEOPIXELSCALE, 3, scale.data());
  TIFFSetField(tiff, TIFFTAG_GEOTIEPOINTS, 6, tie_point.data());

  const std::unique_ptr<GTIF, void (*)(GTIF*)> keys(RAYKNIT_GEOTIFF(GTIFNew)(tiff), RAYKNIT_GEOTIFF(GTIFFree));
  if (!keys) throw Error("libgeotiff cannot create the keys of a GeoTIFF file");
  const auto set_key = RAYKNIT_GEOTIFF(GTIFKeySet);
  set_key(keys.get(), GTRasterTypeGeoKey, TYPE_SHORT, 1, RasterPixelIsArea);
  set_key(keys.get(), GTCitationGeoKey, TYPE_ASCII, 0, header.crs_name.c_str());
  if (header.epsg_code && *header.epsg_code < KvUserDefined) {
    set_key(keys.get(), GTModelTypeGeoKey, TYPE_SHORT, 1, ModelTypeProjected);
    set_key(keys.get(), ProjectedCSTypeGeoKey, TYPE_SHORT, 1, *header.epsg_code);
    if (header.vertical_epsg_code && *header.vertical_epsg_code < KvUserDefined) {
      // GDAL reports a vertical system only from GeoTIFF 1.1 on.
      RAYKNIT_GEOTIFF(GTIFSetVersionNumbers)(keys.get(), 1, 1, 1);
      set_key(keys.get(), VerticalCSTypeGeoKey, TYPE_SHORT, 1, *header.vertical_epsg_code);
    }
  } else {
    // GDAL and ArcGIS read any system from this citation.
    set_key(keys.get(), GTModelTypeGeoKey, TYPE_SHORT, 1, KvUserDefined);
    set_key(keys.get(), PCSCitationGeoKey, TYPE_ASCII, 0, ("ESRI PE String = " + header.wkt).c_str());
  }
  if (RAYKNIT_GEOTIFF(GTIFWriteKeys)(keys.get()) == 0)
    throw Error("libgeotiff cannot write the keys of a GeoTIFF file");
}

/// Returns whether the file could exceed the 4 GiB that 32-bit offsets address, if nothing compresses.
bool needs_big_tiff(const GeoTiffHeader& header) {
  constexpr double bytes_per_pixel = 4 * 1.4;
  return bytes_per_pixel * (header.width + geotiff_tile_size) * (header.height + geotiff_tile_size) > 0x1p32;
}

}  // namespace

/// A name that is_partial_file() recognizes. The file is removed on destruction.
struct PartialGeoTiffPath {
  PartialGeoTiffPath(const Path& final_path, std::string_view suffix)
      : path(fmt::format("{}{}.{}.partial", final_path.string(), suffix, getpid())) {}
  PartialGeoTiffPath(const PartialGeoTiffPath&) = delete;
  PartialGeoTiffPath& operator=(const PartialGeoTiffPath&) = delete;
  ~PartialGeoTiffPath() { unlink(path.c_str()); }

  Path path;
};

/// libtiff writes one level after the other, so the overviews' tiles wait in a second file.
class GeoTiffWriter::Implementation {
 public:
  Implementation(const Threads& threads, const Path& path, GeoTiffHeader header)
      : path_(path),
        header_(std::move(header)),
        tiff_path_(path, ""),
        spool_path_(path, ".overviews"),
        pyramid_(threads, header_, std::bind_front(&Implementation::store_tile, this)) {
    disable_tiff_messages();
    const auto open_tiff = RAYKNIT_GEOTIFF(XTIFFOpen);
    if (std::error_code ignored_error; path.has_parent_path()) create_directories(path.parent_path(), ignored_error);
    tiff_.reset(open_tiff(tiff_path_.path.c_str(), needs_big_tiff(header_) ? "w8" : "w"));
    check_write(tiff_ != nullptr);
    spool_.open(spool_path_.path, std::ios::binary | std::ios::in | std::ios::out | std::ios::trunc);
    check_write(spool_.good());
    set_level_tags(tiff_.get(), header_, 0);
    set_georeference_tags(tiff_.get(), header_);
    is_tile_written_.resize(TIFFNumberOfTiles(tiff_.get()));
  }

  TilePyramid& get_pyramid() { return pyramid_; }

  void commit() {
    pyramid_.finish();
    finish_level();
    for (int level = 1; level < pyramid_.get_encoder().get_level_count(); ++level) {
      set_level_tags(tiff_.get(), header_, level);
      is_tile_written_.assign(TIFFNumberOfTiles(tiff_.get()), false);
      for (const auto& [key, range] : spooled_tiles_) {
        if (key.level != level) continue;
        std::string bytes(range.byte_count, '\0');
        check_write(spool_.seekg(range.offset).read(bytes.data(), std::ssize(bytes)).good());
        write_tile(get_tile_index(key), bytes);
      }
      finish_level();
    }
    tiff_.reset();
    check_write(std::rename(tiff_path_.path.c_str(), path_.c_str()) == 0);
  }

 private:
  struct SpoolRange {
    std::streamoff offset;
    std::size_t byte_count;
  };

  void check_write(bool has_succeeded) const {
    if (!has_succeeded) throw_write_error(path_, errno != 0 ? errno : EIO);
  }

  [[nodiscard]] std::uint32_t get_tile_index(TileKey key) const {
    return TIFFComputeTile(tiff_.get(), key.column * geotiff_tile_size, key.row * geotiff_tile_size, 0, 0);
  }

  void write_tile(std::uint32_t index, const std::string& bytes) {
    check_write(TIFFWriteRawTile(tiff_.get(), index, const_cast<char*>(bytes.data()), std::ssize(bytes)) >= 0);
    is_tile_written_[index] = true;
  }

  void store_tile(TileKey key, const std::string& bytes) {
    if (key.level == 0) return write_tile(get_tile_index(key), bytes);
    spooled_tiles_[key] = {spool_bytes_, bytes.size()};
    spool_bytes_ += std::ssize(bytes);
    check_write(spool_.write(bytes.data(), std::ssize(bytes)).good());
  }

  /// Only GDAL accepts absent tiles, so those without data are written too.
  void finish_level() {
    const std::string empty_tile = pyramid_.get_encoder().encode_empty_tile();
    for (std::uint32_t i = 0; i < is_tile_written_.size(); ++i) {
      if (!is_tile_written_[i]) write_tile(i, empty_tile);
    }
    check_write(TIFFWriteDirectory(tiff_.get()) != 0);
  }

  Path path_;
  GeoTiffHeader header_;
  PartialGeoTiffPath tiff_path_, spool_path_;
  TilePyramid pyramid_;
  TiffHandle tiff_{nullptr, TIFFClose};
  std::vector<bool> is_tile_written_;
  std::fstream spool_;
  std::streamoff spool_bytes_ = 0;
  std::map<TileKey, SpoolRange> spooled_tiles_;
};

GeoTiffWriter::GeoTiffWriter(const Threads& threads, const Path& path, GeoTiffHeader header)
    : implementation_(std::make_unique<Implementation>(threads, path, std::move(header))) {}

GeoTiffWriter::~GeoTiffWriter() = default;

void GeoTiffWriter::add_block(int left, int top, const Photo& colors) {
  add_block(implementation_->get_pyramid().get_encoder().encode_block(left, top, colors));
}

void GeoTiffWriter::add_block(int left, int top, const Image<float>& values) {
  add_block(implementation_->get_pyramid().get_encoder().encode_block(left, top, values));
}

void GeoTiffWriter::add_block(const EncodedTiffBlock& block) { implementation_->get_pyramid().add_block(block); }

void GeoTiffWriter::commit() { implementation_->commit(); }

GeoTiffLevel read_geotiff_level(const Path& path, int max_side) {
  constexpr int size = geotiff_tile_size;
  const auto require = [&](bool condition) {
    if (condition) return;
    throw_file_error(path,
                     fmt::format("it is not a GeoTIFF file of rayknit with a level of at most {} pixels", max_side));
  };
  disable_tiff_messages();
  const TiffHandle tiff(TIFFOpen(path.c_str(), "r"), TIFFClose);
  require(tiff != nullptr);
  const auto get_side = [&](ttag_t tag) {
    std::uint32_t side = 0;
    require(TIFFGetField(tiff.get(), tag, &side) != 0 && side > 0 && side <= INT32_MAX);
    return static_cast<int>(side);
  };
  GeoTiffLevel level{.full_width = get_side(TIFFTAG_IMAGEWIDTH), .full_height = get_side(TIFFTAG_IMAGELENGTH)};
  for (; std::max(get_side(TIFFTAG_IMAGEWIDTH), get_side(TIFFTAG_IMAGELENGTH)) > max_side; level.reduction *= 2)
    require(level.reduction < 1 << 30 && TIFFReadDirectory(tiff.get()) != 0);
  std::vector<std::uint32_t> tile(size * size);
  require(get_side(TIFFTAG_TILEWIDTH) == size &&
          TIFFTileSize(tiff.get()) == std::ssize(std::as_bytes(std::span(tile))));

  const auto read_tiles = [&](auto& image) {
    image.reshape(get_side(TIFFTAG_IMAGEWIDTH), get_side(TIFFTAG_IMAGELENGTH));
    for (int top = 0; top < image.height; top += size) {
      for (int left = 0; left < image.width; left += size) {
        require(TIFFReadTile(tiff.get(), tile.data(), left, top, 0, 0) >= 0);
        for (int y = top; y < std::min(top + size, image.height); ++y)
          std::memcpy(&image.at(left, y), &tile[(y - top) * size],
                      sizeof(tile[0]) * std::min(size, image.width - left));
      }
    }
  };
  std::uint16_t sample_format = SAMPLEFORMAT_UINT;
  TIFFGetField(tiff.get(), TIFFTAG_SAMPLEFORMAT, &sample_format);
  if (sample_format == SAMPLEFORMAT_IEEEFP) {
    read_tiles(level.values);
  } else {
    read_tiles(level.colors);
  }
  return level;
}

#undef RAYKNIT_GEOTIFF

}  // namespace rayknit::io
