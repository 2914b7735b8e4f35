#include "rayknit/pipeline/stages/view_photos.h"

#include <algorithm>
#include <deque>
#include <mutex>

#include "rayknit/core/timer.h"
#include "rayknit/image/masks.h"
#include "rayknit/image/undistort.h"
#include "rayknit/io/file/directory_listing.h"
#include "rayknit/io/photo.h"
#include "rayknit/pipeline/input/device_photo_reader.h"
#include "rayknit/stereo/streaming/view_set.h"

namespace rayknit::pipeline {
namespace {

/// Keeps the undistorters of the most recent cameras.
class UndistorterCache {
 public:
  struct Entry {
    Camera source;
    Pinhole target;
    Rotation rotation;
    Undistorter undistorter;
    /// Whether the target has pixels outside the source image, once that is known.
    std::optional<bool> exceeds_source = {};
  };

  explicit UndistorterCache(const Context& context) : context_(context) {}

  std::shared_ptr<Entry> find_or_add(const Camera& source, const Pinhole& target, const Rotation& rotation) {
    constexpr std::size_t capacity = 8;
    const auto matches = [&](const std::shared_ptr<Entry>& entry) {
      return entry->source == source && entry->target == target && norm(entry->rotation.axis - rotation.axis) == 0;
    };
    if (const auto entry = std::ranges::find_if(entries_, matches); entry != entries_.end()) return *entry;
    if (entries_.size() == capacity) entries_.pop_front();
    return entries_.emplace_back(
        std::make_shared<Entry>(source, target, rotation, Undistorter(context_, source, target, rotation)));
  }

 private:
  const Context& context_;
  std::deque<std::shared_ptr<Entry>> entries_;
};

bool needs_resampling(const Camera& source, const Pinhole& target) {
  return !source.is_pinhole() || source.paraxial() != target;
}

}  // namespace

void resample_views(const Context& context, const PosedImages& images, const std::vector<ImageFace>& faces,
                    const std::vector<Pinhole>& cameras, std::span<const int> view_indices,
                    const std::function<void(std::size_t, Photo)>& consume) {
  std::vector<char> is_view_requested(faces.size()), is_image_requested(images.model.images.size());
  for (const int view : view_indices) is_view_requested[view] = is_image_requested[faces[view].image_index] = 1;
  UndistorterCache undistorters(context);
  std::mutex mutex;
  const auto undistort_view = [&](std::size_t view_index, const Photo& photo) {
    const std::size_t image_index = faces[view_index].image_index;
    std::unique_lock lock(mutex);
    const auto entry = undistorters.find_or_add(images.get_camera(image_index), cameras[view_index],
                                                faces[view_index].face_from_camera);
    // Only one thread at a time may use a GPU.
    if (!context.on_gpu()) lock.unlock();
    return entry->undistorter(photo, images.get_device_photo(image_index));
  };
  const auto resample_image = [&](std::size_t image_index, Photo photo) {
    const std::size_t first_view =
        std::ranges::lower_bound(faces, image_index, {}, &ImageFace::image_index) - faces.begin();
    for (std::size_t i = first_view; i < faces.size() && faces[i].image_index == image_index; ++i) {
      if (is_view_requested[i] == 0) continue;
      if (!needs_resampling(images.get_camera(image_index), cameras[i])) return consume(i, std::move(photo));
      consume(i, undistort_view(i, photo));
    }
  };
  images.read_photos(context, resample_image, is_image_requested);
}

void resample_views_on_device(const Context& context, const PosedImages& images, const std::vector<ImageFace>& faces,
                              const std::vector<Pinhole>& cameras, std::span<const int> view_indices,
                              const DevicePhotoConsumer& consume) {
  std::vector<int> sorted_indices(std::from_range, view_indices);
  std::ranges::sort(sorted_indices);
  std::vector<std::size_t> image_indices;
  std::size_t max_image_size = 0, max_resampled_size = 0;
  for (const int view : sorted_indices) {
    const std::size_t image_index = faces[view].image_index;
    const Camera& camera = images.get_camera(image_index);
    if (image_indices.empty() || image_indices.back() != image_index) image_indices.push_back(image_index);
    max_image_size = max(max_image_size, camera.paraxial().pixels());
    if (needs_resampling(camera, cameras[view])) max_resampled_size = max(max_resampled_size, cameras[view].pixels());
  }
  DevicePhotoReader reader(context, images, std::move(image_indices));
  const Buffer<Rgba> image(context, max_image_size + max_lane_count);
  const Buffer<Rgba> resampled(context, max_resampled_size + max_lane_count);
  UndistorterCache undistorters(context);
  bool image_has_mask = false;
  for (std::size_t i = 0; i < sorted_indices.size(); ++i) {
    const int view = sorted_indices[i];
    const ImageFace& face = faces[view];
    const Camera& camera = images.get_camera(face.image_index);
    if (i == 0 || faces[sorted_indices[i - 1]].image_index != face.image_index)
      image_has_mask = reader.read_next(image.data());
    if (!needs_resampling(camera, cameras[view])) {
      consume(view, image.data(), image_has_mask);
      continue;
    }
    const auto entry = undistorters.find_or_add(camera, cameras[view], face.face_from_camera);
    entry->undistorter.resample_image(image.data(), resampled.data());
    // The test waits for the device, so it is repeated only if its result can differ.
    if (!image_has_mask && !entry->exceeds_source)
      entry->exceeds_source = entry->undistorter.has_mask(resampled.data());
    consume(view, resampled.data(),
            image_has_mask ? entry->undistorter.has_mask(resampled.data()) : *entry->exceeds_source);
  }
}

void write_view_image(const Path& path, const PosedImages& images, std::size_t image_index, const Pinhole& camera,
                      const std::function<std::shared_ptr<const Photo>()>& get_photo) {
  const Path original = images.image_directory / images.model.images[image_index].name;
  if (!needs_resampling(images.get_camera(image_index), camera) && !images.has_orientation_tag(image_index) &&
      io::to_lower_case(path.extension().string()) == io::to_lower_case(original.extension().string())) {
    write_file(path, read_file(original));
  } else {
    const std::shared_ptr<const Photo> photo = get_photo();
    write_photo(path, *photo, has_mask(*photo) ? AlphaOutput::keep : AlphaOutput::omit);
  }
}

void ViewPhotoSource::operator()(const mvs::ViewSet& view_set, const mvs::PhotoConsumer& consume) {
  const Context& context = view_set.get_context();
  const std::vector<int>& view_indices = view_set.get_local_view_indices();
  std::vector<Pinhole> cameras;
  for (const StereoView& view : view_set.get_views()) cameras.push_back(view.camera);
  double read_count = 0;
  Timer timer;
  const auto pass_photo = [&](int view_index, Rgba* pixels, bool has_mask) {
    if (has_mask) {
      Photo photo(cameras[view_index].width, cameras[view_index].height);
      const std::size_t bytes = photo.pixels() * sizeof(Rgba);
      context.backend().download(photo.values.data(), pixels, bytes);
      context.backend().upload(pixels, fill_masked_pixels(photo).values.data(), bytes);
      if (on_masked_photo) on_masked_photo(view_index, std::move(photo));
    }
    seconds += timer.get_elapsed_seconds();
    consume(view_index, pixels, has_mask);
    context.report_progress("read", ++read_count / static_cast<double>(view_indices.size()));
    timer = {};
  };
  resample_views_on_device(context, images, faces, cameras, view_indices, pass_photo);
  if (on_finished) on_finished();
}

}  // namespace rayknit::pipeline
