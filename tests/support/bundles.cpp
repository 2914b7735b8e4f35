#include "support/bundles.h"

#include <algorithm>

namespace rayknit {
namespace {

Vec2d project_observation(const Bundle& bundle, const BundleObservation& observation) {
  const BundleImage& image = bundle.images[observation.image];
  const BundleCamera& camera = bundle.cameras[image.camera];
  return project(camera.model, camera.parameters.data(),
                 bundle.camera_from_world(image) * bundle.points[observation.point])
      .position;
}

}  // namespace

Bundle BundleGenerator::make_orbit_bundle(const std::vector<Camera>& cameras, int point_count) {
  Bundle bundle;
  const int camera_count = static_cast<int>(cameras.size());
  for (int i = 0; i < camera_count; ++i) {
    const double angle = 2. * i / camera_count;
    const Vec3d center = Vec3d{8 * std::sin(angle), 0, -8 * std::cos(angle)} + sample_normal_vector(1);
    bundle.cameras.push_back({cameras[i]});
    bundle.frames.push_back(
        {Pose::look_at(center, sample_normal_vector(0.7), Vec3d{0, 1, 0} + sample_normal_vector(0.3))});
    bundle.images.push_back({i, i});
  }
  std::uniform_real_distribution distribution(-2., 2.);
  for (std::uint32_t point = 0; point < static_cast<std::uint32_t>(point_count); ++point) {
    bundle.points.push_back({distribution(random_), distribution(random_), distribution(random_)});
    for (std::uint32_t image = 0; image < cameras.size(); ++image) {
      if ((image + point) % camera_count < 3 || random_() % 3 == 0) bundle.observations.push_back({image, point, {}});
    }
  }
  project_observations(bundle, 0);
  return bundle;
}

Bundle BundleGenerator::make_corridor_bundle(int image_count, int points_per_image) {
  Bundle bundle;
  bundle.cameras.push_back({make_radial_camera()});
  for (int i = 0; i < image_count; ++i) {
    const Vec3d center = Vec3d{1. * i, 0, 0} + sample_normal_vector(0.1);
    bundle.frames.push_back({Pose::look_at(center, center + Vec3d{0, 0, 1} + sample_normal_vector(0.1), {0, 1, 0})});
    bundle.images.push_back({0, i});
  }
  for (int i = 0; i < image_count * points_per_image; ++i) {
    const int nearest = i / points_per_image;
    bundle.points.push_back(Vec3d{1. * nearest, 0, 9} + sample_normal_vector(1.2));
    for (int image = max(nearest - 2, 0); image <= min(nearest + 2, image_count - 1); ++image) {
      bundle.observations.push_back({static_cast<std::uint32_t>(image), static_cast<std::uint32_t>(i), {}});
    }
  }
  project_observations(bundle, 0);
  return bundle;
}

void BundleGenerator::project_observations(Bundle& bundle, double noise_px) {
  for (BundleObservation& observation : bundle.observations) {
    const Vec2d pixel = project_observation(bundle, observation);
    observation.pixel = {pixel.x + sample_normal(noise_px), pixel.y + sample_normal(noise_px)};
  }
}

void BundleGenerator::perturb_bundle(Bundle& bundle, double relative_noise) {
  constexpr double distance = 8;
  for (std::vector<BundlePose>* poses : {&bundle.frames, &bundle.mounts}) {
    for (auto& [pose, constant] : *poses) {
      if (constant) continue;
      pose = Pose::from_centre(Rotation::from_vector(sample_normal_vector(relative_noise)) * pose.rotation,
                               pose.centre() + sample_normal_vector(distance * relative_noise));
    }
  }
  for (std::uint32_t i = 0; i < bundle.points.size(); ++i) {
    if (!std::ranges::contains(bundle.constant_points, i))
      bundle.points[i] = bundle.points[i] + sample_normal_vector(distance * relative_noise);
  }
  for (BundleCamera& camera : bundle.cameras) {
    if (!camera.constant && camera.model != CameraModel::equirectangular)
      camera.parameters[0] *= 1 + sample_normal(relative_noise);
  }
}

Camera make_radial_camera(double focal_length) {
  return {CameraModel::radial, 640, 480, {focal_length, 320, 240, -0.1, 0.02}};
}

double compute_reference_cost(const Bundle& bundle) {
  double sum = 0;
  for (const BundleObservation& observation : bundle.observations) {
    const Vec2d pixel = project_observation(bundle, observation);
    sum += square(pixel.x - observation.pixel.x) + square(pixel.y - observation.pixel.y);
  }
  return sum / 2;
}

double compute_max_center_error(const Bundle& a, const Bundle& b) {
  double max_error = 0;
  for (std::size_t i = 0; i < a.images.size(); ++i) {
    max_error =
        max(norm(a.camera_from_world(a.images[i]).centre() - b.camera_from_world(b.images[i]).centre()), max_error);
  }
  return max_error;
}

}  // namespace rayknit
