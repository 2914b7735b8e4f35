#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "rayknit/geometry/pose.h"

namespace rayknit::synthetic {

/// Sunlit solids with procedural textures, for ray tracing. Lengths are in metres, y points down, and the ground is at
/// y = 0.
class World {
 public:
  /// A `crown` is a ball that is loosely filled with small spheres of leaves.
  enum class Shape { box, sphere, cylinder, crown };
  /// The texture of `grass` is so fine that it nearly vanishes in a reduced image.
  enum class Material { paving, brick, plaster, marble, wood, mosaic, grass, leaves };

  struct Hit {
    /// The point is origin + distance * direction.
    double distance;
    Vec3d normal;
    /// The red, green and blue intensities, from 0 to about 1.
    Vec3d colour;
    Material material = Material::plaster;
  };

  /// `seed` changes the textures. A ray that hits nothing has `background_colour`.
  explicit World(std::uint32_t seed, Vec3d background_colour = {0.55, 0.7, 0.92})
      : seed_(seed), background_colour_(background_colour) {}

  /// `half_extent` is along the solid's local axes. Its x is the radius of a sphere, a cylinder or a crown, and its y
  /// the spacing of a crown's leaves.
  void add_solid(Shape shape, Material material, Vec3d tint, Vec3d centre, Vec3d half_extent,
                 Vec3d rotation_vector = {0, 0, 0});

  /// Returns the first hit.
  [[nodiscard]] std::optional<Hit> trace_ray(Vec3d origin, Vec3d direction) const;
  [[nodiscard]] bool is_occluded(Vec3d from, Vec3d to) const;
  [[nodiscard]] Vec3d get_background_colour() const { return background_colour_; }

 private:
  struct Solid {
    Shape shape;
    Material material;
    Vec3d tint;
    Vec3d centre;
    Vec3d half_extent;
    Mat3d solid_from_world;
  };

  struct Intersection {
    const Solid* solid = nullptr;
    double distance = 0;
  };

  [[nodiscard]] Intersection find_first_intersection(Vec3d origin, Vec3d direction, double max_distance) const;
  [[nodiscard]] double intersect_solid(const Solid& solid, Vec3d origin, Vec3d direction) const;
  [[nodiscard]] Vec3d compute_albedo(const Solid& solid, Vec3d point) const;

  std::uint32_t seed_;
  Vec3d background_colour_;
  std::vector<Solid> solids_;
};

}  // namespace rayknit::synthetic
