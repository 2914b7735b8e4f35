#include "rayknit/io/jpeg.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>
#include <vector>

#include "rayknit/core/error.h"
#include "rayknit/io/jpeg_codec.h"
#include "rayknit/io/photo.h"

// This header must follow jpeglib.h.
#include <jerror.h>

namespace rayknit {
namespace {

constexpr int jpeg_quality = 95;
constexpr unsigned char start_of_frame_marker = 0xc0, start_of_scan_marker = 0xda;

[[noreturn]] void throw_jpeg_error(j_common_ptr codec) {
  std::array<char, JMSG_LENGTH_MAX> message{};
  codec->err->format_message(codec, message.data());
  throw InputError(
      fmt::format("the JPEG data is truncated, corrupt or unsupported ({}); copy or export it again", message.data()));
}

/// libjpeg reports lost data only as a warning, and fills the area with gray. Its other warnings, about nonstandard
/// headers, are common and harmless.
void throw_on_data_loss(j_common_ptr codec, int /*level*/) {
  for (const int warning_code :
       {JWRN_JPEG_EOF, JWRN_HIT_MARKER, JWRN_HUFF_BAD_CODE, JWRN_ARITH_BAD_CODE, JWRN_MUST_RESYNC}) {
    if (codec->err->msg_code == warning_code) throw_jpeg_error(codec);
  }
}

JSAMPROW get_jpeg_row(const Rgba* pixels, int width, JDIMENSION y) {
  return reinterpret_cast<JSAMPROW>(const_cast<Rgba*>(pixels + std::size_t{y} * width));
}

/// Converts CMYK to RGB without a color profile. `inversion_mask` is zero if the values are stored inverted, so that
/// 255 is no ink, as in every file with Adobe's marker.
void convert_cmyk_to_rgb(Photo& photo, Rgba inversion_mask) {
  for (Rgba& pixel : photo.values) {
    const Rgba inverted = pixel ^ inversion_mask;
    const auto get_level = [&](int channel) {
      return ((inverted >> 8 * channel & 255) * (inverted >> 24) + 127) / 255;
    };
    pixel = rgba(get_level(0), get_level(1), get_level(2));
  }
}

/// `restart_row_count` is the restart interval in rows of minimum coded units, or zero.
std::string encode_jpeg_rows(const Rgba* pixels, int width, int height, int quality, int restart_row_count) {
  io::JpegCodec<jpeg_compress_struct> codec;
  jpeg_compress_struct& encoder = codec.state;
  jpeg_create_compress(&encoder);
  unsigned char* bytes = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&encoder, &bytes, &size);
  encoder.image_width = width;
  encoder.image_height = height;
  encoder.input_components = 4;
  encoder.in_color_space = JCS_EXT_RGBA;
  jpeg_set_defaults(&encoder);
  jpeg_set_quality(&encoder, quality, TRUE);
  encoder.restart_in_rows = restart_row_count;
  jpeg_start_compress(&encoder, TRUE);
  while (encoder.next_scanline < encoder.image_height) {
    JSAMPROW row = get_jpeg_row(pixels, width, encoder.next_scanline);
    jpeg_write_scanlines(&encoder, &row, 1);
  }
  jpeg_finish_compress(&encoder);
  const std::unique_ptr<unsigned char, decltype(&std::free)> buffer_handle(bytes, std::free);
  return {bytes, bytes + size};
}

// These two take a file that encode_jpeg_rows() wrote, and return the offset of a segment's marker.

std::size_t skip_jpeg_segment(std::string_view file, std::size_t offset) {
  const auto get_byte = [&](std::size_t i) { return std::size_t{static_cast<unsigned char>(file.at(offset + i))}; };
  return offset + 2 + (get_byte(2) << 8 | get_byte(3));
}

std::size_t find_jpeg_segment(std::string_view file, unsigned char marker) {
  std::size_t offset = 2;
  while (static_cast<unsigned char>(file.at(offset + 1)) != marker) offset = skip_jpeg_segment(file, offset);
  return offset;
}

void set_jpeg_height(std::string& file, std::size_t height) {
  const std::size_t offset = find_jpeg_segment(file, start_of_frame_marker) + 5;
  file[offset] = static_cast<char>(height >> 8);
  file[offset + 1] = static_cast<char>(height & 255);
}

/// Splits a file with the header of io::join_jpeg_strips() into files of 8 strips, which is the period of the restart
/// markers. Returns none for another file.
std::vector<std::string> split_jpeg_bands(std::string_view file) {
  constexpr std::size_t band_height = std::size_t{io::max_jpeg_reduction} * io::jpeg_strip_height;
  io::JpegCodec<jpeg_decompress_struct> codec;
  const jpeg_decompress_struct& decoder = codec.state;
  io::read_jpeg_header(file, codec.state);
  // The quality changes only the quantization tables, which precede the frame's segment.
  const std::vector<Rgba> blank_strip(std::size_t{io::jpeg_strip_height} * decoder.image_width);
  std::string model = io::encode_jpeg_strip(blank_strip.data(), static_cast<int>(decoder.image_width), 1);
  set_jpeg_height(model, decoder.image_height);
  const std::size_t frame_offset = find_jpeg_segment(model, start_of_frame_marker);
  const std::string_view header = file.substr(0, file.size() - decoder.src->bytes_in_buffer);
  if (header.size() <= frame_offset || !model.substr(frame_offset).starts_with(header.substr(frame_offset))) return {};
  std::vector<std::string> bands;
  std::size_t begin = header.size();
  for (std::size_t top = 0; top < decoder.image_height; top += band_height) {
    const std::size_t end = top + band_height < decoder.image_height ? file.find("\xff\xd7", begin) : file.size() - 2;
    if (end == std::string_view::npos || end < begin) return {};
    bands.emplace_back(header).append(file.substr(begin, end - begin)).append("\xff\xd9");
    set_jpeg_height(bands.back(), std::min<std::size_t>(band_height, decoder.image_height - top));
    begin = end + 2;
  }
  return bands;
}

Photo decode_scaled_jpeg(std::string_view bytes, bool decodes_pixels, int factor) {
  io::JpegCodec<jpeg_decompress_struct> codec;
  jpeg_decompress_struct& decoder = codec.state;
  io::read_jpeg_header(bytes, decoder);
  decoder.scale_denom = factor;
  jpeg_calc_output_dimensions(&decoder);
  if (!decodes_pixels && std::max(decoder.output_width, decoder.output_height) <= max_image_side) {
    // Even untouched pixels cost system calls, which serialize the threads that read many headers.
    Photo header;
    header.width = static_cast<int>(decoder.output_width);
    header.height = static_cast<int>(decoder.output_height);
    return header;
  }
  Photo photo = blank_photo(decoder.output_width, decoder.output_height);
  const bool is_cmyk = decoder.jpeg_color_space == JCS_CMYK || decoder.jpeg_color_space == JCS_YCCK;
  decoder.out_color_space = is_cmyk ? JCS_CMYK : JCS_EXT_RGBA;
  jpeg_start_decompress(&decoder);
  while (decoder.output_scanline < decoder.output_height) {
    JSAMPROW row = get_jpeg_row(photo.values.data(), photo.width, decoder.output_scanline);
    jpeg_read_scanlines(&decoder, &row, 1);
  }
  if (is_cmyk) convert_cmyk_to_rgb(photo, decoder.saw_Adobe_marker != FALSE ? 0 : ~Rgba{0});
  return photo;
}

}  // namespace

jpeg_error_mgr* io::initialize_error_manager(jpeg_error_mgr& error_manager) {
  jpeg_std_error(&error_manager);
  error_manager.error_exit = throw_jpeg_error;
  error_manager.emit_message = throw_on_data_loss;
  return &error_manager;
}

void io::read_jpeg_header(std::string_view file, jpeg_decompress_struct& decoder) {
  jpeg_create_decompress(&decoder);
  jpeg_mem_src(&decoder, reinterpret_cast<const unsigned char*>(file.data()), file.size());
  jpeg_read_header(&decoder, TRUE);
}

Photo decode_jpeg(std::string_view bytes, bool decodes_pixels) { return decode_scaled_jpeg(bytes, decodes_pixels, 1); }

Photo io::decode_reduced_jpeg(std::string_view file, int factor) { return decode_scaled_jpeg(file, true, factor); }

std::string io::reduce_jpeg(std::string_view file, int factor, const Threads* threads) {
  constexpr int preview_quality = 80;
  const std::vector<std::string> bands = threads != nullptr ? split_jpeg_bands(file) : std::vector<std::string>();
  if (bands.empty()) {
    const Photo photo = decode_reduced_jpeg(file, factor);
    return encode_jpeg_rows(photo.values.data(), photo.width, photo.height, preview_quality, 0);
  }
  const int height = decode_scaled_jpeg(file, false, factor).height, strips_per_band = max_jpeg_reduction / factor;
  std::vector<std::string> strips((height + jpeg_strip_height - 1) / jpeg_strip_height);
  threads->for_each(bands.size(), [&](std::size_t i) {
    Photo band = decode_reduced_jpeg(bands[i], factor);
    const int strip_count = (band.height + jpeg_strip_height - 1) / jpeg_strip_height;
    // The last strip is completed with copies of the last row.
    const std::size_t pixel_count = band.pixels();
    band.reshape(band.width, strip_count * jpeg_strip_height);
    for (std::size_t k = pixel_count; k < band.pixels(); ++k) band.values[k] = band.values[k - band.width];
    for (int k = 0; k < strip_count; ++k) {
      strips[i * strips_per_band + k] =
          encode_jpeg_strip(&band.at(0, k * jpeg_strip_height), band.width, preview_quality);
    }
  });
  std::string reduced_file = join_jpeg_strips(strips);
  set_jpeg_height(reduced_file, height);
  return reduced_file;
}

std::string encode_jpeg(const Photo& photo) {
  return encode_jpeg_rows(photo.values.data(), photo.width, photo.height, jpeg_quality, 0);
}

std::string io::encode_jpeg_strip(const Rgba* pixels, int width, int quality) {
  return encode_jpeg_rows(pixels, width, jpeg_strip_height, quality, 1);
}

std::string io::join_jpeg_strips(std::span<const std::string> strips) {
  // The strips have equal headers, and each is one restart interval, at whose start the coder's state is reset.
  const std::string_view first_strip = strips.front();
  const std::size_t header_bytes = skip_jpeg_segment(first_strip, find_jpeg_segment(first_strip, start_of_scan_marker));
  std::string file(first_strip.substr(0, header_bytes));
  set_jpeg_height(file, strips.size() * jpeg_strip_height);
  for (std::size_t i = 0; i < strips.size(); ++i) {
    file.append(strips[i], header_bytes);
    if (i + 1 < strips.size()) file.back() = static_cast<char>(JPEG_RST0 + i % 8);
  }
  return file;
}

}  // namespace rayknit
