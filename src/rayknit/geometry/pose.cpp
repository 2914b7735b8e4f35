#include "rayknit/geometry/pose.h"

#include <algorithm>
#include <array>

namespace rayknit {

template <>
Vec3d Rotation::vector() const {
  const double sine = norm(axis);
  return std::copysign(sine > 0 ? 2 * std::atan2(sine, abs(w)) / sine : 2, w) * axis;
}

template <>
Rotation Rotation::from_matrix(const Mat3d& m) {
  // Each row is the quaternion times four times one of its components; the longest is the best conditioned.
  const std::array<Rotation, 4> rows = {{{1 + m.x.x + m.y.y + m.z.z, {m.y.z - m.z.y, m.z.x - m.x.z, m.x.y - m.y.x}},
                                         {m.y.z - m.z.y, {1 + m.x.x - m.y.y - m.z.z, m.x.y + m.y.x, m.z.x + m.x.z}},
                                         {m.z.x - m.x.z, {m.x.y + m.y.x, 1 - m.x.x + m.y.y - m.z.z, m.y.z + m.z.y}},
                                         {m.x.y - m.y.x, {m.z.x + m.x.z, m.y.z + m.z.y, 1 - m.x.x - m.y.y + m.z.z}}}};
  const auto compute_length = [](const Rotation& r) { return std::hypot(r.w, norm(r.axis)); };
  const Rotation best = std::ranges::max(rows, {}, compute_length);
  return {best.w / compute_length(best), (1 / compute_length(best)) * best.axis};
}

Pose Pose::look_at(Vec3d eye, Vec3d target, Vec3d down) {
  const Vec3d forward = normalized(target - eye);
  const Vec3d right = normalized(cross(down, forward));
  return Pose{Rotation::from_matrix({right, cross(forward, right), forward}), eye}.inverse();
}

}  // namespace rayknit
