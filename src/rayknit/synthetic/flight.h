#pragma once

// A survey flight over known terrain. The world frame is east, north and up, in meters.

#include <string>
#include <vector>

#include "rayknit/core/threads.h"
#include "rayknit/scene/image.h"
#include "rayknit/scene/model.h"

namespace rayknit::synthetic {

/// Strips run east and west, with 75% forward overlap and 65% side overlap, centered on the origin.
struct FlightOptions {
  int strip_count = 4, photos_per_strip = 5;
  int width = 400, height = 300;
  double altitude_m = 50;
  /// The lens's coefficient k1. With zero, the camera is a pinhole.
  double radial_distortion = -0.06;
  /// The standard deviation of the GPS positions along each axis.
  double gps_noise_m = 2;
  /// The latitude, longitude and height of the world's origin. UTM grid north is a degree from true north there.
  Vec3d geodetic_origin{46.95, 7.6, 540};
  std::uint32_t seed = 0;
};

/// A white disk on a black one, on the ground.
struct GroundTarget {
  /// The names of check points start with "CHK".
  std::string name;
  Vec3d position;
};

/// Textured hills with ground targets and one building, whose colors do not depend on the viewpoint.
class Terrain {
 public:
  /// `half_extent` is that of the area that several photos show. `pixel_size` is the scale of the finest texture.
  Terrain(Vec2d half_extent, double pixel_size, std::uint32_t seed);

  /// These describe the highest surface at a position. Color channels are from 0 to 255.
  [[nodiscard]] double get_height(Vec2d position) const;
  [[nodiscard]] Vec3d get_color(Vec2d position) const;
  /// Returns the horizontal distance from the building's walls, which is negative on its roof.
  [[nodiscard]] double get_building_distance(Vec2d position) const;

  struct Hit {
    /// The point is origin + distance * direction.
    double distance;
    Vec3d color;
  };
  /// The ray must start above the terrain, and descend more steeply than any slope of the hills.
  [[nodiscard]] Hit trace_ray(Vec3d origin, Vec3d direction) const;

  [[nodiscard]] Vec2d get_half_extent() const { return half_extent_; }
  /// Returns five control points, at the corners and the center, and four check points.
  [[nodiscard]] const std::vector<GroundTarget>& get_targets() const { return targets_; }
  /// Returns the radius of a target's white disk. The black one has twice that.
  [[nodiscard]] double get_target_radius() const { return 3 * pixel_size_; }

 private:
  [[nodiscard]] double get_ground_height(Vec2d position) const;
  [[nodiscard]] double sample_texture(Vec2d position) const;

  Vec2d half_extent_;
  double pixel_size_;
  std::uint32_t seed_;
  /// The building's corners. Its roof is at `building_max_.z`.
  Vec3d building_min_{}, building_max_{};
  std::vector<GroundTarget> targets_;
};

/// Each photo has vignetting, sensor noise, and its own exposure and white balance.
struct Flight {
  Terrain terrain;
  /// The footprint of a pixel at the origin's height.
  double ground_sample_distance_m;
  /// The true cameras, without points.
  Model model = {};
  std::vector<Photo> photos = {};
  /// The true z coordinate at each pixel of each photo.
  std::vector<Image<float>> depths = {};
  /// The cameras' centers with noise.
  std::vector<Vec3d> gps_positions = {};
};

Flight render_flight(const Threads& threads, const FlightOptions& options = {});

}  // namespace rayknit::synthetic
