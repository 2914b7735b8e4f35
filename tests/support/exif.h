#pragma once

// Writes EXIF blocks, in little-endian byte order.

#include <bit>
#include <cmath>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "rayknit/io/photo.h"

namespace rayknit {

struct ExifValue {
  std::uint16_t type;
  std::uint32_t count;
  std::string bytes;
};

using ExifDirectory = std::map<std::uint16_t, ExifValue>;

template <class T>
std::string encode_exif_integer(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

inline ExifValue make_exif_text(const std::string& text) {
  return {2, static_cast<std::uint32_t>(text.size() + 1), text + '\0'};
}

inline ExifValue make_exif_short(std::uint16_t value) { return {3, 1, encode_exif_integer(value)}; }

inline ExifValue make_exif_rationals(const std::vector<double>& values) {
  constexpr std::uint32_t denominator = 100'000;
  ExifValue result{5, static_cast<std::uint32_t>(values.size()), {}};
  for (const double value : values) {
    result.bytes += encode_exif_integer(static_cast<std::uint32_t>(std::llround(value * denominator)));
    result.bytes += encode_exif_integer(denominator);
  }
  return result;
}

/// Appends the values of `directory` and then its entries to `block`, and returns the offset of the entries.
inline std::uint32_t append_exif_directory(const ExifDirectory& directory, std::string& block) {
  std::string entries = encode_exif_integer(static_cast<std::uint16_t>(directory.size()));
  for (const auto& [tag, value] : directory) {
    std::string field = value.bytes;
    if (field.size() > 4) {
      field = encode_exif_integer(static_cast<std::uint32_t>(block.size()));
      block += value.bytes;
    }
    field.resize(4);
    entries += encode_exif_integer(tag) + encode_exif_integer(value.type) + encode_exif_integer(value.count) + field;
  }
  const auto offset = static_cast<std::uint32_t>(block.size());
  block.append(entries).append(4, '\0');
  return offset;
}

struct ExifContents {
  ExifDirectory image = {}, photo = {}, gps = {};

  /// Returns a TIFF structure in which `payload` starts at offset 8, before the tags.
  [[nodiscard]] std::string encode(const std::string& payload = {}) const {
    std::string block = std::string("II*\0\0\0\0\0", 8) + payload;
    ExifDirectory root = image;
    if (!photo.empty()) root[0x8769] = {4, 1, encode_exif_integer(append_exif_directory(photo, block))};
    if (!gps.empty()) root[0x8825] = {4, 1, encode_exif_integer(append_exif_directory(gps, block))};
    const std::uint32_t root_offset = append_exif_directory(root, block);
    return block.replace(4, 4, encode_exif_integer(root_offset));
  }
};

inline std::string encode_tagged_jpeg(const Photo& photo, const ExifContents& exif, const std::string& xmp = {}) {
  const auto make_segment = [](const std::string& contents) {
    return "\xFF\xE1" + encode_exif_integer(std::byteswap(static_cast<std::uint16_t>(contents.size() + 2))) + contents;
  };
  std::string segments = make_segment(std::string("Exif\0\0", 6) + exif.encode());
  if (!xmp.empty()) segments += make_segment(std::string("http://ns.adobe.com/xap/1.0/\0", 29) + xmp);
  return encode_jpeg(photo).insert(2, segments);
}

}  // namespace rayknit
