#include "rayknit/synthetic/courtyard.h"

#include <numbers>

#include "rayknit/core/noise.h"

namespace rayknit::synthetic {

Courtyard::Courtyard(std::uint32_t seed, SceneKind kind) : World(seed) {
  using enum Shape;
  using enum Material;
  auto sample_jitter = [&, draw_count = 0](double size) mutable {
    return size * sample_white_noise(seed, ++draw_count);
  };
  const Vec3d ivory{0.90, 0.86, 0.78};

  add_solid(box, paving, {0.66, 0.61, 0.53}, {0, 0.5, -2}, {6, 0.5, 8});
  add_solid(box, brick, {0.66, 0.33, 0.23}, {0, -3, 3.7}, {6, 3, 0.5});
  add_solid(box, plaster, {0.88, 0.72, 0.45}, {-4.7, -3, -2}, {0.5, 3, 8});
  add_solid(box, brick, {0.55, 0.53, 0.47}, {4.7, -3, -2}, {0.5, 3, 8});
  add_solid(box, wood, {0.20, 0.42, 0.52}, {-4.2, -1.05, 1.6}, {0.06, 1.05, 0.55});

  for (const int step : {0, 1, 2}) {
    add_solid(box, marble, ivory, {0, -0.075 - 0.15 * step, 2.2}, {2.1 - 0.22 * step, 0.075, 1.5 - 0.22 * step});
  }
  for (const double x : {-1.35, -0.55, 0.55, 1.35}) {
    add_solid(cylinder, marble, ivory, {x, -1.3, 1.45}, {0.14, 0.85, 0.14});
    add_solid(box, marble, ivory, {x, -2.19, 1.45}, {0.2, 0.05, 0.2});
  }
  add_solid(box, marble, ivory, {0, -2.37, 2.2}, {1.65, 0.13, 1.0});
  for (const double side : {-1., 1.}) {
    add_solid(box, brick, {0.30, 0.50, 0.45}, {0.88 * side, -2.72, 2.2}, {0.95, 0.05, 1.1}, {0, 0, 0.26 * side});
  }
  add_solid(cylinder, marble, {0.45, 0.45, 0.50}, {0, -0.7, 2.1}, {0.25, 0.25, 0.25});
  add_solid(sphere, mosaic, {0.95, 0.72, 0.20}, {0, -1.33, 2.1}, {0.4, 0, 0});

  add_solid(sphere, mosaic, {0.18, 0.40, 0.78}, {-1.35 + sample_jitter(0.2), -0.45, -0.5 + sample_jitter(0.2)},
            {0.45, 0, 0});
  add_solid(sphere, marble, {0.78, 0.25, 0.20}, {-0.35 + sample_jitter(0.15), -0.2, -1.1 + sample_jitter(0.2)},
            {0.2, 0, 0});
  add_solid(box, wood, {0.70, 0.48, 0.25}, {1.6, -0.35, -0.35}, {0.4, 0.35, 0.4}, {0, 0.5 + sample_jitter(0.3), 0});
  add_solid(box, wood, {0.60, 0.36, 0.20}, {1.6, -0.92, -0.35}, {0.24, 0.22, 0.24}, {0, sample_jitter(0.5), 0});
  for (const double side : {-1., 1.}) {
    const Vec3d base{2.8 * side + sample_jitter(0.15), 0, 1.2 + sample_jitter(0.3)};
    add_solid(cylinder, mosaic, {0.75, 0.40, 0.25}, base + Vec3d{0, -0.2, 0}, {0.27, 0.2, 0.27});
    add_solid(cylinder, wood, {0.35, 0.25, 0.17}, base + Vec3d{0, -0.85, 0}, {0.03, 0.5, 0.03});
    add_solid(sphere, mosaic, {0.27, 0.52, 0.22}, base + Vec3d{0, -1.7, 0}, {0.42, 0, 0});
  }
  if (kind == SceneKind::curved) add_curved_objects();
  if (kind == SceneKind::thin) add_thin_objects();
}

void Courtyard::add_curved_objects() {
  using enum Shape;
  const Material smooth = Material::plaster;
  add_solid(sphere, smooth, {0.85, 0.83, 0.78}, {0.2, -0.7, 0}, {0.75, 0, 0});
  add_solid(cylinder, smooth, {0.72, 0.50, 0.40}, {-1.9, -0.9, 0.3}, {0.55, 0.9, 0.55});
  add_solid(sphere, smooth, {0.72, 0.50, 0.40}, {-1.9, -1.8, 0.3}, {0.55, 0, 0});
  add_solid(cylinder, smooth, {0.55, 0.65, 0.70}, {1.7, -1.55, 0.2}, {0.4, 0.7, 0.4}, {0.3, 0, 1.1});
}

void Courtyard::add_thin_objects() {
  constexpr double horizontal = std::numbers::pi / 2;
  const auto add_rod = [&](Vec3d tint, Vec3d centre, double radius, double half_length, double tilt) {
    add_solid(Shape::cylinder, Material::wood, tint, centre, {radius, half_length, radius}, {0, 0, tilt});
  };
  // In an image 960 pixels wide, the bars are 3 to 11 pixels wide.
  for (int i = 0; i < 9; ++i) add_rod({0.25, 0.27, 0.30}, {0.45 * (i - 4), -0.55, -1.5}, 0.007 + 0.002 * i, 0.55, 0);
  add_rod({0.50, 0.33, 0.20}, {0, -1.1, -1.5}, 0.02, 1.9, horizontal);
  for (const double side : {-1., 1.}) add_rod({0.80, 0.78, 0.70}, {0.9 * side, -1.6, 0.3}, 0.015, 1.8, 0.6 * side);
}

}  // namespace rayknit::synthetic
