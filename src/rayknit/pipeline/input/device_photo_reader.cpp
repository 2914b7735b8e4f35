#include "rayknit/pipeline/input/device_photo_reader.h"

#include <optional>

#include "rayknit/compute/backend.h"
#include "rayknit/image/masks.h"
#include "rayknit/io/dataset/frame_queue.h"
#include "rayknit/io/exif.h"
#include "rayknit/io/file/directory_listing.h"
#include "rayknit/io/file/input_file.h"
#include "rayknit/io/jpeg_scan_reader.h"

namespace rayknit::pipeline {
namespace {

/// A GPU takes about a millisecond for a photo of any size, in which a host thread decodes this many pixels.
constexpr std::size_t host_pixels_per_device_decode = 150'000;

int count_reader_threads(const Context& context, const PosedImages& images) {
  // A thread is up to two photos ahead, and the caller's results need memory too.
  const std::size_t max_count = context.get_remaining_host_memory() / 4 / images.get_max_decode_bytes();
  return static_cast<int>(min<std::size_t>(context.threads().count(), max_count));
}

bool is_unmasked_jpeg_file(const PosedImages& images, std::size_t image_index) {
  const std::string extension = io::to_lower_case(Path(images.model.images[image_index].name).extension().string());
  return images.photos.empty() && (images.mask_paths.empty() || images.mask_paths[image_index].empty()) &&
         (extension == ".jpg" || extension == ".jpeg");
}

}  // namespace

bool prefers_gpu_decoding(const Threads& threads, const PosedImages& images, std::size_t image_index) {
  return images.get_camera(image_index).paraxial().pixels() >= host_pixels_per_device_decode * threads.count() &&
         is_unmasked_jpeg_file(images, image_index);
}

class DevicePhotoReader::Pipeline {
 public:
  Pipeline(const Context& context, const PosedImages& images, std::vector<std::size_t> image_indices,
           JpegDecoding decoding)
      : context_(context),
        images_(images),
        image_indices_(std::move(image_indices)),
        decoding_(decoding),
        queue_(image_indices_.size(), count_reader_threads(context, images),
               [this](std::size_t i) { return prepare_photo(image_indices_[i]); }) {}

  bool read_next(Rgba* pixels) {
    try {
      const PreparedPhoto prepared = queue_.pop();
      return transfer_photo(image_indices_[read_count_++], prepared, pixels);
    } catch (const InputError&) {
      require_readable_photos(context_, images_, image_indices_);
      throw;
    }
  }

 private:
  /// Has a scan or a photo, unless the image is cached.
  struct PreparedPhoto {
    std::optional<jpeg::Scan> scan = {};
    Photo photo = {};
    bool has_mask = false;
  };

  [[nodiscard]] int get_orientation(std::size_t image_index) const {
    return images_.applies_orientation && images_.has_orientation_tag(image_index) ? images_.orientations[image_index]
                                                                                   : 1;
  }

  [[nodiscard]] bool tries_device_decoding(std::size_t image_index) const {
    if (decoding_ == JpegDecoding::device) return is_unmasked_jpeg_file(images_, image_index);
    return decoding_ == JpegDecoding::fastest && context_.on_gpu() &&
           prefers_gpu_decoding(context_.threads(), images_, image_index);
  }

  /// Returns nothing for a file that the host must decode or reject.
  [[nodiscard]] std::optional<jpeg::Scan> read_scan(std::size_t image_index) const {
    const io::InputFile file(images_.get_image_path(image_index));
    const std::shared_ptr<const char> contents = file.map_contents();
    const std::string_view bytes(contents.get(), file.size());
    if (io::detect_image_format(bytes) != io::ImageFormat::jpeg) return std::nullopt;
    std::optional<jpeg::Scan> scan = io::extract_jpeg_scan(bytes);
    const Camera& camera = images_.get_camera(image_index);
    std::pair size(camera.width, camera.height);
    if (is_transposing_orientation(get_orientation(image_index))) std::swap(size.first, size.second);
    if (scan && size != std::pair(scan->frame.width, scan->frame.height)) return std::nullopt;
    return scan;
  }

  /// Runs on the queue's threads.
  [[nodiscard]] PreparedPhoto prepare_photo(std::size_t image_index) const {
    if (const Photo* const photo = images_.find_cached_photo(image_index)) return {.has_mask = has_mask(*photo)};
    PreparedPhoto prepared;
    if (tries_device_decoding(image_index)) prepared.scan = read_scan(image_index);
    if (prepared.scan) return prepared;
    prepared.photo = images_.read_photo(image_index);
    prepared.has_mask = has_mask(prepared.photo);
    return prepared;
  }

  bool transfer_photo(std::size_t image_index, const PreparedPhoto& prepared, Rgba* pixels) const {
    const std::size_t bytes = sizeof(Rgba) * images_.get_camera(image_index).paraxial().pixels();
    Backend& backend = context_.backend();
    if (const Rgba* const device_photo = images_.get_device_photo(image_index)) {
      backend.copy(pixels, device_photo, bytes);
    } else if (!prepared.scan) {
      const Photo* const cached_photo = images_.find_cached_photo(image_index);
      backend.upload(pixels, (cached_photo != nullptr ? *cached_photo : prepared.photo).values.data(), bytes);
    } else if (!jpeg::decode_scan(context_, *prepared.scan, get_orientation(image_index), pixels)) {
      backend.upload(pixels, images_.read_photo(image_index).values.data(), bytes);
    }
    return prepared.has_mask;
  }

  const Context& context_;
  const PosedImages& images_;
  std::vector<std::size_t> image_indices_;
  JpegDecoding decoding_;
  std::size_t read_count_ = 0;
  /// Declared last, so that its threads end before the other members are destroyed.
  io::FrameQueue<PreparedPhoto> queue_;
};

DevicePhotoReader::DevicePhotoReader(const Context& context, const PosedImages& images,
                                     std::vector<std::size_t> image_indices, JpegDecoding decoding)
    : pipeline_(std::make_unique<Pipeline>(context, images, std::move(image_indices), decoding)) {}

DevicePhotoReader::~DevicePhotoReader() = default;

bool DevicePhotoReader::read_next(Rgba* pixels) { return pipeline_->read_next(pixels); }

}  // namespace rayknit::pipeline
