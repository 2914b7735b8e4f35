#pragma once

#include <numbers>

#include "rayknit/geometry/vector.h"

namespace rayknit {

/// One degree, in radians.
inline constexpr double degree = std::numbers::pi / 180;

/// A rotation as a unit Hamilton quaternion.
template <class T>
struct Quaternion {
  T w = 1;
  Vec3<T> axis{0, 0, 0};

  /// Returns the rotation about the direction of `vector` by its length in radians.
  HOST_DEVICE static Quaternion from_vector(Vec3d vector) {
    const double angle = norm(vector);
    return {::cos(angle / 2), (angle > 0 ? ::sin(angle / 2) / angle : 0.5) * vector};
  }
  static Quaternion from_matrix(const Mat3d& matrix);

  [[nodiscard]] Vec3d vector() const;
  [[nodiscard]] HOST_DEVICE Mat3<T> matrix() const {
    return {*this * Vec3<T>{1, 0, 0}, *this * Vec3<T>{0, 1, 0}, *this * Vec3<T>{0, 0, 1}};
  }
  [[nodiscard]] HOST_DEVICE Quaternion inverse() const { return {w, -axis}; }

  HOST_DEVICE friend Vec3<T> operator*(const Quaternion& r, Vec3<T> v) {
    return v + T(2) * cross(r.axis, cross(r.axis, v) + r.w * v);
  }
  HOST_DEVICE friend Quaternion operator*(const Quaternion& a, const Quaternion& b) {
    return {a.w * b.w - dot(a.axis, b.axis), a.w * b.axis + b.w * a.axis + cross(a.axis, b.axis)};
  }
};

using Rotation = Quaternion<double>;
template <>
Rotation Rotation::from_matrix(const Mat3d& matrix);
template <>
Vec3d Rotation::vector() const;

/// A rigid transform. A variable named `target_from_source` maps points in the source frame to the target frame.
struct Pose {
  Rotation rotation;
  Vec3d translation{0, 0, 0};

  static Pose from_centre(const Rotation& rotation, Vec3d centre) { return {rotation, -(rotation * centre)}; }
  /// Returns the camera_from_world of a camera at `eye` that looks at `target`, with its y axis towards `down`.
  static Pose look_at(Vec3d eye, Vec3d target, Vec3d down);

  [[nodiscard]] Pose inverse() const { return {rotation.inverse(), -(rotation.inverse() * translation)}; }
  /// Returns the origin of the target frame in the source frame. For camera_from_world, that is the camera's position.
  [[nodiscard]] Vec3d centre() const { return inverse().translation; }

  friend Vec3d operator*(const Pose& pose, Vec3d point) { return pose.rotation * point + pose.translation; }
  friend Pose operator*(const Pose& a, const Pose& b) { return {a.rotation * b.rotation, a * b.translation}; }
};

}  // namespace rayknit
