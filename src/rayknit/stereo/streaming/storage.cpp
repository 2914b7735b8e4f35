#include "rayknit/stereo/streaming/storage.h"

#include <fmt/format.h>

#include "rayknit/core/error.h"
#include "rayknit/image/masks.h"
#include "rayknit/stereo/streaming/view_set.h"

namespace rayknit::mvs {

PhotoSource make_photo_source(std::span<const Photo> photos, std::size_t view_count) {
  if (photos.size() != view_count)
    throw InputError(fmt::format("there are {} photos for {} views; each view needs one", photos.size(), view_count));
  return make_photo_source([photos](int view_index) -> const Photo& { return photos[view_index]; });
}

PhotoSource make_photo_source(std::function<const Photo&(int view_index)> get_photo) {
  return [get_photo = std::move(get_photo)](const ViewSet& view_set, const PhotoConsumer& consume) {
    Buffer<Rgba> pixels(view_set.get_context(), view_set.get_layout(0).get_layer_size());
    for (const int view_index : view_set.get_local_view_indices()) {
      const StereoView& view = view_set.get_views()[view_index];
      const Photo& photo = get_photo(view_index);
      if (photo.width != view.camera.width || photo.height != view.camera.height) {
        throw InputError(fmt::format("photo {} has {} x {} pixels, but its camera has {} x {}", view_index, photo.width,
                                     photo.height, view.camera.width, view.camera.height));
      }
      if (view.has_mask) {
        pixels.upload(fill_masked_pixels(photo).values);
      } else {
        pixels.upload(photo.values);
      }
      consume(view_index, pixels.data(), view.has_mask);
    }
  };
}

}  // namespace rayknit::mvs
