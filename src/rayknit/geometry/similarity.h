#pragma once

#include <span>

#include "rayknit/geometry/pose.h"

namespace rayknit {

/// Maps x to `target_origin` + `scale` * `rotation` * (x - `source_origin`).
struct Similarity {
  Vec3d source_origin{0, 0, 0};
  Vec3d target_origin{0, 0, 0};
  Rotation rotation;
  double scale = 1;

  friend Vec3d operator*(const Similarity& s, Vec3d point) {
    return s.target_origin + s.scale * (s.rotation * (point - s.source_origin));
  }
  /// Returns the pose of the same camera after this transform is applied to the world.
  [[nodiscard]] Pose transform_camera(const Pose& camera_from_world) const {
    return Pose::from_centre(camera_from_world.rotation * rotation.inverse(), *this * camera_from_world.centre());
  }
};

/// Returns the rotation that is nearest to `matrix` in the Frobenius norm.
Rotation find_nearest_rotation(const Mat3d& matrix);

struct PointMatch {
  Vec3d source, target;
  double weight = 1;
};

enum class ScaleMode { estimated, fixed };

/// Returns the weighted least-squares fit (Umeyama 1991). `matches` must not be empty. Unconstrained parameters, such
/// as the rotation about collinear points, stay at the identity.
Similarity fit_similarity(std::span<const PointMatch> matches, ScaleMode scale_mode = ScaleMode::estimated);

}  // namespace rayknit
