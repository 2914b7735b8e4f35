#include "rayknit/pipeline/stages/photo_features.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "rayknit/core/error.h"
#include "rayknit/pipeline/input/device_photo_reader.h"

namespace rayknit::pipeline {
namespace {

/// Provides consecutive batches of a list of images to the extractor.
class PhotoBatchReader {
 public:
  PhotoBatchReader(const Context& context, const PosedImages& images, std::span<const std::size_t> image_indices)
      : context_(context), images_(images), image_indices_(image_indices) {
    // On the CPU, extraction occupies all threads, so decoding ahead would gain nothing.
    if (context.on_gpu() && images.device_photos.empty())
      device_reader_.emplace(context, images, std::vector(std::from_range, image_indices));
  }

  /// The views are valid until the next call.
  std::vector<features::PhotoView> read_batch(std::span<const std::size_t> batch_indices) {
    std::vector<features::PhotoView> views;
    for (const std::size_t i : batch_indices) {
      const Camera& camera = images_.get_camera(i);
      views.push_back({images_.get_device_photo(i), camera.width, camera.height, true});
    }
    if (device_reader_) {
      read_device_photos(views);
    } else if (images_.device_photos.empty()) {
      read_host_photos(batch_indices, views);
    }
    return views;
  }

 private:
  void read_device_photos(std::span<features::PhotoView> views) {
    device_photos_.clear();
    for (features::PhotoView& view : views) {
      Rgba* const pixels = device_photos_.emplace_back(context_, std::size_t{1} * view.width * view.height).data();
      device_reader_->read_next(pixels);
      view.pixels = pixels;
    }
  }

  void read_host_photos(std::span<const std::size_t> batch_indices, std::span<features::PhotoView> views) {
    host_photos_.assign(views.size(), {});
    try {
      context_.threads().for_each(views.size(), [&](std::size_t i) {
        const Photo* const cached_photo = images_.find_cached_photo(batch_indices[i]);
        if (cached_photo == nullptr) host_photos_[i] = images_.read_photo(batch_indices[i]);
        views[i] = features::to_photo_view(cached_photo != nullptr ? *cached_photo : host_photos_[i]);
      });
    } catch (const InputError&) {
      host_photos_.clear();
      require_readable_photos(context_, images_, image_indices_);
      throw;
    }
  }

  const Context& context_;
  const PosedImages& images_;
  std::span<const std::size_t> image_indices_;
  std::vector<Photo> host_photos_;
  std::vector<Buffer<Rgba>> device_photos_;
  std::optional<DevicePhotoReader> device_reader_;
};

std::size_t choose_photo_batch_size(const Context& context, const PosedImages& images) {
  // Extraction takes up to a quarter of the budget, and the features need memory too.
  const std::size_t available_bytes = context.on_gpu() ? context.memory() : context.get_remaining_host_memory();
  // On the CPU, threads wait for each other at the end of a batch, so it has several photos for each.
  const std::size_t preferred_size =
      std::size_t{context.on_gpu() ? 1U : 2U} * features::get_extraction_batch_size(context);
  return std::clamp<std::size_t>(available_bytes / 2 / images.get_max_decode_bytes(), 1, preferred_size);
}

}  // namespace

void extract_photo_features(const Context& context, const PosedImages& images,
                            std::span<const std::size_t> image_indices, const features::ExtractionOptions& options,
                            const FeatureConsumer& consume) {
  const std::size_t batch_size = choose_photo_batch_size(context, images);
  features::Extractor extractor(context, options);
  PhotoBatchReader reader(context, images, image_indices);
  for (std::size_t begin = 0; begin < image_indices.size(); begin += batch_size) {
    context.report_progress("features", static_cast<double>(begin) / static_cast<double>(image_indices.size()));
    const auto batch_indices = image_indices.subspan(begin, min(batch_size, image_indices.size() - begin));
    std::vector<ImageFeatures> results = extractor.extract_features(reader.read_batch(batch_indices));
    for (std::size_t i = 0; i < results.size(); ++i) consume(batch_indices[i], std::move(results[i]));
  }
  context.report_progress("features", 1);
}

std::vector<ImageFeatures> extract_photo_features(const Context& context, const PosedImages& images,
                                                  const features::ExtractionOptions& options) {
  std::vector<std::size_t> image_indices(images.model.images.size());
  std::ranges::iota(image_indices, 0);
  std::vector<ImageFeatures> results(image_indices.size());
  extract_photo_features(context, images, image_indices, options,
                         [&](std::size_t i, ImageFeatures features) { results[i] = std::move(features); });
  return results;
}

}  // namespace rayknit::pipeline
