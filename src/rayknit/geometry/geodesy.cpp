#include "rayknit/geometry/geodesy.h"

#include "rayknit/geometry/pose.h"

namespace rayknit {
namespace {

constexpr double wgs84_equator_radius_m = 6378137;
constexpr double wgs84_flattening = 1 / 298.257223563;
constexpr double wgs84_eccentricity_squared = wgs84_flattening * (2 - wgs84_flattening);

Vec3d compute_ellipsoid_normal(Vec3d position) {
  const double latitude = position.x * degree;
  const double longitude = position.y * degree;
  return {std::cos(latitude) * std::cos(longitude), std::cos(latitude) * std::sin(longitude), std::sin(latitude)};
}

double compute_prime_vertical_radius(double latitude_sine) {
  return wgs84_equator_radius_m / sqrt(1 - wgs84_eccentricity_squared * square(latitude_sine));
}

Vec3d convert_to_ecef(Vec3d position) {
  const Vec3d up = compute_ellipsoid_normal(position);
  const double radius = compute_prime_vertical_radius(up.z);
  return (radius + position.z) * up - Vec3d{0, 0, wgs84_eccentricity_squared * radius * up.z};
}

Mat3d compute_ecef_from_enu(Vec3d origin) {
  const Vec3d up = compute_ellipsoid_normal(origin);
  const Vec3d east{-std::sin(origin.y * degree), std::cos(origin.y * degree), 0};
  return {east, cross(up, east), up};
}

}  // namespace

Vec3d convert_to_enu(Vec3d origin, Vec3d position) {
  return transposed(compute_ecef_from_enu(origin)) * (convert_to_ecef(position) - convert_to_ecef(origin));
}

Vec3d convert_to_geodetic(Vec3d origin, Vec3d enu) {
  // Each iteration multiplies the error by the squared eccentricity, which is 0.0067.
  constexpr int iteration_count = 7;
  const Vec3d ecef = convert_to_ecef(origin) + compute_ecef_from_enu(origin) * enu;
  // The normal through the point starts on the polar axis, and its length is the radius plus the height.
  Vec3d normal = ecef;
  double radius = 0;
  for (int i = 0; i < iteration_count; ++i) {
    const double latitude_sine = normal.z / norm(normal);
    radius = compute_prime_vertical_radius(latitude_sine);
    normal.z = ecef.z + wgs84_eccentricity_squared * radius * latitude_sine;
  }
  return {std::atan2(normal.z, std::hypot(normal.x, normal.y)) / degree, std::atan2(normal.y, normal.x) / degree,
          norm(normal) - radius};
}

}  // namespace rayknit
