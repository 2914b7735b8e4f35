#pragma once

#include <cmath>

#include "rayknit/scene/rgbd.h"
#include "rayknit/synthetic/courtyard.h"

namespace rayknit {

inline const RgbdSensor small_sensor{{163, 121, 150, 150, 80, 61}};

/// Renders depths in millimetres, and colours. trace(origin, direction) returns a Courtyard::Hit or nullopt.
RgbdFrame render_rgbd_frame(const Pose& world_from_camera, auto trace,
                            const Camera& camera = Camera::from(small_sensor.depth_camera)) {
  Image<std::uint16_t> depth(camera.width, camera.height);
  Photo colour(camera.width, camera.height);
  for (int i = 0; i < camera.width * camera.height; ++i) {
    const int y = i / camera.width;
    const Vec2d pixel{i % camera.width + 0.5, y + 0.5};
    const Vec3d ray = camera.is_pinhole() ? camera.paraxial().ray(pixel) : camera.ray(pixel).value();
    const std::optional<synthetic::Courtyard::Hit> hit =
        trace(world_from_camera.translation, world_from_camera.rotation * normalized(ray));
    if (!hit || hit->distance > 8) continue;
    depth.values[i] = static_cast<std::uint16_t>(std::lround(1000 * hit->distance / norm(ray)));
    const auto to_byte = [](double fraction) { return static_cast<unsigned>(255 * clamp(fraction, 0, 1)); };
    colour.values[i] = rgba(to_byte(hit->colour.x), to_byte(hit->colour.y), to_byte(hit->colour.z));
  }
  return {depth, colour};
}

/// The interior of a box centred on the origin. It contains a sphere if `sphere_radius` is positive.
struct Room {
  Vec3d half_extent{1.5, 1, 2};
  Vec3d sphere_center{0.3, 0.4, 1.2};
  double sphere_radius = 0.35;
  bool is_textured = true;

  [[nodiscard]] double compute_distance(Vec3d p) const {
    return min(min(half_extent.x - abs(p.x), half_extent.y - abs(p.y)),
               min(half_extent.z - abs(p.z), sphere_radius > 0 ? norm(p - sphere_center) - sphere_radius : 1e9));
  }

  [[nodiscard]] Vec3d compute_colour(Vec3d p) const {
    const double pattern = is_textured ? std::sin(9 * p.x + 4 * p.z) + std::sin(11 * p.y - 7 * p.z) : 0;
    return {0.5 + 0.2 * pattern, 0.5 + 0.15 * pattern, 0.3};
  }

  std::optional<synthetic::Courtyard::Hit> operator()(Vec3d origin, Vec3d ray) const {
    const auto intersect_wall = [&](double Vec3d::* axis) {
      return (std::copysign(half_extent.*axis, ray.*axis) - origin.*axis) / (ray.*axis);
    };
    double distance = min(min(intersect_wall(&Vec3d::x), intersect_wall(&Vec3d::y)), intersect_wall(&Vec3d::z));
    const double projection = dot(sphere_center - origin, ray);
    const double discriminant =
        square(sphere_radius) - dot(sphere_center - origin, sphere_center - origin) + square(projection);
    if (discriminant > 0 && projection > 0) distance = min(distance, projection - std::sqrt(discriminant));
    return synthetic::Courtyard::Hit{distance, {}, compute_colour(origin + distance * ray)};
  }
};

}  // namespace rayknit
