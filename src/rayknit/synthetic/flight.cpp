#include "rayknit/synthetic/flight.h"

#include <fmt/format.h>

#include <array>
#include <cmath>

#include "rayknit/core/noise.h"

namespace rayknit::synthetic {
namespace {

/// Interpolates white noise on an integer lattice, with a continuous gradient.
double sample_smooth_noise(std::uint64_t seed, Vec2d position, double spacing) {
  const double x = position.x / spacing, y = position.y / spacing, left = std::floor(x), top = std::floor(y);
  const auto ease = [](double t) { return t * t * (3 - 2 * t); };
  const auto interpolate_row = [&](int row) {
    const auto i = static_cast<std::int64_t>(left), j = static_cast<std::int64_t>(top) + row;
    const double value = sample_white_noise(seed, i, j);
    return value + ease(x - left) * (sample_white_noise(seed, i + 1, j) - value);
  };
  const double value = interpolate_row(0);
  return value + ease(y - top) * (interpolate_row(1) - value);
}

/// Returns a vector of approximately normal components with unit variance.
Vec3d sample_normal_vector(std::uint64_t seed, int counter) {
  const auto sample = [&](int axis) {
    return sample_white_noise(seed, counter, axis, 0) + sample_white_noise(seed, counter, axis, 1) +
           sample_white_noise(seed, counter, axis, 2);
  };
  return {sample(0), sample(1), sample(2)};
}

Pose compute_flight_pose(const FlightOptions& options, Vec2d spacing, int view_index, std::uint64_t seed) {
  constexpr double attitude_noise = 3 * degree;
  const int strip = view_index / options.photos_per_strip, step = view_index % options.photos_per_strip;
  const double heading = strip % 2 == 0 ? 1 : -1;
  const Vec3d center = Vec3d{heading * spacing.x * (step - (options.photos_per_strip - 1) / 2.),
                             spacing.y * (strip - (options.strip_count - 1) / 2.), options.altitude_m} +
                       0.01 * options.altitude_m * sample_normal_vector(seed, -1);
  const Rotation nadir = Pose::look_at({0, 0, 1}, {0, 0, 0}, {-heading, 0, 0}).rotation;
  return Pose::from_centre(Rotation::from_vector(attitude_noise * sample_normal_vector(seed, -2)) * nadir, center);
}

/// `rays` has the direction of each pixel in the camera's frame.
void render_flight_photo(const Threads& threads, const Image<Vec3d>& rays, const Pose& camera_from_world,
                         std::uint64_t seed, Flight& flight) {
  constexpr double max_exposure_change = 0.2, max_balance_change = 0.04, max_noise_level = 2;
  // The corners lose a quarter of their brightness.
  constexpr double vignetting = 0.4;
  const double exposure = 1 + max_exposure_change * sample_white_noise(seed, -3);
  const std::array gains = {exposure * (1 + max_balance_change * sample_white_noise(seed, -4)), exposure,
                            exposure * (1 + max_balance_change * sample_white_noise(seed, -5))};
  const Vec3d center = camera_from_world.centre();
  const Mat3d world_from_camera = camera_from_world.rotation.inverse().matrix();
  Photo& photo = flight.photos.emplace_back(rays.width, rays.height);
  Image<float>& depth = flight.depths.emplace_back(rays.width, rays.height);
  threads.for_each(rays.height, [&](int y) {
    for (int x = 0; x < rays.width; ++x) {
      const Vec3d ray = rays.at(x, y);
      const auto [distance, color] = flight.terrain.trace_ray(center, world_from_camera * ray);
      const double falloff = 1 - vignetting * (square(ray.x) + square(ray.y));
      const auto quantize = [&](double value, int channel) {
        const double noise = max_noise_level * sample_white_noise(seed, x, y, channel + 3);
        return static_cast<unsigned>(clamp(gains.at(channel) * falloff * value + noise + 0.5, 0., 255.));
      };
      photo.at(x, y) = rgba(quantize(color.x, 0), quantize(color.y, 1), quantize(color.z, 2));
      depth.at(x, y) = narrow(distance);
    }
  });
}

}  // namespace

Terrain::Terrain(Vec2d half_extent, double pixel_size, std::uint32_t seed)
    : half_extent_(half_extent), pixel_size_(pixel_size), seed_(seed) {
  const Vec2d center{0.42 * half_extent.x, -0.4 * half_extent.y};
  const double half_side = 25 * pixel_size, ground = get_ground_height(center);
  building_min_ = {center.x - half_side, center.y - half_side, ground - 2 * half_side};
  building_max_ = {center.x + half_side, center.y + half_side, ground + 1.5 * half_side};
  constexpr std::array<Vec2d, 9> fractions = {
      {{-0.9, -0.9}, {0.9, -0.9}, {0.9, 0.9}, {-0.9, 0.9}, {0, 0}, {-0.6, 0.1}, {0.1, 0.6}, {0.7, 0.3}, {-0.3, -0.7}}};
  constexpr std::size_t control_count = 5;
  for (const Vec2d fraction : fractions) {
    const Vec2d position{fraction.x * half_extent.x, fraction.y * half_extent.y};
    const std::size_t i = targets_.size();
    targets_.push_back({i < control_count ? fmt::format("GCP-{}", i + 1) : fmt::format("CHK-{}", i + 1 - control_count),
                        {position.x, position.y, get_ground_height(position)}});
  }
}

double Terrain::get_ground_height(Vec2d position) const {
  const double radius = 0.6 * min(half_extent_.x, half_extent_.y);
  const auto compute_hill = [&](double x, double y) {
    return 1 /
           (1 + (square(position.x - x * half_extent_.x) + square(position.y - y * half_extent_.y)) / square(radius));
  };
  return min(0.35 * radius, 40 * pixel_size_) *
         (compute_hill(-0.5, 0.4) - 0.8 * compute_hill(-0.2, -0.6) + 0.6 * compute_hill(0.7, 0.6));
}

double Terrain::get_building_distance(Vec2d position) const {
  return max(max(building_min_.x - position.x, position.x - building_max_.x),
             max(building_min_.y - position.y, position.y - building_max_.y));
}

double Terrain::get_height(Vec2d position) const {
  return get_building_distance(position) < 0 ? building_max_.z : get_ground_height(position);
}

double Terrain::sample_texture(Vec2d position) const {
  return 1 + 0.22 * sample_smooth_noise(seed_, position, 2.3 * pixel_size_) +
         0.2 * sample_smooth_noise(seed_ + 1, position, 5.9 * pixel_size_) +
         0.14 * sample_smooth_noise(seed_ + 2, position, 17 * pixel_size_);
}

Vec3d Terrain::get_color(Vec2d position) const {
  const double brightness = sample_texture(position);
  if (get_building_distance(position) < 0) return brightness * Vec3d{150, 60, 50};
  Vec3d color = brightness *
                (Vec3d{105, 115, 75} + sample_smooth_noise(seed_ + 3, position, 70 * pixel_size_) * Vec3d{22, -4, 12});
  for (const GroundTarget& target : targets_) {
    const double squared_distance = square(position.x - target.position.x) + square(position.y - target.position.y);
    if (squared_distance > square(3 * get_target_radius())) continue;
    // The edges are two pixels wide, so that one sample for each pixel does not alias them.
    const auto paint_disk = [&](double radius, double level) {
      const double opacity = clamp(0.5 + (radius - sqrt(squared_distance)) / (2 * pixel_size_), 0., 1.);
      color = color + opacity * (Vec3d{level, level, level} - color);
    };
    paint_disk(2 * get_target_radius(), 25);
    paint_disk(get_target_radius(), 200);
  }
  return color;
}

Terrain::Hit Terrain::trace_ray(Vec3d origin, Vec3d direction) const {
  const auto get_position = [&](double t) { return Vec2d{origin.x + t * direction.x, origin.y + t * direction.y}; };
  // Each iteration reduces the error by the product of the ground's slope and the ray's tangent.
  double distance = -origin.z / direction.z;
  for (int i = 0; i < 6; ++i) distance = (get_ground_height(get_position(distance)) - origin.z) / direction.z;

  const Vec3d to_min = building_min_ - origin, to_max = building_max_ - origin;
  const double roof_distance = to_max.z / direction.z;
  const double x0 = to_min.x / direction.x, x1 = to_max.x / direction.x;
  const double y0 = to_min.y / direction.y, y1 = to_max.y / direction.y;
  const double entry = max(roof_distance, max(min(x0, x1), min(y0, y1)));
  if (entry > min(distance, min(max(x0, x1), max(y0, y1)))) return {distance, get_color(get_position(distance))};
  if (entry == roof_distance) return {entry, get_color(get_position(entry))};
  const Vec3d point = origin + entry * direction;
  return {entry, sample_texture({point.x + point.y, point.z}) * Vec3d{70, 90, 150}};
}

Flight render_flight(const Threads& threads, const FlightOptions& options) {
  const double focal_length = 0.8 * options.width, pixel_size = options.altitude_m / focal_length;
  const Camera camera{CameraModel::simple_radial,
                      options.width,
                      options.height,
                      {focal_length, options.width / 2., options.height / 2., options.radial_distortion}};
  const Vec2d spacing{0.25 * options.height * pixel_size, 0.35 * options.width * pixel_size};
  Flight flight{
      {{spacing.x * options.photos_per_strip / 2, spacing.y * (options.strip_count - 1) / 2}, pixel_size, options.seed},
      pixel_size};
  flight.model.cameras[1] = camera;
  flight.model.coordinate_system.geodetic_origin = options.geodetic_origin;

  Image<Vec3d> rays(options.width, options.height);
  threads.for_each(rays.height, [&](int y) {
    for (int x = 0; x < rays.width; ++x) rays.at(x, y) = camera.ray({x + 0.5, y + 0.5}).value();
  });
  for (int i = 0; i < options.strip_count * options.photos_per_strip; ++i) {
    const std::uint32_t id = i + 1;
    const std::uint64_t seed = std::uint64_t{options.seed} << 32 | id;
    const Pose camera_from_world = compute_flight_pose(options, spacing, i, seed);
    flight.model.images.push_back({id, 1, fmt::format("flight{:04}.jpg", i), camera_from_world, {}});
    flight.gps_positions.push_back(camera_from_world.centre() + options.gps_noise_m * sample_normal_vector(seed, -6));
    render_flight_photo(threads, rays, camera_from_world, seed, flight);
  }
  return flight;
}

}  // namespace rayknit::synthetic
