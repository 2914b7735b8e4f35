#include "rayknit/synthetic/world.h"

#include <cmath>
#include <limits>

#include "rayknit/core/noise.h"

namespace rayknit::synthetic {
namespace {

constexpr double no_intersection = std::numeric_limits<double>::infinity();

std::int64_t get_cell_index(double x) {
  const auto truncated = static_cast<std::int64_t>(x);
  return truncated - (x < static_cast<double>(truncated) ? 1 : 0);
}

double get_cell_offset(double x) { return x - static_cast<double>(get_cell_index(x)); }

Vec3d mix_colors(Vec3d a, Vec3d b, double fraction) { return a + clamp(fraction, 0., 1.) * (b - a); }

/// Interpolates white noise on an integer lattice trilinearly.
double sample_value_noise(std::uint64_t seed, Vec3d p) {
  const auto interpolate_x = [&](int j, int k) {
    const double left = sample_white_noise(seed, get_cell_index(p.x), get_cell_index(p.y) + j, get_cell_index(p.z) + k);
    return left + get_cell_offset(p.x) * (sample_white_noise(seed, get_cell_index(p.x) + 1, get_cell_index(p.y) + j,
                                                             get_cell_index(p.z) + k) -
                                          left);
  };
  const auto interpolate_y = [&](int k) {
    return std::lerp(interpolate_x(0, k), interpolate_x(1, k), get_cell_offset(p.y));
  };
  return std::lerp(interpolate_y(0), interpolate_y(1), get_cell_offset(p.z));
}

/// Returns the colour of a texture of blocks in staggered rows, with a random shade for each and joints between them.
Vec3d sample_masonry(std::uint64_t seed, Vec3d block, Vec3d joint, Vec2d size_m, Vec2d position_m) {
  const double v = position_m.y / size_m.y;
  const double u = position_m.x / size_m.x + 0.5 * static_cast<double>(get_cell_index(v));
  const double shade = sample_white_noise(seed, get_cell_index(u), get_cell_index(v));
  const double hue_offset = sample_white_noise(seed, get_cell_index(u), get_cell_index(v), 1);
  const double to_joint_m =
      min((0.5 - abs(get_cell_offset(u) - 0.5)) * size_m.x, (0.5 - abs(get_cell_offset(v) - 0.5)) * size_m.y);
  return mix_colors(joint, (1 + 0.18 * shade) * block + 0.04 * hue_offset * Vec3d{1, 0.3, -0.5},
                    to_joint_m / 0.012 - 0.3);
}

/// The interval of a ray's parameter that lies inside a convex solid.
struct RayInterval {
  double t_min = -no_intersection;
  double t_max = no_intersection;

  void clip_to_slab(double origin, double direction, double half_extent) {
    const double a = (-half_extent - origin) / direction;
    const double b = (half_extent - origin) / direction;
    t_min = max(min(a, b), t_min);
    t_max = min(max(a, b), t_max);
  }

  void clip_to_sphere(Vec3d origin, Vec3d direction, double radius) {
    const double middle = -dot(origin, direction) / dot(direction, direction);
    const double discriminant = square(middle) - (dot(origin, origin) - square(radius)) / dot(direction, direction);
    t_min = discriminant < 0 ? no_intersection : max(middle - sqrt(discriminant), t_min);
    t_max = discriminant < 0 ? -no_intersection : min(middle + sqrt(discriminant), t_max);
  }

  /// Returns the parameter at which the ray enters the solid.
  [[nodiscard]] double get_entry() const { return t_min > 0 && t_min <= t_max ? t_min : no_intersection; }
};

/// A cubic lattice within a ball. Half of its cells contain a sphere of leaves at a random position.
struct Crown {
  /// In units of the spacing.
  static constexpr double leaf_radius = 0.4;

  std::uint64_t seed;
  double radius, spacing;

  /// Returns the centre of the sphere in the cell that contains `p`.
  [[nodiscard]] std::optional<Vec3d> find_leaf_centre(Vec3d p) const {
    const Vec3d cell{std::floor(p.x / spacing), std::floor(p.y / spacing), std::floor(p.z / spacing)};
    const auto sample_cell = [&](std::uint64_t stream) {
      return sample_white_noise(seed + stream, get_cell_index(cell.x), get_cell_index(cell.y), get_cell_index(cell.z));
    };
    if (sample_cell(0) < 0) return {};
    const Vec3d jitter = (0.5 - leaf_radius) * Vec3d{sample_cell(1), sample_cell(2), sample_cell(3)};
    const Vec3d centre = spacing * (cell + Vec3d{0.5, 0.5, 0.5} + jitter);
    return norm(centre) + leaf_radius * spacing < radius ? std::optional(centre) : std::nullopt;
  }

  /// Visits the cells along the ray in order.
  [[nodiscard]] double intersect(Vec3d origin, Vec3d direction) const {
    RayInterval bounds;
    bounds.clip_to_sphere(origin, direction, radius);
    const double step = 1e-6 * spacing / norm(direction);
    double t = max(bounds.t_min, 0.);
    while (t < bounds.t_max) {
      const Vec3d p = origin + t * direction;
      if (const std::optional<Vec3d> centre = find_leaf_centre(p)) {
        RayInterval leaf;
        leaf.clip_to_sphere(origin - *centre, direction, leaf_radius * spacing);
        if (leaf.get_entry() < no_intersection) return leaf.get_entry();
      }
      const auto compute_exit = [&](double position, double velocity) {
        const double offset = get_cell_offset(position / spacing);
        return velocity == 0 ? no_intersection : spacing * (velocity > 0 ? 1 - offset : offset) / abs(velocity);
      };
      t += min(compute_exit(p.x, direction.x), min(compute_exit(p.y, direction.y), compute_exit(p.z, direction.z)));
      t += step;
    }
    return no_intersection;
  }
};

}  // namespace

void World::add_solid(Shape shape, Material material, Vec3d tint, Vec3d centre, Vec3d half_extent,
                      Vec3d rotation_vector) {
  solids_.push_back({shape, material, tint, centre, half_extent, Rotation::from_vector(-rotation_vector).matrix()});
}

double World::intersect_solid(const Solid& solid, Vec3d origin, Vec3d direction) const {
  const Vec3d o = solid.solid_from_world * origin;
  const Vec3d d = solid.solid_from_world * direction;
  if (solid.shape == Shape::crown) return Crown{seed_, solid.half_extent.x, solid.half_extent.y}.intersect(o, d);
  RayInterval interval;
  if (solid.shape == Shape::sphere) {
    interval.clip_to_sphere(o, d, solid.half_extent.x);
  } else if (solid.shape == Shape::cylinder) {
    interval.clip_to_sphere({o.x, 0, o.z}, {d.x, 0, d.z}, solid.half_extent.x);
    interval.clip_to_slab(o.y, d.y, solid.half_extent.y);
  } else {
    interval.clip_to_slab(o.x, d.x, solid.half_extent.x);
    interval.clip_to_slab(o.y, d.y, solid.half_extent.y);
    interval.clip_to_slab(o.z, d.z, solid.half_extent.z);
  }
  return interval.get_entry();
}

World::Intersection World::find_first_intersection(Vec3d origin, Vec3d direction, double max_distance) const {
  Intersection nearest{nullptr, max_distance};
  const Vec3d unit_direction = normalized(direction);
  for (const Solid& solid : solids_) {
    const Vec3d offset = origin - solid.centre;
    const bool is_outside_bounds =
        dot(offset, offset) - square(dot(offset, unit_direction)) > dot(solid.half_extent, solid.half_extent);
    if (is_outside_bounds) continue;
    const double distance = intersect_solid(solid, offset, direction);
    if (distance < nearest.distance) nearest = {&solid, distance};
  }
  return nearest;
}

bool World::is_occluded(Vec3d from, Vec3d to) const {
  return find_first_intersection(from, to - from, 1 - 1e-6).solid != nullptr;
}

Vec3d World::compute_albedo(const Solid& solid, Vec3d p) const {
  const Vec3d q = p + solid.centre;
  const double fine_noise = sample_value_noise(seed_, 38. * q) + 0.8 * sample_value_noise(seed_ + 1, 11. * q);
  const double coarse_noise = sample_value_noise(seed_ + 2, 2.7 * q);
  const double brightness = 1 + 0.11 * fine_noise + 0.07 * coarse_noise;
  switch (solid.material) {
    case Material::paving:
      return brightness * sample_masonry(seed_, solid.tint, {0.25, 0.27, 0.18}, {0.7, 0.45}, {p.x, p.z});
    case Material::brick:
      return brightness * sample_masonry(seed_, solid.tint, {0.72, 0.69, 0.62}, {0.36, 0.14}, {p.x + p.z, p.y});
    case Material::plaster: return (1 + 0.015 * fine_noise + 0.02 * coarse_noise) * solid.tint;
    case Material::marble: {
      const double vein = abs(std::sin(5 * (q.x + q.y + q.z) + 5 * coarse_noise + 0.7 * fine_noise));
      return (1 + 0.07 * fine_noise) * mix_colors(0.7 * solid.tint, solid.tint, 3 * vein);
    }
    case Material::wood:
      return (brightness + 0.12 * std::sin(60 * p.y + 8 * coarse_noise + 2 * fine_noise)) * solid.tint;
    case Material::grass: return (1 + 0.3 * sample_value_noise(seed_ + 3, 25. * q) + 0.05 * fine_noise) * solid.tint;
    case Material::leaves: return (1 + 0.4 * sample_value_noise(seed_ + 3, 12. * q)) * solid.tint;
    case Material::mosaic: break;
  }
  return (brightness + 0.25 * sample_white_noise(seed_, get_cell_index(14 * p.x), get_cell_index(14 * p.y),
                                                 get_cell_index(14 * p.z))) *
         solid.tint;
}

std::optional<World::Hit> World::trace_ray(Vec3d origin, Vec3d direction) const {
  const auto [solid, distance] = find_first_intersection(origin, direction, no_intersection);
  if (solid == nullptr) return std::nullopt;
  const Vec3d point = origin + distance * direction;
  const Vec3d p = solid->solid_from_world * (point - solid->centre);

  const auto get_face_normal = [](double coordinate, double half_extent) {
    return abs(coordinate) > half_extent - 1e-9 ? coordinate / half_extent : 0.;
  };
  Vec3d outward = p;
  if (solid->shape == Shape::box)
    outward = {get_face_normal(p.x, solid->half_extent.x), get_face_normal(p.y, solid->half_extent.y),
               get_face_normal(p.z, solid->half_extent.z)};
  if (solid->shape == Shape::cylinder)
    outward = get_face_normal(p.y, solid->half_extent.y) != 0 ? Vec3d{0, p.y, 0} : Vec3d{p.x, 0, p.z};
  if (solid->shape == Shape::crown)
    outward = p - Crown{seed_, solid->half_extent.x, solid->half_extent.y}.find_leaf_centre(p).value_or(Vec3d{0, 0, 0});
  const Vec3d normal = transposed(solid->solid_from_world) * normalized(outward);

  const Vec3d sun = normalized(Vec3d{0.25, -0.72, -0.65});
  const double sun_cosine = dot(normal, sun);
  const bool is_lit =
      sun_cosine > 0 && find_first_intersection(point + 1e-6 * normal, sun, no_intersection).solid == nullptr;
  const Vec3d light =
      (0.55 - 0.08 * normal.y) * Vec3d{0.95, 0.98, 1.08} + (is_lit ? 0.55 * sun_cosine : 0.) * Vec3d{1.05, 1, 0.88};
  const Vec3d colour = compute_albedo(*solid, p);
  return Hit{distance, normal, {colour.x * light.x, colour.y * light.y, colour.z * light.z}, solid->material};
}

}  // namespace rayknit::synthetic
