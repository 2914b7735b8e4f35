#include "rayknit/compute/kernel.h"
#include "rayknit/track/video/overlay_kernel_args.h"

namespace rayknit::RAYKNIT_TARGET {

using namespace video;

DEVICE void run(const CompareBlocks& kernel, WarpItem warp) {
  constexpr int pixel_count = CompareBlocks::block_width * CompareBlocks::block_height;
  // In intensity levels per pixel. Sensor noise and the blocks of a codec stay below it.
  constexpr float min_gradient = 2;
  // Along the weaker direction, the squared sum of the two gradients must exceed their squared difference by this
  // factor. For isotropic texture, that is a correlation of 0.6.
  constexpr float min_energy_ratio = 2;
  const Level& level = kernel.level;
  const int origin = level.offset + (1 + warp.item / kernel.column_count * CompareBlocks::block_height) * level.width +
                     1 + warp.item % kernel.column_count * CompareBlocks::block_width;
  Real xx_sum = 0.f, xy_sum = 0.f, yy_sum = 0.f, difference_sum = 0.f;
  for (int i = get_rank_in_warp(); i < pixel_count; i += warp_lane_count) {
    const int index = origin + i / CompareBlocks::block_width * level.width + i % CompareBlocks::block_width;
    const auto compute_gradient = [&](const Texel* image) ALWAYS_INLINE {
      return Vec2<Real>{to_real(load(image + index + 1) - load(image + index - 1)),
                        to_real(load(image + index + level.width) - load(image + index - level.width))};
    };
    const Vec2<Real> a = compute_gradient(kernel.first), b = compute_gradient(kernel.second);
    xx_sum += square(a.x + b.x);
    xy_sum += (a.x + b.x) * (a.y + b.y);
    yy_sum += square(a.y + b.y);
    difference_sum += square(a.x - b.x) + square(a.y - b.y);
  }
  const auto compute_mean = [](Real sum) ALWAYS_INLINE {
    return sum_over_warp(sum_lanes(sum)) * (1 / (pixel_count * square(512.f)));
  };
  const float xx = compute_mean(xx_sum), xy = compute_mean(xy_sum), yy = compute_mean(yy_sum);
  const float difference = compute_mean(difference_sum);
  const float min_eigenvalue = 0.5f * (xx + yy - sqrt(square(xx - yy) + 4 * xy * xy));
  CompareBlocks::Result result = CompareBlocks::undecided;
  if (min_eigenvalue > max(min_energy_ratio * difference, square(2 * min_gradient))) {
    result = CompareBlocks::unchanged;
  } else if (difference > square(2 * min_gradient) && xx + yy < 2 * min_energy_ratio * difference) {
    result = CompareBlocks::changed;
  }
  if (get_rank_in_warp() == 0) kernel.results[warp.item] = result;
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_KERNEL(video::CompareBlocks);
