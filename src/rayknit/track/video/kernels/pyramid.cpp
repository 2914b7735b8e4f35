#include "rayknit/compute/kernel.h"
#include "rayknit/track/video/kernel_args.h"

namespace rayknit::RAYKNIT_TARGET {

using namespace video;

DEVICE void run(const ConvertToTexels& kernel, const Lanes& lanes) {
  const int index = lanes.y * kernel.width + lanes.first;
  store(kernel.output + index, load(kernel.input + index) << 8, lanes.inside);
}

/// Applies the filter (1 3 3 1) / 8 along both axes, replicating the edge pixels.
DEVICE void run(const DownsampleTexels& kernel, const Lanes& lanes) {
  const Level& finer = kernel.input_level;
  Int sum = 32;
  UNROLL
  for (int y = -1; y <= 2; ++y) {
    const Texel* row =
        kernel.input + finer.offset + clamp(2 * lanes.y + y, 0, finer.height - 1) * finer.width + 2 * lanes.first;
    const Int left = load<2>(row);
    const Int right = load<2>(row + 1);
    const Int outer =
        select(lanes.x == 0, left, load<2>(row - 1)) + select(lanes.x * 2 + 2 < finer.width, load<2>(row + 2), right);
    sum += (outer + (left + right) * 3) * (y == 0 || y == 1 ? 3 : 1);
  }
  store(kernel.output + kernel.output_level.offset + lanes.y * kernel.output_level.width + lanes.first, sum >> 6,
        lanes.inside);
}

DEVICE void run(const DetectCorners& kernel, WarpItem warp) {
  constexpr int side = patch_side / 2;
  constexpr int margin = 2;
  const Level& level = kernel.level;
  const Vec2<int> cell_origin{margin + warp.item % kernel.column_count * kernel.cell_side,
                              margin + warp.item / kernel.column_count * kernel.cell_side};
  Int best_key = 0;
  for (int i = get_rank_in_warp(); i < kernel.max_cell_side * kernel.cell_side; i += warp_lane_count) {
    const Vec2<int> position{cell_origin.x + i % kernel.max_cell_side, cell_origin.y + i / kernel.max_cell_side};
    const int end = min(cell_origin.x + kernel.cell_side, level.width - side - margin + 1);
    if (position.x >= end || position.y + side + margin > level.height) continue;
    const Texel* first = kernel.pyramid + level.offset + position.y * level.width + position.x;
    Real xx = 0.f, xy = 0.f, yy = 0.f;
    UNROLL
    for (int k = 0; k < side * side; ++k) {
      const Texel* texel = first + k / side * level.width + k % side;
      const Real dx = to_real(load(texel + 1) - load(texel - 1));
      const Real dy = to_real(load(texel + level.width) - load(texel - level.width));
      xx += dx * dx;
      xy += dx * dy;
      yy += dy * dy;
    }
    const Real min_eigenvalue = (xx + yy - sqrt(square(xx - yy) + 4.f * xy * xy)) * (0.5f / square(side * 512.f));
    best_key = max(best_key, select(get_lane_indices() + position.x < end,
                                    (to_bits(min_eigenvalue) & ~255) | (get_lane_indices() + i), Int(0)));
  }
  alignas(64) std::int32_t keys[lane_count];
  store(keys, best_key);
  for (const int key : keys) atomic_max(kernel.best_keys + warp.item, key);
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_KERNEL(video::ConvertToTexels);
RAYKNIT_KERNEL(video::DownsampleTexels);
RAYKNIT_KERNEL(video::DetectCorners);
