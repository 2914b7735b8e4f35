#include "rayknit/pipeline/input/posed_images.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "rayknit/core/error.h"
#include "rayknit/image/masks.h"
#include "rayknit/io/file/file_error.h"
#include "rayknit/io/photo.h"
#include "rayknit/pipeline/input/auxiliary_files.h"

namespace rayknit::pipeline {

std::vector<std::string> PosedImages::get_image_names() const {
  std::vector<std::string> names(model.images.size());
  std::ranges::transform(model.images, names.begin(), &PosedImage::name);
  return names;
}

std::string PosedImages::describe_size_mismatch(std::size_t image_index, int width, int height) const {
  const Camera& camera = get_camera(image_index);
  return fmt::format(
      "{}: it is {} x {}, but its camera (id {}) is {} x {}; use the images that the model was computed from",
      get_image_path(image_index).string(), width, height, model.images[image_index].camera_id, camera.width,
      camera.height);
}

Photo PosedImages::read_photo(std::size_t image_index) const {
  if (const Photo* const cached_photo = find_cached_photo(image_index)) return *cached_photo;
  const Camera& camera = get_camera(image_index);
  Photo photo = photos.empty() ? rayknit::read_photo(get_image_path(image_index)) : photos[image_index];
  if (applies_orientation && has_orientation_tag(image_index)) photo = upright(photo, orientations[image_index]);
  if (photo.width != camera.width || photo.height != camera.height)
    throw InputError(describe_size_mismatch(image_index, photo.width, photo.height));
  if (mask_paths.empty() || mask_paths[image_index].empty()) return photo;
  const Photo mask = read_mask(mask_paths[image_index]);
  if (abs(1. * mask.width * photo.height / (1. * mask.height * photo.width) - 1) > 0.03) {
    io::throw_file_error(mask_paths[image_index],
                         fmt::format("the mask is {} x {} and its image is {} x {}; their aspect ratios must match",
                                     mask.width, mask.height, photo.width, photo.height));
  }
  apply_mask(mask, photo);
  return photo;
}

std::size_t PosedImages::get_max_decode_bytes() const {
  std::size_t max_pixel_count = 1;
  for (const auto& [id, camera] : model.cameras) max_pixel_count = max(max_pixel_count, camera.paraxial().pixels());
  return 5 * sizeof(Rgba) * max_pixel_count;
}

void PosedImages::read_photos(const Context& context, const std::function<void(std::size_t, Photo)>& on_photo,
                              std::span<const char> is_requested) const {
  std::vector<std::size_t> image_indices;
  for (std::size_t i = 0; i < model.images.size(); ++i) {
    if (is_requested.empty() || is_requested[i] != 0) image_indices.push_back(i);
  }
  const std::size_t image_count = image_indices.size();
  std::vector<std::string> errors(image_count);
  // Batches let this thread report progress, and limit concurrent decoding to the available memory.
  const std::size_t max_concurrent_count = context.get_remaining_host_memory() / 2 / get_max_decode_bytes();
  const std::size_t thread_count = context.threads().count();
  const std::size_t batch_size =
      max_concurrent_count >= thread_count ? 8 * thread_count : max<std::size_t>(max_concurrent_count, 1);
  for (std::size_t begin = 0; begin < image_count; begin += batch_size) {
    context.threads().for_each(std::min(batch_size, image_count - begin), [&](std::size_t i) {
      try {
        on_photo(image_indices[begin + i], read_photo(image_indices[begin + i]));
      } catch (const InputError& error) {
        errors[begin + i] = error.what();
      }
    });
    // A stage that reads a few images at a time reports its own progress.
    if (image_count < min(batch_size + 1, model.images.size())) break;
    context.report_progress("read",
                            std::min(1., static_cast<double>(begin + batch_size) / static_cast<double>(image_count)));
  }
  require_no_image_errors(std::move(errors));
}

void require_readable_photos(const Context& context, const PosedImages& images,
                             std::span<const std::size_t> image_indices) {
  std::vector<char> is_requested(images.model.images.size());
  for (const std::size_t i : image_indices) is_requested[i] = 1;
  images.read_photos(context, [](std::size_t, const Photo&) {}, is_requested);
}

void require_no_image_errors(std::vector<std::string> errors) {
  constexpr std::size_t max_listed_count = 20;
  const std::size_t image_count = errors.size();
  std::erase(errors, "");
  const std::size_t error_count = errors.size();
  if (error_count == 0) return;
  if (error_count == 1) throw InputError(errors[0]);
  if (error_count > max_listed_count) {
    errors.resize(max_listed_count);
    errors.push_back(fmt::format("and {} more", error_count - max_listed_count));
  }
  throw InputError(
      fmt::format("{} of {} images cannot be used:\n  {}", error_count, image_count, fmt::join(errors, "\n  ")));
}

}  // namespace rayknit::pipeline
