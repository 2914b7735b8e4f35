#pragma once

#include "rayknit/geometry/pose.h"

namespace rayknit::loop_closure {

/// An element of Sim(3), which maps x to `scale` * `rotation` * x + `translation`.
struct ScaledPose {
  Rotation rotation = {};
  Vec3d translation{0, 0, 0};
  double scale = 1;

  static ScaledPose from_pose(const Pose& pose) { return {pose.rotation, pose.translation}; }

  /// Returns the rigid transform into the same frame, in the source's unit of length.
  [[nodiscard]] Pose to_pose() const { return {rotation, 1 / scale * translation}; }
  [[nodiscard]] ScaledPose inverse() const {
    return {rotation.inverse(), -1 / scale * (rotation.inverse() * translation), 1 / scale};
  }

  friend Vec3d operator*(const ScaledPose& pose, Vec3d point) {
    return pose.scale * (pose.rotation * point) + pose.translation;
  }
  friend ScaledPose operator*(const ScaledPose& a, const ScaledPose& b) {
    return {a.rotation * b.rotation, a * b.translation, a.scale * b.scale};
  }
};

}  // namespace rayknit::loop_closure
