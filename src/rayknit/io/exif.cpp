#include "rayknit/io/exif.h"

#include <bit>
#include <cmath>
#include <cstdint>

namespace rayknit::io {
namespace {

constexpr std::string_view exif_prefix("Exif\0\0", 6);

/// Like substr(), but returns an empty view for an offset beyond the end.
std::string_view slice_bytes(std::string_view bytes, std::size_t offset, std::size_t size = std::string_view::npos) {
  return bytes.substr(std::min(offset, bytes.size()), size);
}

/// Returns zero if the integer extends beyond the end of `bytes`.
std::size_t read_unsigned(std::string_view bytes, std::size_t offset, std::size_t size, std::endian order) {
  const std::string_view field = slice_bytes(bytes, offset, size);
  std::size_t value = 0;
  for (std::size_t i = 0; i < size && field.size() == size; ++i)
    value = value << 8 | static_cast<unsigned char>(field[order == std::endian::big ? i : size - 1 - i]);
  return value;
}

/// A segment is the byte 0xFF, a marker, and a 16-bit size that counts itself. Metadata precedes the first scan.
MetadataBlocks find_jpeg_blocks(std::string_view bytes) {
  constexpr std::string_view xmp_prefix("http://ns.adobe.com/xap/1.0/\0", 29);
  constexpr char fill_byte = '\xFF', app1_marker = '\xE1', scan_marker = '\xDA';
  MetadataBlocks blocks;
  for (std::size_t offset = 2; offset + 4 <= bytes.size() && bytes[offset] == fill_byte;) {
    const char marker = bytes[offset + 1];
    if (marker == fill_byte) {
      ++offset;
      continue;
    }
    const std::size_t size = read_unsigned(bytes, offset + 2, 2, std::endian::big);
    if (marker == scan_marker || size < 2) break;
    const std::string_view segment = marker == app1_marker ? bytes.substr(offset + 4, size - 2) : std::string_view();
    if (segment.starts_with(exif_prefix) && blocks.exif.empty()) blocks.exif = segment.substr(exif_prefix.size());
    if (segment.starts_with(xmp_prefix) && blocks.xmp.empty()) blocks.xmp = segment.substr(xmp_prefix.size());
    offset += 2 + size;
  }
  return blocks;
}

/// A chunk is a 32-bit size, a type, the data and a checksum. Only the chunks before the pixels are read.
MetadataBlocks find_png_blocks(std::string_view bytes) {
  for (std::size_t offset = 8; offset + 8 <= bytes.size() && bytes.substr(offset + 4, 4) != "IDAT";) {
    const std::size_t size = read_unsigned(bytes, offset, 4, std::endian::big);
    if (bytes.substr(offset + 4, 4) == "eXIf") return {.exif = std::string(bytes.substr(offset + 8, size))};
    offset += 12 + size;
  }
  return {};
}

/// After a 12-byte header, a RIFF chunk is a type, a 32-bit size, and data that is padded to an even size.
MetadataBlocks find_webp_blocks(std::string_view bytes) {
  MetadataBlocks blocks;
  for (std::size_t offset = 12; offset + 8 <= bytes.size();) {
    const std::size_t size = read_unsigned(bytes, offset + 4, 4, std::endian::little);
    const std::string_view type = bytes.substr(offset, 4), chunk = bytes.substr(offset + 8, size);
    if (type == "EXIF") blocks.exif = chunk.substr(chunk.starts_with(exif_prefix) ? exif_prefix.size() : 0);
    if (type == "XMP ") blocks.xmp = chunk;
    offset += 8 + size + size % 2;
  }
  return blocks;
}

/// Copies the tags of a TIFF file into a compact block. libexif reads only the first 64 KiB of its input, and the tags
/// usually follow the pixels.
class TiffTagCopier {
 public:
  explicit TiffTagCopier(std::string_view bytes)
      : bytes_(bytes), order_(bytes.starts_with("MM") ? std::endian::big : std::endian::little) {}

  MetadataBlocks copy_tags() && {
    constexpr std::size_t header_bytes = 8, tiff_version = 42;
    if (bytes_.size() < header_bytes || read_field(2, 2) != tiff_version) return {};
    blocks_.exif = bytes_.substr(0, header_bytes);
    write_offset(4, copy_directory(read_field(4, 4), true));
    return std::move(blocks_);
  }

 private:
  [[nodiscard]] std::size_t read_field(std::size_t offset, std::size_t size) const {
    return read_unsigned(bytes_, offset, size, order_);
  }

  void write_offset(std::size_t destination, std::size_t value) {
    for (std::size_t i = 0; i < 4; ++i)
      blocks_.exif[destination + (order_ == std::endian::big ? 3 - i : i)] = static_cast<char>(value >> 8 * i);
  }

  /// Returns the offset of the copy. An entry is a tag, a type, a count, and a value of up to 4 bytes or its offset.
  std::size_t copy_directory(std::size_t source, bool is_root) {
    constexpr std::size_t entry_bytes = 12, max_entry_count = 512, max_value_bytes = 256;
    const std::size_t entry_count = read_field(source, 2), size = 2 + entry_count * entry_bytes;
    if (entry_count > max_entry_count || source + size > bytes_.size()) return 0;
    const std::size_t destination = blocks_.exif.size();
    blocks_.exif.append(bytes_.substr(source, size)).append(4, '\0');
    for (std::size_t entry = 2; entry < size; entry += entry_bytes) {
      const std::size_t tag = read_field(source + entry, 2), value_offset = read_field(source + entry + 8, 4);
      const std::size_t value_bytes =
          exif_format_get_size(static_cast<ExifFormat>(read_field(source + entry + 2, 2) % 16)) *
          read_field(source + entry + 4, 4);
      const std::string_view value = slice_bytes(bytes_, value_offset, value_bytes);
      if (tag == EXIF_TAG_XML_PACKET) blocks_.xmp = value;
      if (is_root && (tag == EXIF_TAG_EXIF_IFD_POINTER || tag == EXIF_TAG_GPS_INFO_IFD_POINTER)) {
        write_offset(destination + entry + 8, copy_directory(value_offset, false));
      } else if (value_bytes > max_value_bytes) {
        // With a count of zero, the entry is skipped.
        write_offset(destination + entry + 4, 0);
      } else if (value_bytes > 4) {
        write_offset(destination + entry + 8, blocks_.exif.size());
        blocks_.exif += value;
      }
    }
    return destination;
  }

  std::string_view bytes_;
  std::endian order_;
  MetadataBlocks blocks_;
};

}  // namespace

ImageFormat detect_image_format(std::string_view bytes) {
  if (bytes.starts_with("\xFF\xD8")) return ImageFormat::jpeg;
  if (bytes.starts_with("\x89PNG")) return ImageFormat::png;
  if (bytes.starts_with("II") || bytes.starts_with("MM")) return ImageFormat::tiff;
  if (bytes.starts_with("RIFF") && slice_bytes(bytes, 8).starts_with("WEBP")) return ImageFormat::webp;
  if (slice_bytes(bytes, 4).starts_with("ftyp")) return ImageFormat::heif;
  const bool is_pnm = bytes.size() > 1 && bytes[0] == 'P' && bytes[1] >= '1' && bytes[1] <= '6';
  return is_pnm ? ImageFormat::pnm : ImageFormat::unknown;
}

MetadataBlocks find_metadata_blocks(std::string_view bytes) {
  switch (detect_image_format(bytes)) {
    case ImageFormat::jpeg: return find_jpeg_blocks(bytes);
    case ImageFormat::png: return find_png_blocks(bytes);
    case ImageFormat::tiff: return TiffTagCopier(bytes).copy_tags();
    case ImageFormat::webp: return find_webp_blocks(bytes);
    case ImageFormat::heif: return {.exif = read_heif_exif(bytes)};
    default: return {};
  }
}

ExifTags::ExifTags(const MetadataBlocks& blocks)
    : data_(blocks.exif.empty() ? nullptr : exif_data_new(), exif_data_unref) {
  if (!data_) return;
  // With this option, libexif would invent the mandatory tags that the file lacks.
  exif_data_unset_option(data_.get(), EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
  const std::string block = std::string(exif_prefix) + blocks.exif;
  exif_data_load_data(data_.get(), reinterpret_cast<const unsigned char*>(block.data()), block.size());
}

const ExifEntry* ExifTags::find_entry(ExifIfd directory, int tag) const {
  return data_ ? exif_content_get_entry(data_->ifd[directory], static_cast<ExifTag>(tag)) : nullptr;
}

std::optional<double> ExifTags::get_number(ExifIfd directory, int tag, std::size_t component_index) const {
  const ExifEntry* const entry = find_entry(directory, tag);
  if (entry == nullptr) return std::nullopt;
  const std::size_t component_bytes = exif_format_get_size(entry->format);
  if (entry->data == nullptr || (component_index + 1) * component_bytes > entry->size) return std::nullopt;
  const unsigned char* const bytes = entry->data + component_index * component_bytes;
  const ExifByteOrder order = exif_data_get_byte_order(data_.get());
  const auto divide = [](auto rational) -> std::optional<double> {
    if (rational.denominator == 0) return std::nullopt;
    return static_cast<double>(rational.numerator) / rational.denominator;
  };
  const auto keep_finite = [](double value) { return std::isfinite(value) ? std::optional(value) : std::nullopt; };
  switch (entry->format) {
    case EXIF_FORMAT_BYTE: return *bytes;
    case EXIF_FORMAT_SHORT: return exif_get_short(bytes, order);
    case EXIF_FORMAT_LONG: return exif_get_long(bytes, order);
    case EXIF_FORMAT_SLONG: return exif_get_slong(bytes, order);
    case EXIF_FORMAT_RATIONAL: return divide(exif_get_rational(bytes, order));
    case EXIF_FORMAT_SRATIONAL: return divide(exif_get_srational(bytes, order));
    case EXIF_FORMAT_FLOAT: return keep_finite(std::bit_cast<float>(exif_get_long(bytes, order)));
    case EXIF_FORMAT_DOUBLE: {
      const std::endian endian = order == EXIF_BYTE_ORDER_MOTOROLA ? std::endian::big : std::endian::little;
      return keep_finite(std::bit_cast<double>(read_unsigned({reinterpret_cast<const char*>(bytes), 8}, 0, 8, endian)));
    }
    default: return std::nullopt;
  }
}

std::string ExifTags::get_text(ExifIfd directory, int tag) const {
  const ExifEntry* const entry = find_entry(directory, tag);
  if (entry == nullptr || entry->data == nullptr) return {};
  std::string_view text(reinterpret_cast<const char*>(entry->data), entry->size);
  text = text.substr(0, text.find('\0'));
  return std::string(text.substr(0, text.find_last_not_of(' ') + 1));
}

}  // namespace rayknit::io
