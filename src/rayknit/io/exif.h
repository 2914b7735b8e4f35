#pragma once

// The metadata blocks of image files. Damaged metadata is treated as absent, so nothing here throws for it.

#include <libexif/exif-data.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace rayknit::io {

enum class ImageFormat { unknown, jpeg, png, tiff, webp, heif, pnm };

/// Detects the format from the first bytes of a file.
ImageFormat detect_image_format(std::string_view bytes);

struct MetadataBlocks {
  /// Starts with a TIFF header, or is empty.
  std::string exif = {};
  /// Refers to the file's bytes.
  std::string_view xmp = {};
};

/// `bytes` is an image file whose header read_photo_header() accepts.
MetadataBlocks find_metadata_blocks(std::string_view bytes);

/// Returns the EXIF block of the primary image of a HEIC file, from its TIFF header on, or an empty string.
std::string read_heif_exif(std::string_view bytes);

class ExifTags {
 public:
  explicit ExifTags(const MetadataBlocks& blocks);

  /// Returns a component of a numeric tag, unless it is absent or not finite.
  [[nodiscard]] std::optional<double> get_number(ExifIfd directory, int tag, std::size_t component_index = 0) const;
  /// Returns a text tag without its padding, or an empty string.
  [[nodiscard]] std::string get_text(ExifIfd directory, int tag) const;

 private:
  [[nodiscard]] const ExifEntry* find_entry(ExifIfd directory, int tag) const;

  std::unique_ptr<ExifData, decltype(&exif_data_unref)> data_;
};

}  // namespace rayknit::io
