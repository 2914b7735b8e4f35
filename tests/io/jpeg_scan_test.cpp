#include <fmt/format.h>

#include <cstdlib>

#include "rayknit/core/noise.h"
#include "rayknit/io/jpeg.h"
#include "rayknit/io/jpeg_codec.h"
#include "rayknit/io/jpeg_scan_reader.h"
#include "rayknit/io/photo.h"
#include "support/devices.h"
#include "support/files.h"

namespace rayknit {
namespace {

struct JpegSettings {
  int width = 83, height = 61;
  int luma_columns = 2, luma_rows = 2;
  int quality = 95;
  int mcus_per_interval = 0;
  bool is_gray = false, optimizes_codes = false, is_progressive = false;
};

/// Has saturated noise, a gradient and a uniform area, which give long, short and periodic codes.
Photo make_jpeg_pattern(int width, int height) {
  Photo photo(width, height);
  for (int y = 0; y < height; ++y) {
    for (int x = 0; x < width; ++x) {
      const auto noise = static_cast<Rgba>(hash_counters(1, x, y));
      const Rgba gradient = rgba(3 * x & 255, 5 * y & 255, (x + y + (noise & 7)) & 255);
      photo.at(x, y) = 3 * y / height == 1 ? rgba(255, 255, 255) : 2 * x > width ? noise | rgba(0, 0, 0) : gradient;
    }
  }
  return photo;
}

std::string encode_jpeg_pattern(const JpegSettings& settings) {
  Photo photo = make_jpeg_pattern(settings.width, settings.height);
  io::JpegCodec<jpeg_compress_struct> codec;
  jpeg_compress_struct& encoder = codec.state;
  jpeg_create_compress(&encoder);
  unsigned char* bytes = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&encoder, &bytes, &size);
  encoder.image_width = settings.width;
  encoder.image_height = settings.height;
  encoder.input_components = 4;
  encoder.in_color_space = JCS_EXT_RGBA;
  jpeg_set_defaults(&encoder);
  if (settings.is_gray) jpeg_set_colorspace(&encoder, JCS_GRAYSCALE);
  jpeg_set_quality(&encoder, settings.quality, TRUE);
  encoder.comp_info[0].h_samp_factor = settings.luma_columns;
  encoder.comp_info[0].v_samp_factor = settings.luma_rows;
  encoder.restart_interval = settings.mcus_per_interval;
  encoder.optimize_coding = settings.optimizes_codes ? TRUE : FALSE;
  if (settings.is_progressive) jpeg_simple_progression(&encoder);
  jpeg_start_compress(&encoder, TRUE);
  for (int y = 0; y < settings.height; ++y) {
    auto* row = reinterpret_cast<JSAMPROW>(&photo.at(0, y));
    jpeg_write_scanlines(&encoder, &row, 1);
  }
  jpeg_finish_compress(&encoder);
  const std::unique_ptr<unsigned char, decltype(&std::free)> buffer_handle(bytes, std::free);
  return {bytes, bytes + size};
}

class JpegScan : public DeviceTest {
 protected:
  /// Returns nothing if the file is left to libjpeg.
  [[nodiscard]] std::optional<Array<Rgba>> decode_on_device(std::string_view file, int orientation = 1) const {
    const std::optional<jpeg::Scan> scan = io::extract_jpeg_scan(file);
    if (!scan) return std::nullopt;
    const Buffer<Rgba> pixels(get_context(), std::size_t{1} * scan->frame.width * scan->frame.height);
    if (!jpeg::decode_scan(get_context(), *scan, orientation, pixels.data())) return std::nullopt;
    return pixels.download_first(pixels.size());
  }
};
RUN_ON(JpegScan, get_all_devices());

TEST_P(JpegScan, EqualsLibjpegForEachSamplingSizeQualityAndRestartInterval) {
  for (const auto& [columns, rows] : {std::pair(1, 1), {2, 1}, {2, 2}}) {
    for (JpegSettings settings : {JpegSettings{},
                                  {.width = 96, .height = 64, .quality = 100, .optimizes_codes = true},
                                  {.width = 50, .height = 34, .quality = 10, .mcus_per_interval = 1},
                                  {.width = 161, .height = 97, .mcus_per_interval = 7},
                                  {.width = 5, .height = 1},
                                  {.is_gray = true}}) {
      settings.luma_columns = columns;
      settings.luma_rows = rows;
      const std::string file = encode_jpeg_pattern(settings);
      EXPECT_TRUE(decode_on_device(file) == decode_jpeg(file).values)
          << fmt::format("{} x {} pixels, {} x {} luma blocks", settings.width, settings.height, columns, rows);
    }
  }
}

TEST_P(JpegScan, SynchronizesInALargeUniformArea) {
  // The white part has more subsequences than there may be rounds.
  static const std::string file = [] {
    Photo photo = make_jpeg_pattern(512, 48);
    const std::size_t pattern_pixel_count = photo.pixels();
    photo.reshape(512, 9000);
    std::ranges::fill(std::span(photo.values).subspan(pattern_pixel_count), rgba(255, 255, 255));
    return encode_jpeg(photo);
  }();
  static const Photo expected = decode_jpeg(file);
  EXPECT_GT(io::extract_jpeg_scan(file).value().subsequences.size(), 600);
  EXPECT_TRUE(decode_on_device(file) == expected.values);
}

TEST_P(JpegScan, AppliesEachOrientation) {
  const std::string file = encode_jpeg_pattern({.width = 37, .height = 19});
  for (int orientation = 1; orientation <= 8; ++orientation)
    EXPECT_TRUE(decode_on_device(file, orientation) == upright(decode_jpeg(file), orientation).values) << orientation;
}

TEST_P(JpegScan, IgnoresAThumbnailAndAppendedImages) {
  const std::string image = encode_jpeg_pattern({}), thumbnail = encode_jpeg_pattern({.width = 16, .height = 12});
  const std::size_t length = thumbnail.size() + 2;
  const std::string segment_header = {'\xff', '\xe1', static_cast<char>(length >> 8), static_cast<char>(length)};
  const std::string file = image.substr(0, 2) + segment_header + thumbnail + image.substr(2) + thumbnail;
  EXPECT_TRUE(decode_on_device(file) == decode_jpeg(image).values);
}

TEST_P(JpegScan, LeavesOtherKindsAndTruncatedFilesToLibjpeg) {
  EXPECT_FALSE(decode_on_device(encode_jpeg_pattern({.is_progressive = true})));
  EXPECT_FALSE(decode_on_device(encode_jpeg_pattern({.luma_columns = 1, .luma_rows = 2})));
  EXPECT_FALSE(decode_on_device(encode_jpeg_pattern({.luma_columns = 4, .luma_rows = 1})));
  EXPECT_FALSE(decode_on_device(encode_jpeg_pattern({.width = 4})));
  const std::string file = encode_jpeg_pattern({});
  EXPECT_FALSE(decode_on_device(file.substr(0, file.size() - 100)));
  EXPECT_FALSE(decode_on_device(file.substr(0, file.size() - 100) + "\xff\xd9"));
}

TEST_P(JpegScan, AcceptsACorruptFileOnlyWithThePixelsOfLibjpeg) {
  int accepted_count = 0, declined_count = 0;
  for (const int mcus_per_interval : {0, 2}) {
    const std::string original =
        encode_jpeg_pattern({.width = 40, .height = 30, .mcus_per_interval = mcus_per_interval});
    for (int trial = 0; trial < 200; ++trial) {
      std::string file = original;
      file[hash_counters(2, trial) % file.size()] ^= static_cast<char>(1 << trial % 8);
      std::optional<Array<Rgba>> pixels;
      try {
        pixels = decode_on_device(file);
      } catch (const InputError&) {
        EXPECT_THROW(decode_jpeg(file), InputError);
      }
      ++(pixels ? accepted_count : declined_count);
      EXPECT_TRUE(!pixels || *pixels == decode_jpeg(file).values) << trial;
    }
  }
  EXPECT_GT(accepted_count, 50);
  EXPECT_GT(declined_count, 50);
}

TEST(JpegReduction, InBandsEqualsThatOfTheWholeFile) {
  // The last band is incomplete, and so is its last strip at each factor.
  const Photo photo = make_jpeg_pattern(72, 19 * io::jpeg_strip_height);
  std::vector<std::string> strips;
  for (int y = 0; y < photo.height; y += io::jpeg_strip_height)
    strips.push_back(io::encode_jpeg_strip(&photo.at(0, y), photo.width, 90));
  const std::string file = io::join_jpeg_strips(strips);
  for (const int factor : {2, 4, 8}) {
    const std::string actual_file = io::reduce_jpeg(file, factor, &get_host_threads());
    EXPECT_THAT(actual_file, testing::HasSubstr("\xff\xd0"));
    const Photo actual = decode_jpeg(actual_file), expected = decode_jpeg(io::reduce_jpeg(file, factor));
    ASSERT_EQ(actual.height, expected.height);
    // The rows of the last strip are padded differently, and chroma is interpolated across its border.
    const int compared_count = (actual.height / io::jpeg_strip_height * io::jpeg_strip_height - 1) * actual.width;
    EXPECT_TRUE(std::equal(actual.values.begin(), actual.values.begin() + compared_count, expected.values.begin()));
  }
  const std::string plain_file = encode_jpeg(photo);
  EXPECT_TRUE(io::reduce_jpeg(plain_file, 2, &get_host_threads()) == io::reduce_jpeg(plain_file, 2));
}

}  // namespace
}  // namespace rayknit
