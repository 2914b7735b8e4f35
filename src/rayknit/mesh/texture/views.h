#pragma once

#include <functional>
#include <span>
#include <vector>

#include "rayknit/compute/buffer.h"
#include "rayknit/geometry/camera.h"
#include "rayknit/geometry/pose.h"
#include "rayknit/scene/image.h"

namespace rayknit::texturing {

struct TextureView {
  /// The camera of the photo, with positive focal lengths.
  Pinhole camera;
  /// The camera of the depth map, which has the same pose.
  Pinhole depth_camera;
  Pose camera_from_world;
};

/// A view's photo in device memory.
struct DevicePhoto {
  const Rgba* pixels;
  /// The distance between rows, in pixels.
  int pitch;
};
using DevicePhotoConsumer = std::function<void(int view_index, DevicePhoto)>;

/// The views of a mesh, and the functions that read their images. An image may be read several times.
struct TextureViews {
  std::vector<TextureView> views;
  /// Calls consume(view_index, photo) once for each of `view_indices`, in any order and from any threads.
  std::function<void(std::span<const int> view_indices, const std::function<void(std::size_t, Photo)>& consume)>
      read_photos;
  /// Returns device memory that starts with a view's depth map, which is zero where nothing was measured. The buffer is
  /// empty if the view has no map. It is called only for the views of the last call that read photos.
  std::function<Buffer<float>(int view_index)> read_depth;
  /// If set, it replaces read_photos(). It calls `consume` on the calling thread, in the order of `view_indices`, which
  /// ascend. A photo is valid until that returns or calls read_depth().
  std::function<void(std::span<const int> view_indices, const DevicePhotoConsumer& consume)> read_device_photos = {};
};

}  // namespace rayknit::texturing
