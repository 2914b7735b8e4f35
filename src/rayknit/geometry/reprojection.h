#pragma once

// Inverse-depth reprojection. A point is a position (x, y) in a host view and a disparity q, which is proportional to
// its inverse depth there. Its homogeneous coordinates in a target view are
//
//     h = matrix (x, y, 1) + q translation,
//
// so its position there is (h.x, h.y) / h.z, and its disparity is q / h.z. A rotation matrix maps rays to rays. With
// the intrinsics multiplied into the matrix and the translation, the same formula maps pixels to pixels.

#include "rayknit/geometry/frame_pose.h"
#include "rayknit/geometry/pinhole_intrinsics.h"

namespace rayknit {

template <class T>
struct Reprojection {
  Mat3<T> matrix;
  Vec3<T> translation;
};

template <class To, class From>
HOST_DEVICE Reprojection<To> cast(const Reprojection<From>& reprojection) {
  return {cast<To>(reprojection.matrix), cast<To>(reprojection.translation)};
}

/// A point in the target view.
template <class Real>
struct ProjectedPoint {
  Real x, y, disparity;
  /// The derivatives of (x, y, disparity) with respect to the host's x, y and disparity.
  Vec3<Real> derivative_x, derivative_y, derivative_disparity;
  /// The gradient of ln h.z with respect to the same three variables.
  Vec3<Real> log_depth_gradient;
};

/// Returns h.
template <class Real, class T>
HOST_DEVICE Vec3<Real> compute_homogeneous(const Mat3<T>& matrix, const Vec3<T>& translation, Vec2<Real> position,
                                           Real disparity) {
  return cast<Real>(matrix.z) + position.x * cast<Real>(matrix.x) + position.y * cast<Real>(matrix.y) +
         disparity * cast<Real>(translation);
}

/// Divides `h` by h.z, and differentiates the result. `disparity` is the host's.
template <class Real>
HOST_DEVICE ProjectedPoint<Real> project_homogeneous(const Reprojection<Real>& reprojection, Vec3<Real> h,
                                                     Real disparity) {
  const Mat3<Real>& a = reprojection.matrix;
  const Vec3<Real>& b = reprojection.translation;
  const Real w = Real(1) / h.z;
  const Vec3<Real> point{h.x * w, h.y * w, disparity * w};
  const Vec3<Real> gradient = w * Vec3<Real>{a.x.z, a.y.z, b.z};
  return {.x = point.x,
          .y = point.y,
          .disparity = point.z,
          .derivative_x = Vec3<Real>{w * a.x.x, w * a.x.y, Real(0)} - gradient.x * point,
          .derivative_y = Vec3<Real>{w * a.y.x, w * a.y.y, Real(0)} - gradient.y * point,
          .derivative_disparity = Vec3<Real>{w * b.x, w * b.y, w} - gradient.z * point,
          .log_depth_gradient = gradient};
}

/// Reprojects the host's point (x, y, disparity). It sums h in the order of the columns, so it rounds differently from
/// compute_homogeneous(). The bytes of stereo's results depend on this order, and those of tracking on the other.
template <class Real>
HOST_DEVICE ProjectedPoint<Real> reproject(const Reprojection<Real>& reprojection, Real x, Real y, Real disparity) {
  const Mat3<Real>& a = reprojection.matrix;
  return project_homogeneous(reprojection, x * a.x + y * a.y + a.z + disparity * reprojection.translation, disparity);
}

/// A target_from_host pose with its rotation as a matrix, for kernels that transform many points.
struct RigidTransform {
  Mat3f rotation;
  Vec3f translation;

  HOST_DEVICE static RigidTransform from_pose(const FramePose& pose) {
    return {pose.rotation.matrix(), pose.translation};
  }

  HOST_DEVICE static RigidTransform from_pose_pair(const FramePose& host_from_world,
                                                   const FramePose& target_from_world) {
    const Quaternion<float> relative = target_from_world.rotation * host_from_world.rotation.inverse();
    return from_pose({relative, target_from_world.translation - relative * host_from_world.translation});
  }

  [[nodiscard]] HOST_DEVICE RigidTransform inverse() const {
    return {transposed(rotation), -(transposed(rotation) * translation)};
  }

  /// Returns h, the point in the target frame times `disparity`. h.z is its target depth over its host depth.
  template <class Real>
  HOST_DEVICE Vec3<Real> operator()(Vec2<Real> ray, Real disparity) const {
    return compute_homogeneous(rotation, translation, ray, disparity);
  }
};

}  // namespace rayknit
