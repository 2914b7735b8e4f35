#pragma once

// Reads the photos of pinhole views into device memory.

#include "rayknit/pipeline/stages/stereo_plan.h"

namespace rayknit::pipeline {

/// Receives a photo in device memory, which it may modify, and which is valid until it returns.
using DevicePhotoConsumer = std::function<void(int view_index, Rgba* pixels, bool has_mask)>;

/// Like resample_views(), but calls `consume` on the calling thread and in ascending order, and makes no host copies.
void resample_views_on_device(const Context& context, const PosedImages& images, const std::vector<ImageFace>& faces,
                              const std::vector<Pinhole>& cameras, std::span<const int> view_indices,
                              const DevicePhotoConsumer& consume);

/// Reads the photos of a plan's views when stereo asks for them.
struct ViewPhotoSource {
  /// It is a mvs::PhotoSource. To read `seconds` afterwards, pass std::ref() of this object.
  void operator()(const mvs::ViewSet& view_set, const mvs::PhotoConsumer& consume);

  const PosedImages& images;
  const std::vector<ImageFace>& faces;
  /// If set, it receives each photo that has a mask, with the original colors of the masked pixels.
  std::function<void(int view_index, Photo)> on_masked_photo = {};
  /// If set, it is called once all photos have been read.
  std::function<void()> on_finished = {};
  /// The time that reading, decoding and undistortion took.
  double seconds = 0;
};

}  // namespace rayknit::pipeline
