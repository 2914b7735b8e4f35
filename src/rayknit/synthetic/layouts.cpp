#include "rayknit/synthetic/layouts.h"

#include <cmath>

#include "rayknit/core/noise.h"
#include "rayknit/synthetic/courtyard.h"

namespace rayknit::synthetic {
namespace {

constexpr Vec3d grass_tint{0.36, 0.50, 0.22};
constexpr Vec3d paving_tint{0.66, 0.61, 0.53};
constexpr Vec3d brick_tint{0.66, 0.33, 0.23};

void add_ground(World& world, World::Material material, Vec3d tint) {
  world.add_solid(World::Shape::box, material, tint, {0, 0.5, 0}, {40, 0.5, 40});
}

/// The wall has all of the sparse points, and is over three times as far away as the nearest grass.
World make_lawn(std::uint32_t seed) {
  World world(seed);
  add_ground(world, World::Material::grass, grass_tint);
  world.add_solid(World::Shape::box, World::Material::brick, brick_tint, {0, -1, 9.5}, {40, 1, 0.5});
  return world;
}

World make_grove(std::uint32_t seed) {
  using enum World::Shape;
  using enum World::Material;
  World world(seed);
  add_ground(world, paving, paving_tint);
  for (const auto& [position, radius] :
       {std::pair(Vec3d{-1.4, -3, 0.3}, 1.3), {{1.6, -2.2, -1.2}, 1}, {{1.1, -3.5, 1.3}, 0.8}}) {
    world.add_solid(crown, leaves, {0.30, 0.50, 0.20}, position, {radius, 0.2, 0}, {0.6, 0.3, 0.5});
    world.add_solid(cylinder, wood, {0.35, 0.25, 0.17}, {position.x, position.y / 2, position.z},
                    {0.08, -position.y / 2, 0.08});
  }
  return world;
}

World make_studio(std::uint32_t seed) {
  using enum World::Shape;
  using enum World::Material;
  World world(seed, {0.5, 0.5, 0.5});
  world.add_solid(box, brick, brick_tint, {0, -0.5, 0}, {0.9, 0.5, 0.7}, {0, 0.4, 0});
  world.add_solid(sphere, mosaic, {0.95, 0.72, 0.20}, {0.35, -1.45, 0}, {0.45, 0, 0});
  world.add_solid(cylinder, wood, {0.70, 0.48, 0.25}, {-0.55, -1.5, 0}, {0.15, 0.5, 0.15});
  return world;
}

World make_square(std::uint32_t seed) {
  using enum World::Shape;
  using enum World::Material;
  World world(seed);
  add_ground(world, paving, paving_tint);
  world.add_solid(box, mosaic, {0.75, 0.40, 0.25}, {-1, -0.4, 0.3}, {0.7, 0.4, 0.5}, {0, 0.4, 0});
  world.add_solid(sphere, mosaic, {0.18, 0.40, 0.78}, {1.1, -0.3, -0.4}, {0.6, 0, 0});
  world.add_solid(box, mosaic, brick_tint, {4.5, -0.8, 2.5}, {1.5, 0.8, 1});
  return world;
}

struct CameraPlacement {
  Vec3d eye, target;
  Vec3d down{0, 1, 0};
};

/// Returns a camera that looks straight down from one of two flight lines. `position` is from -0.5 to 0.5 along them.
CameraPlacement place_aerial_camera(double altitude, double position, int line_index) {
  const Vec3d target{0.5 * altitude * position, 0, 0.12 * altitude * (line_index - 0.5)};
  return {target - Vec3d{0, altitude, 0}, target, {0, 0, -1}};
}

CameraPlacement place_camera(SceneKind kind, int view_index, int view_count) {
  const auto compute_position = [](int index, int count) { return (index + 0.5) / count - 0.5; };
  const double position = compute_position(view_index, view_count);
  const int row_index = view_index % 2;
  const auto place_on_arc = [&](double arc_angle, double radius, double height, Vec3d target) -> CameraPlacement {
    const double angle = arc_angle * position;
    return {{radius * std::sin(angle), -height - 0.4 * row_index, target.z - radius * std::cos(angle)}, target};
  };
  switch (kind) {
    case SceneKind::lawn: return {{2.5 * position, -1.3 - 0.2 * row_index, 0}, {position, 0, 7}};
    case SceneKind::foliage: return place_aerial_camera(10, position, row_index);
    case SceneKind::backdrop: return place_on_arc(1, 4.5, 2.6, {0, -0.9, 0});
    case SceneKind::two_altitudes: {
      const int low_count = view_count - view_count / 4;
      return view_index < low_count
                 ? place_aerial_camera(5, compute_position(view_index, low_count), row_index)
                 : place_aerial_camera(15, compute_position(view_index - low_count, view_count - low_count), row_index);
    }
    // The cameras stay inside the courtyard's walls.
    case SceneKind::wide_baseline: return place_on_arc(1.92, 4.8, 1.8, {0, -1, 1.2});
    default: return place_on_arc(0.7, 6.5, 1.8, {0, -1, 1.2});
  }
}

}  // namespace

World make_world(const SyntheticOptions& options) {
  switch (options.kind) {
    case SceneKind::lawn: return make_lawn(options.seed);
    case SceneKind::foliage: return make_grove(options.seed);
    case SceneKind::backdrop: return make_studio(options.seed);
    case SceneKind::two_altitudes: return make_square(options.seed);
    default: return Courtyard(options.seed, options.kind);
  }
}

Pose compute_camera_pose(const SyntheticOptions& options, int view_index) {
  const auto sample_jitter = [&](int sample_index) {
    return Vec3d{sample_white_noise(options.seed, view_index, sample_index, 0),
                 sample_white_noise(options.seed, view_index, sample_index, 1),
                 sample_white_noise(options.seed, view_index, sample_index, 2)};
  };
  const auto [eye, target, down] = place_camera(options.kind, view_index, static_cast<int>(options.cameras.size()));
  return Pose::look_at(eye + 0.05 * sample_jitter(0), target + 0.1 * sample_jitter(1), down + 0.03 * sample_jitter(2));
}

}  // namespace rayknit::synthetic
