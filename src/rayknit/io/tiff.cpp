#include "rayknit/io/tiff.h"

#include <fmt/format.h>
#include <tiffio.h>

#include <cstring>
#include <memory>
#include <mutex>

#include "rayknit/core/error.h"
#include "rayknit/io/photo.h"

namespace rayknit {
namespace {

/// Implements libtiff's I/O callbacks in memory. Reads come from `bytes`, and writes go to `output_bytes`.
struct TiffMemoryStream {
  std::string_view bytes;
  std::string output_bytes = {};
  std::size_t position = 0;

  static TiffMemoryStream& from_handle(thandle_t handle) { return *static_cast<TiffMemoryStream*>(handle); }

  static tmsize_t read(thandle_t handle, void* destination, tmsize_t byte_count) {
    TiffMemoryStream& stream = from_handle(handle);
    const std::size_t copied_count =
        stream.bytes.copy(static_cast<char*>(destination), byte_count, std::min(stream.position, stream.bytes.size()));
    stream.position += copied_count;
    return static_cast<tmsize_t>(copied_count);
  }

  static tmsize_t write(thandle_t handle, void* source, tmsize_t byte_count) {
    TiffMemoryStream& stream = from_handle(handle);
    stream.output_bytes.resize(std::max(stream.output_bytes.size(), stream.position + byte_count));
    std::memcpy(&stream.output_bytes[stream.position], source, byte_count);
    stream.bytes = stream.output_bytes;
    stream.position += byte_count;
    return byte_count;
  }

  static toff_t seek(thandle_t handle, toff_t offset, int origin) {
    TiffMemoryStream& stream = from_handle(handle);
    return stream.position = offset + (origin == SEEK_SET   ? 0
                                       : origin == SEEK_CUR ? stream.position
                                                            : stream.bytes.size());
  }

  std::unique_ptr<TIFF, decltype(&TIFFClose)> open(const char* mode) {
    io::disable_tiff_messages();
    return {TIFFClientOpen(
                "", mode, this, read, write, seek, [](thandle_t) { return 0; },
                [](thandle_t handle) -> toff_t { return from_handle(handle).bytes.size(); }, nullptr, nullptr),
            TIFFClose};
  }
};

/// libtiff also treats an extra sample of unspecified meaning, such as near infrared, as alpha.
bool has_tiff_alpha(TIFF* tiff) {
  std::uint16_t extra_sample_count = 0;
  const std::uint16_t* sample_types = nullptr;
  TIFFGetField(tiff, TIFFTAG_EXTRASAMPLES, &extra_sample_count, &sample_types);
  return extra_sample_count > 0 && sample_types[0] != EXTRASAMPLE_UNSPECIFIED;
}

}  // namespace

void io::disable_tiff_messages() {
  static std::once_flag handlers_disabled;
  std::call_once(handlers_disabled, [] {
    TIFFSetErrorHandler(nullptr);
    TIFFSetWarningHandler(nullptr);
  });
}

Photo decode_tiff(std::string_view bytes, bool decodes_pixels, int* orientation) {
  const auto require = [](bool condition) {
    if (!condition)
      throw InputError(
          "the TIFF data is truncated, corrupt or has floating-point samples; export it again with 8 or 16 bits");
  };
  TiffMemoryStream stream{bytes};
  const auto tiff = stream.open("r");
  require(tiff != nullptr);
  std::uint32_t width = 0, height = 0;
  std::uint16_t stored_orientation = ORIENTATION_TOPLEFT;
  TIFFGetField(tiff.get(), TIFFTAG_IMAGEWIDTH, &width);
  TIFFGetField(tiff.get(), TIFFTAG_IMAGELENGTH, &height);
  TIFFGetField(tiff.get(), TIFFTAG_ORIENTATION, &stored_orientation);
  if (orientation != nullptr) *orientation = stored_orientation;
  Photo photo = blank_photo(width, height);
  if (!decodes_pixels) return photo;
  // Requesting the file's orientation makes libtiff return the pixels as stored.
  require(TIFFReadRGBAImageOriented(tiff.get(), width, height, photo.values.data(), stored_orientation, 1) != 0);
  if (has_tiff_alpha(tiff.get())) {
    round_alpha(photo);
  } else {
    for (Rgba& pixel : photo.values) pixel |= rgba(0, 0, 0);
  }
  return photo;
}

std::string encode_tiff(const Photo& photo, AlphaOutput alpha) {
  const bool has_alpha = alpha == AlphaOutput::keep;
  TiffMemoryStream stream;
  auto tiff = stream.open("w");
  const std::pair<int, int> tags[] = {{TIFFTAG_IMAGEWIDTH, photo.width},
                                      {TIFFTAG_IMAGELENGTH, photo.height},
                                      {TIFFTAG_ROWSPERSTRIP, photo.height},
                                      {TIFFTAG_BITSPERSAMPLE, 8},
                                      {TIFFTAG_SAMPLESPERPIXEL, has_alpha ? 4 : 3},
                                      {TIFFTAG_PHOTOMETRIC, PHOTOMETRIC_RGB},
                                      {TIFFTAG_PLANARCONFIG, PLANARCONFIG_CONTIG}};
  for (const auto& [tag, value] : tags) TIFFSetField(tiff.get(), tag, value);
  const std::uint16_t alpha_type = EXTRASAMPLE_UNASSALPHA;
  if (has_alpha) TIFFSetField(tiff.get(), TIFFTAG_EXTRASAMPLES, 1, &alpha_type);
  std::string samples =
      has_alpha ? std::string(reinterpret_cast<const char*>(photo.values.data()), photo.pixels() * sizeof(Rgba))
                : without_alpha(photo);
  if (TIFFWriteEncodedStrip(tiff.get(), 0, samples.data(), std::ssize(samples)) < 0)
    throw Error(fmt::format("cannot encode a TIFF image of {} x {}", photo.width, photo.height));
  tiff.reset();
  return std::move(stream.output_bytes);
}

}  // namespace rayknit
