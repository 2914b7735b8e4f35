#include "rayknit/stereo/kernels/pixels.h"
#include "rayknit/surface/tsdf/kernels/pixel_weights.h"
#include "rayknit/surface/views/kernel_args.h"

namespace rayknit::RAYKNIT_TARGET {
namespace {

/// Returns the mean of each channel over the source pixels that start at `first_column` in `row`.
DEVICE Int average_source_colors(const surface::PackView& kernel, const std::int32_t* row, Int first_column) {
  constexpr int channel_mask = 0x00ff00ff;
  const int side = 1 << kernel.reduction_shift;
  // Each sum has two channels, and starts at the value that rounds them.
  Int even_sums = side * side / 2 * 0x00010001, odd_sums = even_sums;
  for (int y = 0; y < side; ++y, row += kernel.source_pitch) {
    for (int x = 0; x < side; ++x) {
      const Int color = gather(row + x, first_column);
      even_sums += color & channel_mask;
      odd_sums += color >> 8 & channel_mask;
    }
  }
  const int shift = 2 * kernel.reduction_shift;
  return (even_sums >> shift & channel_mask) | (odd_sums >> shift & channel_mask) << 8;
}

}  // namespace

// Depths are not averaged, since that would blur depth edges. The plane of a central source pixel gives the depth.
DEVICE void run(const surface::PackView& kernel, const Lanes& lanes) {
  const int side = 1 << kernel.reduction_shift, y = side * lanes.y + side / 2;
  const Int first_column = min(lanes.x, Int(kernel.width - 1)) * side, x = first_column + side / 2;
  const std::uint64_t* planes = kernel.source_planes + std::ptrdiff_t{y} * kernel.source_pitch;
  const std::int32_t* colors = kernel.source_colors + std::ptrdiff_t{side * lanes.y} * kernel.source_pitch;
  const PinholeIntrinsics& camera = kernel.source_camera;
  const Estimate estimate = unpack_estimate(side == 1 ? load_pair(planes + lanes.first) : gather_pair(planes, x),
                                            1 / (slope_scale * camera.fx));
  const Int color = side == 1 ? load(colors + lanes.first) : average_source_colors(kernel, colors, first_column);

  const Real column = to_real(x), row = static_cast<float>(y);
  const Real cosine =
      abs(dot(convert_plane_to_normal(camera, column, row, estimate.plane), compute_ray(camera, column, row)));
  const Real weight = min(cosine, Real(1.f)) * (0.25f + 0.75f * min(estimate.weight - base_weight, Real(1.f)));
  const float center_offset = side == 1 ? 0.f : -0.5f;
  const Real q = mvs::shift_plane(estimate.plane, center_offset, center_offset).q;
  const Mask has_depth = estimate.plane.q > 0.f && q > 0.f;
  const Real zero = 0.f;
  const std::ptrdiff_t offset = std::ptrdiff_t{lanes.y} * kernel.width + lanes.first;
  store_partial(kernel.depths + offset,
                select(has_depth, encode_cosine(kernel.focal_baseline / q, select(has_depth, cosine, zero)), zero),
                kernel.width - lanes.first);
  store(kernel.colors + offset, encode_weight(color, select(has_depth, weight, zero)), lanes.inside);
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_KERNEL(surface::PackView);
