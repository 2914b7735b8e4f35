// The conversion of a depth prior into planes.

#include "rayknit/stereo/kernels/pixels.h"
#include "rayknit/stereo/patch_match/kernel_args.h"

namespace rayknit::RAYKNIT_TARGET {

/// The minmod limiter: returns the slope of smaller magnitude, or zero if the signs differ. A depth edge on one side of
/// a pixel thus has no effect on its slope.
DEVICE Real limit_slope(Real a, Real b) { return select(a * b > 0.f, select(abs(a) < abs(b), a, b), Real(0.f)); }

DEVICE void run(const SeedPlanes& kernel, const Lanes& lanes) {
  const Pixels pixels(kernel.level, lanes);
  const ReferenceView& view = pixels.view;
  // Fine texture is not distinctive at the coarse levels, but determines the final depth.
  const Mask active = pixels.inside && pixels.load_distinctiveness(kernel.distinctiveness) < min_distinctiveness &&
                      !(Mask(kernel.marks_valid) && pixels.is_textured());
  if (!any(active)) return;
  const Vec2f scale{static_cast<float>(kernel.width) / static_cast<float>(view.width),
                    static_cast<float>(kernel.height) / static_cast<float>(view.height)};
  const Int column = to_int((pixels.x + 0.5f) * scale.x), row = to_int((pixels.y + 0.5f) * scale.y);
  // Finite differences over a larger radius are less noisy.
  const int radius = 1 + max(kernel.width, kernel.height) / 256;
  const auto read_q = [&](int dx, int dy) {
    const Int x = min(max(column + dx, Int(0)), Int(kernel.width - 1));
    const Int y = min(max(row + dy, Int(0)), Int(kernel.height - 1));
    const Real depth = gather(kernel.depths, y * kernel.width + x);
    return select(depth > 0.f, view.focal_baseline / depth, Real(0.f));
  };
  const Real q = read_q(0, 0);
  const Plane<Real> plane_at_sample{
      q, limit_slope(read_q(radius, 0) - q, q - read_q(-radius, 0)) * (scale.x / static_cast<float>(radius)),
      limit_slope(read_q(0, radius) - q, q - read_q(0, -radius)) * (scale.y / static_cast<float>(radius))};
  const Plane<Real> plane = shift_plane(plane_at_sample, pixels.x + 0.5f - (to_real(column) + 0.5f) * (1 / scale.x),
                                        pixels.y + 0.5f - (to_real(row) + 0.5f) * (1 / scale.y));

  const Mask is_seeded = active && q > 0.f && is_plane_allowed(plane, view);
  const IntPair seeded = pack_estimate({plane, base_weight + 0.5f}, view, is_seeded);
  const IntPair previous = load_pair(kernel.maps + pixels.slot_index);
  store_pair(kernel.maps + pixels.slot_index,
             {select(is_seeded, seeded.low, previous.low), select(is_seeded, seeded.high, previous.high)});
  if (kernel.marks_valid) {
    store(kernel.distinctiveness + pixels.slot_index,
          Int(static_cast<int>(distinctiveness_scale * sufficient_distinctiveness)), is_seeded);
  }
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_KERNEL(mvs::SeedPlanes);
