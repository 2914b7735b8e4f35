#pragma once

#include <array>
#include <span>

#include "rayknit/mesh/texture/views.h"
#include "rayknit/scene/mesh.h"

namespace rayknit::texturing {

struct BoundingSphere {
  Vec3f center;
  float radius;
};

/// `vertices` is not empty.
inline BoundingSphere compute_bounding_sphere(std::span<const MeshVertex> vertices) {
  Vec3f lower = vertices.front().position, upper = lower;
  for (const auto& [position, color] : vertices) {
    lower = {min(lower.x, position.x), min(lower.y, position.y), min(lower.z, position.z)};
    upper = {max(upper.x, position.x), max(upper.y, position.y), max(upper.z, position.z)};
  }
  return {0.5f * (lower + upper), 0.5f * norm(upper - lower)};
}

/// The field of view of a photo, in positions relative to a mesh's origin.
struct Frustum {
  Vec3f apex;
  std::array<Vec3f, 4> inward_normals{};

  Frustum(const TextureView& view, Vec3d origin) : apex(cast<float>(view.camera_from_world.centre() - origin)) {
    const Pinhole& camera = view.camera;
    const Vec3d first_ray = camera.ray({0, 0}), last_ray = camera.ray({1. * camera.width, 1. * camera.height});
    const Rotation world_from_camera = view.camera_from_world.rotation.inverse();
    const auto to_world_normal = [&](Vec3d normal) { return cast<float>(world_from_camera * normalized(normal)); };
    inward_normals = {to_world_normal({1, 0, -first_ray.x}), to_world_normal({-1, 0, last_ray.x}),
                      to_world_normal({0, 1, -first_ray.y}), to_world_normal({0, -1, last_ray.y})};
  }

  /// Returns whether `position` is inside all four planes, after each is moved outwards by `margin`.
  [[nodiscard]] bool is_within(Vec3f position, float margin) const {
    const Vec3f offset = position - apex;
    const auto& [left, right, top, bottom] = inward_normals;
    return min(min(dot(left, offset), dot(right, offset)), min(dot(top, offset), dot(bottom, offset))) > -margin;
  }
};

}  // namespace rayknit::texturing
