#include "rayknit/io/geotiff.h"

#include "rayknit/core/noise.h"
#include "support/devices.h"
#include "support/file_size_limit.h"
#include "support/files.h"

namespace rayknit::io {
namespace {

constexpr float test_no_data = -9999;

/// The raster has 3 x 2 tiles, of which the second has no data, and the last ones are partial.
template <class T>
Image<T> make_test_raster(T no_data) {
  Image<T> image(701, 300);
  for (int y = 0; y < image.height; ++y) {
    for (int x = 0; x < image.width; ++x) {
      const auto noise = static_cast<std::uint32_t>(hash_counters(0, x, y));
      const T value = std::is_same_v<T, float> ? T(x - 2 * y) + T(noise % 64) / 64 : T(noise | rgba(0, 0, 0));
      image.at(x, y) = x >= 255 && x < 512 && y < 256 ? no_data : value;
    }
  }
  return image;
}

/// Blocks that are wholly in the empty tile are left out.
template <class T>
void write_test_raster(const Path& path, const Image<T>& image, int block_size, std::optional<float> no_data) {
  GeoTiffWriter writer(get_host_threads(), path, {image.width, image.height, 4e5, 5e6, 0.1, no_data, "UTM", 32632});
  for (int i = 0; i < 16; ++i) {
    const int left = block_size * (i % 2 + i / 4 % 2 * 2), top = block_size * (i / 2 % 2 + i / 8 * 2);
    if (left >= image.width || top >= image.height || (left == 256 && top == 0)) continue;
    Image<T> block(std::min(block_size, image.width - left), std::min(block_size, image.height - top));
    for (int y = 0; y < block.height; ++y) std::copy_n(&image.at(left, top + y), block.width, &block.at(0, y));
    writer.add_block(left, top, block);
  }
  writer.commit();
}

TEST(GeoTiff, ColorsAreLosslessAndTheBytesDoNotDependOnTheBlocks) {
  const TemporaryDirectory directory;
  const Photo colors = make_test_raster<Rgba>(0);
  for (const int block_size : {256, 512, 1024})
    write_test_raster(directory / std::to_string(block_size), colors, block_size, {});
  EXPECT_TRUE(read_geotiff_level(directory / "256", 701).colors == colors);
  const auto files = read_directory_files(directory.path());
  EXPECT_EQ(files.size(), 3);
  for (const auto& [name, bytes] : files) EXPECT_TRUE(bytes == files.at("256")) << name;

  const Photo overview = read_geotiff_level(directory / "256", 700).colors;
  unsigned red_sum = 2;
  for (int i = 0; i < 4; ++i) red_sum += colors.at(600 + i % 2, 280 + i / 2) & 255;
  EXPECT_EQ(overview.at(300, 140) & 0xff0000ff, rgba(red_sum / 4, 0, 0));
  EXPECT_EQ(overview.at(200, 100), 0);
}

TEST(GeoTiff, OverviewsAverageTheValuesThatHaveData) {
  const TemporaryDirectory directory;
  const Image<float> values = make_test_raster(test_no_data);
  write_test_raster(directory / "a.tif", values, 256, test_no_data);
  EXPECT_TRUE(read_geotiff_level(directory / "a.tif", 701).values == values);

  const GeoTiffLevel half = read_geotiff_level(directory / "a.tif", 351),
                     quarter = read_geotiff_level(directory / "a.tif", 350);
  EXPECT_THAT((std::array{half.values.width, half.values.height, half.reduction, half.full_width}),
              testing::ElementsAre(351, 150, 2, 701));
  EXPECT_FLOAT_EQ(half.values.at(127, 10), (values.at(254, 20) + values.at(254, 21)) / 2);
  EXPECT_FLOAT_EQ(half.values.at(350, 149), (values.at(700, 298) + values.at(700, 299)) / 2);
  EXPECT_EQ(quarter.values.at(100, 10), test_no_data);
  // The noise is from 0 to 1.
  EXPECT_NEAR(quarter.values.at(150, 70), 601.5 - 2 * 281.5 + 0.5, 0.5);
  EXPECT_THAT([&] { read_geotiff_level(directory / "a.tif", 100); }, throws_input_error("a.tif", "100 pixels"));
}

TEST(GeoTiff, AFailedWriteThrowsAndLeavesNoFile) {
  const TemporaryDirectory directory;
  const ScopedFileSizeLimit limit(100'000);
  EXPECT_THAT([&] { write_test_raster(directory / "a.tif", make_test_raster<Rgba>(0), 512, {}); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("a.tif")));
  EXPECT_TRUE(is_empty(directory.path()));
}

}  // namespace
}  // namespace rayknit::io
