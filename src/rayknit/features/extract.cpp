#include "rayknit/features/extract.h"

#include <fmt/format.h>

#include <algorithm>

#include "rayknit/features/blob_selection.h"
#include "rayknit/features/describe.h"
#include "rayknit/features/matching_kernel_args.h"
#include "rayknit/features/scale_space.h"

namespace rayknit::features {
namespace {

constexpr int min_image_size_option = 64;

void validate_photo(const PhotoView& photo, std::size_t index) {
  if (photo.pixels != nullptr && std::min(photo.width, photo.height) > 0 &&
      std::max(photo.width, photo.height) <= max_image_side)
    return;
  throw InputError(fmt::format("photo {} has {} x {} pixels{}; each side must be from 1 to {}", index, photo.width,
                               photo.height, photo.pixels == nullptr ? " and no data" : "", max_image_side));
}

/// Returns the size of the photo's copy on the device, or zero if kernels can read it in place.
std::size_t get_upload_bytes(const Context& context, const PhotoView& photo) {
  return context.on_gpu() && !photo.is_on_device ? sizeof(Rgba) * photo.width * photo.height : 0;
}

std::size_t get_working_bytes(const Context& context, const PhotoView& photo, const PhotoPyramid& pyramid) {
  return get_pyramid_bytes(pyramid) + (get_upload_bytes(context, photo) + 255) / 256 * 256;
}

}  // namespace

void validate_options(const ExtractionOptions& options) {
  if (options.max_features < 1 || options.max_features > max_searched_count)
    throw InputError(
        fmt::format("`max_features` is {}; it must be from 1 to {}", options.max_features, max_searched_count));
  if (options.max_image_size < min_image_size_option) {
    throw InputError(
        fmt::format("`max_image_size` is {}; it must be at least {}", options.max_image_size, min_image_size_option));
  }
}

Extractor::Extractor(const Context& context, const ExtractionOptions& options) : context_(context), options_(options) {
  validate_options(options);
}

std::vector<ImageFeatures> Extractor::extract_features(std::span<const PhotoView> photos) {
  for (std::size_t i = 0; i < photos.size(); ++i) validate_photo(photos[i], i);
  std::vector<ImageFeatures> images(photos.size());
  for (std::size_t i = 0; i < photos.size();) i += extract_batch(photos.subspan(i), std::span(images).subspan(i));
  return images;
}

std::size_t Extractor::extract_batch(std::span<const PhotoView> photos, std::span<ImageFeatures> images) {
  std::vector<PhotoPyramid> pyramids;
  std::size_t total_bytes = 0;
  for (const PhotoView& photo :
       photos.first(std::min<std::size_t>(photos.size(), get_extraction_batch_size(context_)))) {
    const PhotoPyramid pyramid =
        plan_pyramid(photo.width, photo.height, options_.max_image_size, options_.allows_upsampling);
    const std::size_t bytes = get_working_bytes(context_, photo, pyramid);
    if (!pyramids.empty() && total_bytes + bytes > context_.memory() / 4) break;
    pyramids.push_back(pyramid);
    total_bytes += bytes;
  }
  constexpr std::size_t alignment = 256;
  if (total_bytes + alignment > memory_.size()) {
    memory_ = {};
    memory_ = Buffer<std::byte>(context_, total_bytes + alignment);
  }
  std::byte* memory = memory_.data() + (0 - reinterpret_cast<std::uintptr_t>(memory_.data())) % alignment;
  for (std::size_t i = 0; i < pyramids.size(); ++i) {
    assign_pyramid_memory(pyramids[i], memory);
    pyramids[i].photo = photos[i].pixels;
    if (const std::size_t bytes = get_upload_bytes(context_, photos[i]); bytes > 0) {
      auto* copy = reinterpret_cast<Rgba*>(memory + get_pyramid_bytes(pyramids[i]));
      context_.backend().upload(copy, photos[i].pixels, bytes);
      pyramids[i].photo = copy;
    }
    memory += get_working_bytes(context_, photos[i], pyramids[i]);
    images[i].width = photos[i].width;
    images[i].height = photos[i].height;
    images[i].reduction = static_cast<float>(pyramids[i].reduction);
  }

  std::vector<std::vector<Blob>> blobs = detect_blobs(context_, pyramids);
  context_.threads().for_each(
      blobs.size(), [&](std::size_t i) { blobs[i] = select_blobs(pyramids[i], blobs[i], options_.max_features); });
  describe_blobs(context_, pyramids, blobs, options_.max_features, images.first(pyramids.size()));
  return pyramids.size();
}

std::vector<ImageFeatures> extract_features(const Context& context, std::span<const PhotoView> photos,
                                            const ExtractionOptions& options) {
  return Extractor(context, options).extract_features(photos);
}

int get_extraction_batch_size(const Context& context) {
  // A GPU has one thread for each keypoint, and needs some 60,000 threads. On the CPU, the kernels of one photo occupy
  // all threads, and a batch only parallelizes the short steps between them.
  constexpr int max_batch_size = 16;
  return context.on_gpu() ? max_batch_size : std::min(context.threads().count(), max_batch_size);
}

}  // namespace rayknit::features
