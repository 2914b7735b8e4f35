#pragma once

#include "rayknit/compute/view.h"
#include "rayknit/geometry/pose.h"

namespace rayknit {

/// A single-precision pose, stored as a row (tx, ty, tz, qx, qy, qz, qw) in the layout of DROID-SLAM and DPVO.
/// The quaternion must have unit length.
struct FramePose {
  Quaternion<float> rotation;
  Vec3f translation{0, 0, 0};

  HOST_DEVICE static FramePose of(const Pose& pose) {
    return {{static_cast<float>(pose.rotation.w), cast<float>(pose.rotation.axis)}, cast<float>(pose.translation)};
  }

  template <class T>
  HOST_DEVICE static FramePose read(const View<T, 2>& poses, std::int64_t frame_index) {
    const auto at = [&](int i) ALWAYS_INLINE { return poses(frame_index, i); };
    return {{at(6), {at(3), at(4), at(5)}}, {at(0), at(1), at(2)}};
  }

  HOST_DEVICE void write(const View<float, 2>& poses, std::int64_t frame_index) const {
    const Vec3f& axis = rotation.axis;
    const float row[7] = {translation.x, translation.y, translation.z, axis.x, axis.y, axis.z, rotation.w};
    for (int i = 0; i < 7; ++i) poses(frame_index, i) = row[i];
  }

  /// Returns Exp(linear, angular) times this pose. Scaling and squaring keeps the angle small enough for short series
  /// to be accurate to rounding.
  [[nodiscard]] HOST_DEVICE FramePose apply_twist(Vec3d linear, Vec3d angular) const {
    int halving_count = 0;
    for (; dot(angular, angular) > 0.01; ++halving_count) {
      linear = 0.5 * linear;
      angular = 0.5 * angular;
    }
    // For the angle a and x = a^2, the series are those of sin(a / 2) / a, cos(a / 2) and (a - sin a) / a^3.
    // (1 - cos a) / a^2 is twice the square of the first.
    const double x = dot(angular, angular);
    const double sine = 0.5 + x * (-1. / 48 + x * (1. / 3840 - x * (1. / 645120)));
    Rotation step{1 + x * (-1. / 8 + x * (1. / 384 - x * (1. / 46080))), sine * angular};
    const Vec3d first_order = cross(angular, linear);
    linear = linear + 2 * sine * sine * first_order +
             (1. / 6 + x * (-1. / 120 + x * (1. / 5040))) * cross(angular, first_order);
    for (; halving_count > 0; --halving_count) {
      linear = step * linear + linear;
      step = step * step;
    }
    const Rotation q = step * Rotation{rotation.w, cast<double>(rotation.axis)};
    return of({q, step * cast<double>(translation) + linear});
  }
};

}  // namespace rayknit
