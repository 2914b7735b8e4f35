#include "rayknit/image/masks.h"

#include "rayknit/io/depth_image.h"
#include "rayknit/io/mask_file.h"
#include "rayknit/io/photo.h"
#include "support/files.h"

namespace rayknit {
namespace {

class MaskFile : public testing::Test {
 protected:
  static constexpr int width = 60, height = 20;

  /// Returns 0, 1 or 2, in vertical stripes whose borders are not aligned with JPEG's blocks.
  static int get_label(int pixel_index) { return pixel_index % width / 20; }

  /// Applies the mask in the file `name`, and expects that exactly the pixels of label 0 are masked.
  void expect_only_label_zero_masked(const Path& name) const {
    Photo photo(width, height);
    std::ranges::fill(photo.values, rgba(9, 9, 9));
    apply_mask(read_mask(directory / name), photo);
    for (int i = 0; i < width * height; ++i) ASSERT_EQ(photo.values[i] >> 24 == 0, get_label(i) == 0) << name << i;
  }

  void check_colors(const Path& name, const std::array<Rgba, 3>& colors) const {
    Photo mask(width, height);
    for (int i = 0; i < width * height; ++i) mask.values[i] = colors.at(get_label(i));
    write_photo(directory / name, mask);
    expect_only_label_zero_masked(name);
  }

  TemporaryDirectory directory;
};

TEST_F(MaskFile, OnlyZeroIsExcluded) {
  check_colors("labels.png", {rgba(0, 0, 0), rgba(1, 1, 1), rgba(3, 3, 3)});
  check_colors("colors.tif", {rgba(0, 0, 0), rgba(0, 0, 1), rgba(255, 255, 255)});
}

TEST_F(MaskFile, SmallLabelsOfASixteenBitFileAreKept) {
  Image<std::uint16_t> labels(width, height);
  for (int i = 0; i < width * height; ++i) labels.values[i] = std::array{0, 1, 256}.at(get_label(i));
  write_depth_image(directory / "labels.png", labels);
  expect_only_label_zero_masked("labels.png");
}

TEST_F(MaskFile, TheRingingOfAJpegIsExcluded) {
  check_colors("mask.jpg", {rgba(0, 0, 0), rgba(255, 255, 255), rgba(100, 100, 100)});
}

}  // namespace
}  // namespace rayknit
