#include "rayknit/track/rgbd/corrected_image.h"

#include "rayknit/compute/launch.h"
#include "rayknit/track/rgbd/kernel_args.h"

namespace rayknit::rgbd {

const surface::DepthImage& CorrectedImage::store(const Context& context, const surface::DepthImage& source,
                                                 const FrameCorrection& correction) {
  const std::size_t size = std::size_t{1} * source.width * source.height + max_lane_count;
  if (depths_m_.size() == 0) depths_m_ = {context, size};
  if (source.colours != nullptr && colours_.size() == 0) colours_ = {context, size};
  std::int32_t* const colours = source.colours != nullptr ? colours_.data() : nullptr;
  launch(context, {source.width, source.height}, CorrectImage{source, correction, depths_m_.data(), colours});
  image_ = source;
  image_.depths = depths_m_.data();
  image_.colours = colours;
  image_.colour_width = image_.colour_pitch = source.width;
  image_.colour_height = source.height;
  image_.colour_camera = source.camera;
  image_.colour_position = {0, 0, 0};
  return image_;
}

}  // namespace rayknit::rgbd
