#include "rayknit/stereo/patch_match/kernels/pixel_sources.h"

namespace rayknit::RAYKNIT_TARGET {

DEVICE Mask is_active(const SelectSources& kernel, const Lanes& lanes) {
  const Pixels pixels(kernel.level, lanes);
  if (kernel.block_bits == 0 || !any(pixels.inside)) return pixels.inside;
  store(kernel.selected_sources + pixels.index, Int(SourceSelections::shared));
  const Int block_offsets = get_block_offsets(pixels, lanes.y, kernel.block_bits);
  const Real block_q = gather(kernel.input.q + pixels.index, block_offsets);
  // A masked pixel has no disparity and no selection.
  const Mask is_shared = block_offsets != pixels.lane_offsets && block_q > 0.f &&
                         abs(pixels.read_field(kernel.input.q) - block_q) < occlusion_px;
  return pixels.inside && !is_shared;
}

DEVICE void run(const SelectSources& kernel, const Lanes& lanes) {
  const Pixels pixels(kernel.level, lanes);
  scatter(kernel.selected_sources + pixels.index, pixels.lane_offsets,
          select_sources(pixels, kernel.input, kernel.source_count), lanes.inside);
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_KERNEL(mvs::SelectSources);
