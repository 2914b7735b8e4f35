#pragma once

#include "rayknit/compute/buffer.h"
#include "rayknit/surface/tsdf/kernel_args.h"
#include "rayknit/track/rgbd/sensor_correction.h"

namespace rayknit::rgbd {

/// Owns a frame in device memory from which the sensor's errors have been removed. Its colours are registered to its
/// depths, so its size does not depend on the colour camera's.
class CorrectedImage {
 public:
  /// Resamples `source`, which must have the same size in each call. The default correction makes a copy.
  const surface::DepthImage& store(const Context& context, const surface::DepthImage& source,
                                   const FrameCorrection& correction = {});

  [[nodiscard]] const surface::DepthImage& get_image() const { return image_; }

 private:
  Buffer<float> depths_m_;
  Buffer<std::int32_t> colours_;
  surface::DepthImage image_{};
};

}  // namespace rayknit::rgbd
