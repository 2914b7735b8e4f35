#include "rayknit/sfm/mapper/reconstruction.h"

#include <algorithm>
#include <cmath>

namespace rayknit::mapping {
namespace {

/// Returns the s for which s (1 + k1 s^2 r^2 + k2 s^4 r^4) = 1, by Newton's method.
double invert_radial_distortion(Vec2d k, double squared_radius) {
  constexpr int max_iteration_count = 8;
  // This bounds the steps beyond the radius at which the distortion stops being monotonic.
  constexpr double min_derivative = 0.2;
  double scale = 1;
  for (int iteration = 0; iteration < max_iteration_count; ++iteration) {
    const double q = square(scale) * squared_radius;
    const double step = (scale * (1 + q * (k.x + q * k.y)) - 1) / max(1 + q * (3 * k.x + 5 * q * k.y), min_derivative);
    scale = clamp(scale - step, 0.25, 4.);
    // Convergence is quadratic, so the remaining error is below 1e-8.
    if (abs(step) < 1e-4) break;
  }
  return scale;
}

}  // namespace

int Reconstruction::count_registered_images() const {
  return static_cast<int>(
      std::ranges::count_if(poses, [](const std::optional<Pose>& pose) { return pose.has_value(); }));
}

std::vector<int> Reconstruction::count_camera_uses() const {
  std::vector<int> counts(cameras.size());
  for (std::size_t i = 0; i < poses.size(); ++i) counts[camera_indices[i]] += poses[i] ? 1 : 0;
  return counts;
}

void Reconstruction::unregister_image(int image, UnregisteredReason reason) {
  poses[image].reset();
  reasons[image] = reason;
}

EstimatedCamera& Reconstruction::detach_camera(int image) {
  EstimatedCamera camera = get_camera(image);
  camera.has_free_principal_point = false;
  camera_indices[image] = static_cast<int>(cameras.size());
  return cameras.emplace_back(std::move(camera));
}

ImageGeometry::ImageGeometry(const ProblemImage& image, const Camera& camera,
                             const std::optional<Pose>& camera_from_world)
    : is_registered(camera_from_world.has_value()),
      world_from_camera(camera_from_world.value_or(Pose{}).rotation.inverse().matrix()),
      center(camera_from_world.value_or(Pose{}).centre()),
      pixel_angle(image.pixel_size / camera.paraxial().fx),
      image_(&image),
      camera_(&camera),
      principal_point_{camera.paraxial().cx, camera.paraxial().cy},
      inverse_focal_length_{1 / camera.paraxial().fx, 1 / camera.paraxial().fy} {
  if (camera.model == CameraModel::simple_pinhole || camera.model == CameraModel::pinhole)
    radial_coefficients_ = {0, 0};
  if (camera.model == CameraModel::simple_radial) radial_coefficients_ = {camera.parameters[3], 0};
  if (camera.model == CameraModel::radial) radial_coefficients_ = {camera.parameters[3], camera.parameters[4]};
}

Vec3d ImageGeometry::compute_bearing(int keypoint) const {
  const Vec2d pixel = image_->get_pixel(keypoint);
  const Vec2d p{(pixel.x - principal_point_.x) * inverse_focal_length_.x,
                (pixel.y - principal_point_.y) * inverse_focal_length_.y};
  if (radial_coefficients_) {
    const double scale = invert_radial_distortion(*radial_coefficients_, squared_norm(p));
    return normalized(Vec3d{scale * p.x, scale * p.y, 1});
  }
  if (camera_->model == CameraModel::equirectangular)
    return {std::cos(p.y) * std::sin(p.x), std::sin(p.y), std::cos(p.y) * std::cos(p.x)};
  // A keypoint without a ray gets a wrong one, and so becomes an outlier.
  return normalized(camera_->ray(pixel).value_or(Vec3d{p.x, p.y, 1}));
}

std::vector<ImageGeometry> make_image_geometries(const Problem& problem, const Reconstruction& reconstruction) {
  std::vector<ImageGeometry> geometries;
  geometries.reserve(problem.images.size());
  for (int i = 0; i < problem.get_image_count(); ++i)
    geometries.emplace_back(problem.images[i], reconstruction.get_camera(i).camera, reconstruction.poses[i]);
  return geometries;
}

}  // namespace rayknit::mapping
