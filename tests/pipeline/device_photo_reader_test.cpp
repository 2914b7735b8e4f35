#include "rayknit/pipeline/input/device_photo_reader.h"

#include <fmt/format.h>

#include "rayknit/core/noise.h"
#include "rayknit/io/photo.h"
#include "rayknit/pipeline/input/photo_cache.h"
#include "support/devices.h"
#include "support/files.h"

namespace rayknit::pipeline {
namespace {

/// Has a JPEG file, a PNG file, a JPEG file with a mask, one with an orientation, and a PNG file with a JPEG's name.
class PhotoReading : public DeviceTest {
 protected:
  static constexpr int width = 45, height = 34;

  PhotoReading() {
    images.model.cameras[1] = {CameraModel::simple_pinhole, width, height, {50, 22, 17}};
    for (const char* name : {"a.jpg", "b.png", "c.jpg", "d.JPG", "e.jpg"}) {
      const std::size_t index = images.model.images.size();
      PosedImage& image = images.model.images.emplace_back();
      image.name = name;
      image.camera_id = 1;
      Photo photo = index == 3 ? Photo(height, width) : Photo(width, height);
      for (std::size_t i = 0; i < photo.pixels(); ++i) photo.values[i] = hash_counters(index, i) | rgba(0, 0, 0);
      write_file(directory / name, index == 1 || index == 4 ? encode_png(photo) : encode_jpeg(photo));
    }
    Photo mask(width, height);
    mask.at(3, 4) = rgba(255, 255, 255);
    write_photo(directory / "mask.png", mask);
    images.mask_paths = {{}, {}, directory / "mask.png", {}, {}};
    images.orientations = {1, 1, 1, 6, 1};
    images.applies_orientation = true;
  }

  void expect_host_pixels(const PosedImages& source, JpegDecoding decoding) const {
    const std::vector<std::size_t> image_indices = {3, 0, 4, 2, 1};
    DevicePhotoReader reader(get_context(), source, image_indices, decoding);
    const Buffer<Rgba> pixels(get_context(), width * height);
    for (const std::size_t i : image_indices) {
      EXPECT_EQ(reader.read_next(pixels.data()), i == 2);
      EXPECT_TRUE(pixels.download_first(pixels.size()) == images.read_photo(i).values) << i;
    }
  }

  TemporaryDirectory directory;
  PosedImages images{.image_directory = directory.path(), .model_path = {}, .model = {}};
};
RUN_ON(PhotoReading, get_backend_devices());

TEST_P(PhotoReading, GivesThePixelsOfReadPhotoWhereverItDecodes) {
  expect_host_pixels(images, JpegDecoding::host);
  expect_host_pixels(images, JpegDecoding::device);
}

TEST_P(PhotoReading, NeedsNoFilesForCachedPhotos) {
  for (const bool includes_device : {false, true}) {
    PosedImages cached_images = images;
    cache_photos(get_context(), cached_images, includes_device);
    cached_images.image_directory = directory / "absent";
    expect_host_pixels(cached_images, JpegDecoding::fastest);
  }
}

TEST_P(PhotoReading, ListsAllUnreadableImages) {
  const std::string file = read_file(directory / "a.jpg");
  write_file(directory / "a.jpg", file.substr(0, file.size() - 200) + "\xff\xd9");
  write_file(directory / "d.JPG", file);
  DevicePhotoReader reader(get_context(), images, {0, 1, 3}, JpegDecoding::device);
  const Buffer<Rgba> pixels(get_context(), width * height);
  EXPECT_THAT([&] { reader.read_next(pixels.data()); },
              throws_input_error("2 of 3 images", "a.jpg: the JPEG data is truncated", "d.JPG: it is 34 x 45"));
}

}  // namespace
}  // namespace rayknit::pipeline
