// The textureless pixels whose depth the surfaces around them determine.

#include "rayknit/stereo/filter/kernel_args.h"
#include "rayknit/stereo/kernels/pixels.h"

namespace rayknit::RAYKNIT_TARGET {

/// Where a walk along a pixel's plane ends.
struct WalkResult {
  Mask is_at_kept_pixel = false;
  /// Whether that pixel is on the plane too.
  Mask is_on_plane = false;
};

/// Walks in the direction `step` until a pixel is kept, is off the plane, or is outside the image.
DEVICE WalkResult walk_along_plane(const KeepEnclosedPixels& kernel, const Pixels<>& pixels, int row, Plane<Real> plane,
                                   Offset step, Mask active) {
  // The slopes of a textureless pixel are imprecise, so the tolerance grows with the distance.
  constexpr float tolerance_per_px = 0.02f;
  const ReferenceView& view = pixels.view;
  const int max_distance = max(view.width, view.height) / 4;
  const Real steepness = compute_steepness(plane);
  WalkResult result;
  NO_UNROLL
  for (int distance = 4; distance <= max_distance; distance += distance / 2) {
    const Offset offset{step.x * distance, step.y * distance};
    // A pack that has a lane in the image is within the padding.
    active = active && Mask(row + offset.y >= 0 && row + offset.y < view.height) && pixels.column + offset.x > -1 &&
             pixels.column + offset.x < view.width;
    if (!any(active)) break;
    const Real q = pixels.load_previous_disparity(offset);
    const Mask is_on_plane =
        abs(q - shift_plane(plane, offset).q) < steepness * (1 + tolerance_per_px * static_cast<float>(distance));
    const Mask is_kept = load(kernel.states + (pixels.index + pixels.to_index_offset(offset))) == Int(kept_state);
    result.is_at_kept_pixel = result.is_at_kept_pixel || (active && is_kept);
    result.is_on_plane = result.is_on_plane || (active && is_kept && is_on_plane);
    active = active && is_on_plane && !is_kept;
  }
  return result;
}

DEVICE Sums<1> run(const KeepEnclosedPixels& kernel, const Lanes& lanes) {
  // Of eight directions.
  constexpr float max_open_count = 1;
  constexpr float min_coplanar_count = 4;
  const Pixels pixels(kernel.level, lanes);
  const Int state = load(kernel.states + pixels.index);
  Mask is_enclosed = pixels.inside && state == Int(undetermined_state);
  if (!any(is_enclosed)) {
    store(kernel.next_states + pixels.index, state, lanes.inside);
    return {};
  }
  const Plane<Real> plane = pixels.load_previous_estimate().plane;
  Real open_count = 0.f, coplanar_count = 0.f;
  NO_UNROLL
  for (int i = 0; i < 9 && any(is_enclosed); ++i) {
    if (i == 4) continue;
    const WalkResult walk = walk_along_plane(kernel, pixels, lanes.y, plane, {i % 3 - 1, i / 3 - 1}, is_enclosed);
    open_count += mask_to_real(!walk.is_at_kept_pixel);
    coplanar_count += mask_to_real(walk.is_on_plane);
    // The sky in a narrow gap between two chimneys is open only upwards.
    const bool is_upwards = i == 1;
    is_enclosed = is_enclosed && open_count <= max_open_count && (walk.is_at_kept_pixel || Mask(!is_upwards));
  }
  is_enclosed = is_enclosed && coplanar_count >= min_coplanar_count;
  store(kernel.next_states + pixels.index, select(is_enclosed, Int(kept_state), state), lanes.inside);
  const IntPair packed = load_pair(kernel.output + pixels.slot_index);
  store_pair(kernel.output + pixels.slot_index, {select(is_enclosed, to_bits(plane.q), packed.low), packed.high});
  return {{mask_to_real(is_enclosed)}};
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_KERNEL(mvs::KeepEnclosedPixels);
