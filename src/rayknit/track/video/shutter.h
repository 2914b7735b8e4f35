#pragma once

// The tracker stores positions in an ideal pinhole camera that is the same for all frames. These types convert them to
// the pixels of a frame's pyramid.

#include "rayknit/geometry/pinhole_intrinsics.h"
#include "rayknit/geometry/radial_distortion.h"

namespace rayknit::video {

/// The radial distortion and the zoom of a frame, relative to the pinhole camera.
struct FrameIntrinsics {
  PinholeIntrinsics pinhole;
  RadialDistortion distortion = {};
  /// The frame's focal length over that of `pinhole`.
  float zoom = 1;
  /// Beyond this squared radius of a ray the distortion's factor is constant, which keeps distort() monotonic.
  float max_squared_radius = 1e6f;

  HOST_DEVICE static FrameIntrinsics make(const PinholeIntrinsics& pinhole, RadialDistortion distortion, float zoom) {
    // The limit is the smallest positive s at which the slope 1 + 3 k1 s + 5 k2 s^2 falls to this value.
    constexpr float min_slope = 0.25f;
    const float discriminant = square(3 * distortion.k1) - 20 * distortion.k2 * (1 - min_slope);
    const float denominator = discriminant < 0 ? 0 : sqrt(discriminant) - 3 * distortion.k1;
    return {pinhole, distortion, zoom, 2 * (1 - min_slope) / max(denominator, 1e-6f)};
  }

  [[nodiscard]] HOST_DEVICE bool is_pinhole() const { return zoom == 1 && distortion.is_zero(); }

  [[nodiscard]] HOST_DEVICE Vec2f distort(Vec2f position) const {
    if (is_pinhole()) return position;
    const Vec2f ray = pinhole.unproject(position);
    const float factor = zoom * distortion.compute_factor(min(dot(ray, ray), max_squared_radius));
    return pinhole.to_pixel(Vec2f{factor * ray.x, factor * ray.y});
  }

  [[nodiscard]] HOST_DEVICE Vec2f undistort(Vec2f pixel) const {
    if (is_pinhole()) return pixel;
    const Vec2f zoomed = pinhole.unproject(pixel);
    const Vec2f distorted{zoomed.x * (1 / zoom), zoomed.y * (1 / zoom)};
    const float limit_factor = distortion.compute_factor(max_squared_radius);
    if (dot(distorted, distorted) > square(limit_factor) * max_squared_radius)
      return pinhole.to_pixel(Vec2f{distorted.x / limit_factor, distorted.y / limit_factor});
    return pinhole.to_pixel(distortion.undistort(distorted));
  }

  // These two convert a small offset from the position whose ray is `ray`. They assume square pixels.
  [[nodiscard]] HOST_DEVICE Vec2f distort_offset(Vec2f ray, Vec2f offset) const {
    const Vec2f distorted = dot(ray, ray) < max_squared_radius ? distortion.apply_jacobian(ray, offset) : offset;
    return {zoom * distorted.x, zoom * distorted.y};
  }
  [[nodiscard]] HOST_DEVICE Vec2f undistort_offset(Vec2f ray, Vec2f offset) const {
    const Vec2f scaled{offset.x * (1 / zoom), offset.y * (1 / zoom)};
    return dot(ray, ray) < max_squared_radius ? distortion.apply_inverse_jacobian(ray, scaled) : scaled;
  }
};

/// Models a rolling shutter under pure rotation. The tracker stores each position as it would be at the exposure time
/// of the line through the principal point. The unit of time is the frame interval.
struct RollingShutter {
  FrameIntrinsics intrinsics;
  /// The exposure delay per pixel along x and along y.
  Vec2f readout;
  /// The rotation vector of camera_from_world per unit of time.
  Vec3f angular_velocity;

  /// Returns the image motion at `position` per unit of time.
  [[nodiscard]] HOST_DEVICE Vec2f compute_flow(Vec2f position) const {
    const PinholeIntrinsics& pinhole = intrinsics.pinhole;
    const Vec2f ray = pinhole.unproject(position);
    const Vec3f velocity = cross(angular_velocity, Vec3f{ray.x, ray.y, 1});
    return {pinhole.fx * (velocity.x - ray.x * velocity.z), pinhole.fy * (velocity.y - ray.y * velocity.z)};
  }

  /// Converts a stored position to the pixel at which the image shows it.
  [[nodiscard]] HOST_DEVICE Vec2f distort(Vec2f position) const { return intrinsics.distort(apply_readout(position)); }

  /// Inverts distort(), by fixed-point iteration for the readout.
  [[nodiscard]] HOST_DEVICE Vec2f undistort(Vec2f pixel) const {
    const Vec2f exposed = intrinsics.undistort(pixel);
    Vec2f position = exposed;
    for (int iteration = 0; iteration < 3 && has_readout(); ++iteration) {
      const Vec2f moved = apply_readout(position);
      position = {position.x + (exposed.x - moved.x), position.y + (exposed.y - moved.y)};
    }
    return position;
  }

  [[nodiscard]] HOST_DEVICE bool has_readout() const { return readout.x != 0 || readout.y != 0; }

  /// Moves `position` to the exposure time of its line.
  [[nodiscard]] HOST_DEVICE Vec2f apply_readout(Vec2f position) const {
    if (!has_readout()) return position;
    const float time =
        intrinsics.zoom * dot(readout, {position.x - intrinsics.pinhole.cx, position.y - intrinsics.pinhole.cy});
    const Vec2f flow = compute_flow(position);
    return {position.x + time * flow.x, position.y + time * flow.y};
  }
};

}  // namespace rayknit::video
