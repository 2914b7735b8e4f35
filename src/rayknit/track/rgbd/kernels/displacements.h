#pragma once

#include "rayknit/compute/kernel.h"
#include "rayknit/track/rgbd/sensor_correction.h"

namespace rayknit::RAYKNIT_TARGET {

/// The displacements of rgbd::SensorParameter at one measured point.
struct SensorDisplacements {
  DEVICE SensorDisplacements(const rgbd::CameraVelocity& velocity, Vec2<Real> ray, Real depth) {
    const Real zero = 0.f;
    const Vec3<Real> point{depth * ray.x, depth * ray.y, depth};
    const Real squared_radius = dot(ray, ray);
    values[rgbd::row_delay] = ray.y * (cast<Real>(velocity.linear) + cross(cast<Real>(velocity.angular), point));
    values[rgbd::ray_scale] = {point.x, point.y, zero};
    values[rgbd::principal_point_x] = {zero, zero, point.x};
    values[rgbd::principal_point_y] = {zero, zero, point.y};
    values[rgbd::radial_distortion] = {squared_radius * point.x, squared_radius * point.y, zero};
    values[rgbd::disparity_slope_x] = point.x * point;
    values[rgbd::disparity_slope_y] = point.y * point;
    values[rgbd::disparity_curvature] = squared_radius * depth * point;
  }

  [[nodiscard]] DEVICE Vec3<Real> combine(const rgbd::SensorCorrection& correction) const {
    Vec3<Real> sum = Real(correction.values[0]) * values[0];
    UNROLL
    for (int i = 1; i < rgbd::sensor_parameter_count; ++i) sum = sum + Real(correction.values[i]) * values[i];
    return sum;
  }

  Vec3<Real> values[rgbd::sensor_parameter_count];
};

/// Returns the ray of `point`, clamped to well outside any depth camera's image so that later terms stay finite.
DEVICE Vec2<Real> compute_clamped_ray(Vec3<Real> point) {
  const Real inverse_z = 1.f / max(point.z, Real(1e-3f));
  const Real limit = 2.f;
  return {max(min(point.x * inverse_z, limit), -limit), max(min(point.y * inverse_z, limit), -limit)};
}

/// Returns where the sensor measures the true `point`, after one fixed-point step from `estimate`.
DEVICE Vec3<Real> refine_measured_point(const rgbd::SensorCorrection& correction, const rgbd::CameraVelocity& velocity,
                                        Vec3<Real> point, Vec3<Real> estimate) {
  return point - SensorDisplacements(velocity, compute_clamped_ray(estimate), estimate.z).combine(correction);
}

}  // namespace rayknit::RAYKNIT_TARGET
