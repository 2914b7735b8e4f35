#pragma once

// The residuals that frame alignment and keyframe adjustment share.

#include "rayknit/compute/kernel.h"
#include "rayknit/track/rgbd/kernel_args.h"

namespace rayknit::RAYKNIT_TARGET {

/// Minimum cosines of the angle between two normals: for a correspondence to be an inlier, and for it to contribute to
/// the point-to-plane term.
inline constexpr float min_inlier_cosine = 0.7f;
inline constexpr float min_residual_cosine = 0.9f;
/// Intensity residual at which a pixel has half weight.
inline constexpr float intensity_scale = 0.05f;

/// Returns the sensor's noise relative to its value at short range. It grows with the square of the depth in metres.
DEVICE Real compute_relative_noise(Real depth) { return 1.f + depth * depth; }

/// Returns the point-to-plane error below which a correspondence is an inlier.
DEVICE Real compute_inlier_tolerance(Real depth) { return 0.008f + 0.003f * depth * depth; }

/// Adds a residual to a packed Hessian, and to the gradient that follows it. `row` is its negated Jacobian.
template <int size>
DEVICE void add_row(Real* sums, const Real (&row)[size], Real error, Real weight) {
  UNROLL
  for (int i = 0; i < size; ++i) {
    const Real weighted = weight * row[i];
    UNROLL
    for (int j = 0; j <= i; ++j) sums[get_packed_index(i, j)] += weighted * row[j];
    sums[get_packed_index(size, 0) + i] += weighted * error;
  }
}

/// Returns the value at the pixel nearest to `position`, and replaces `position` by its offset from that pixel. The
/// result's w is zero outside the image.
DEVICE Float4Pack sample_nearest(const Float4* image, int width, int height, int pitch, Vec2<Real>& position,
                                 Mask active) {
  active = active && position.x > -0.5f && position.y > -0.5f && position.x + 0.5f < static_cast<float>(width) &&
           position.y + 0.5f < static_cast<float>(height);
  const Real zero = 0.f;
  position = {select(active, position.x, zero), select(active, position.y, zero)};
  const Vec2<Int> pixel{round_to_int(position.x), round_to_int(position.y)};
  position = {position.x - to_real(pixel.x), position.y - to_real(pixel.y)};
  alignas(64) std::int32_t indices[lane_count];
  store(indices, pixel.y * pitch + pixel.x);
  const Float4Pack sample = gather_float4(image, indices);
  return {sample.x, sample.y, sample.z, select(active, sample.w, zero)};
}

/// Returns the point of a pixel with `depth`, given a ray that passes at `offset` pixels from that pixel.
DEVICE Vec3<Real> unproject_nearest(const PinholeIntrinsics& camera, Vec2<Real> ray, Vec2<Real> offset, Real depth) {
  return depth * Vec3<Real>{ray.x - offset.x * (1 / camera.fx), ray.y - offset.y * (1 / camera.fy), 1.f};
}

/// Returns the derivative of the intensity with respect to the position of a point on `ray`. `sample` is a value of
/// PyramidLevel::photometric.
DEVICE Vec3<Real> compute_spatial_gradient(const PinholeIntrinsics& camera, const Float4Pack& sample, Vec2<Real> ray,
                                           Real inverse_z) {
  const Vec2<Real> gradient{camera.fx * sample.y * inverse_z, camera.fy * sample.z * inverse_z};
  return {gradient.x, gradient.y, -dot(gradient, ray)};
}

}  // namespace rayknit::RAYKNIT_TARGET
