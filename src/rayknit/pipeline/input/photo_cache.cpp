#include "rayknit/pipeline/input/photo_cache.h"

#include <algorithm>
#include <atomic>
#include <numeric>

#include "rayknit/compute/buffer.h"
#include "rayknit/pipeline/input/device_photo_reader.h"

namespace rayknit::pipeline {
namespace {

/// Returns the number of photos that may be prefetched. A small budget gets none, so that whether it suffices does not
/// depend on the time that the device takes to start.
std::size_t count_prefetched_photos(const Context& context, const PosedImages& images) {
  // More than stereo needs for one view with its sources, and than an image's features need by default.
  const std::size_t decode_bytes = images.get_max_decode_bytes();
  const std::size_t reserved_bytes =
      (std::size_t{1} << 30) + 50 * decode_bytes + (std::size_t{2} << 20) * images.model.images.size();
  const std::size_t available_bytes = context.host_memory() - min(context.host_memory(), reserved_bytes);
  return min(images.model.images.size(), available_bytes / 4 / decode_bytes);
}

void cache_device_photos(const Context& context, PosedImages& images) {
  const std::size_t image_count = images.model.images.size();
  // In pixels. Each photo is aligned like an allocation of its own.
  constexpr std::size_t alignment = 64;
  std::vector<std::size_t> offsets = {0}, image_indices(image_count);
  std::ranges::iota(image_indices, 0);
  for (const std::size_t i : image_indices)
    offsets.push_back(offsets.back() + (images.get_camera(i).paraxial().pixels() / alignment + 1) * alignment);
  const auto buffer = std::make_shared<Buffer<Rgba>>(context, offsets.back());
  std::vector<std::shared_ptr<Rgba>> photos;
  {
    DevicePhotoReader reader(context, images, image_indices);
    for (const std::size_t i : image_indices) {
      reader.read_next(photos.emplace_back(buffer, buffer->data() + offsets[i]).get());
      context.report_progress("read", static_cast<double>(i + 1) / static_cast<double>(image_count));
    }
  }
  images.device_photos = std::move(photos);
}

}  // namespace

void prefetch_photos(const Context& context, PosedImages& images) {
  std::vector<Photo> photos(images.model.images.size());
  const std::size_t photo_count = count_prefetched_photos(context, images);
  std::atomic<std::size_t> next_index = 0;
  // One core stays free for the thread that starts the device.
  context.threads().for_each(max(context.threads().count() - 1, 1), [&](std::size_t) {
    for (std::size_t i = 0; !context.is_device_open() && (i = next_index++) < photo_count;) {
      if (prefers_gpu_decoding(context.threads(), images, i)) continue;
      try {
        photos[i] = images.read_photo(i);
      } catch (const InputError&) {
        // Reported by the stage that reads the image, together with the other unreadable ones.
      }
    }
  });
  images.cached_photos = std::move(photos);
}

void cache_photos(const Context& context, PosedImages& images, bool includes_device) {
  images.cached_photos.resize(images.model.images.size());
  std::vector<char> is_requested(images.cached_photos.size());
  for (std::size_t i = 0; i < is_requested.size(); ++i) {
    const bool is_left_to_gpu = context.on_gpu() && prefers_gpu_decoding(context.threads(), images, i);
    is_requested[i] = images.find_cached_photo(i) == nullptr && !is_left_to_gpu ? 1 : 0;
  }
  images.read_photos(
      context, [&](std::size_t i, Photo photo) { images.cached_photos[i] = std::move(photo); }, is_requested);
  if (includes_device) cache_device_photos(context, images);
}

}  // namespace rayknit::pipeline
