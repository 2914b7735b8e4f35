#pragma once

#include <random>

#include "rayknit/scene/bundle.h"

namespace rayknit {

/// Generates bundles with known ground truth, and perturbs them.
class BundleGenerator {
 public:
  double sample_normal(double deviation) { return deviation * std::normal_distribution()(random_); }
  Vec3d sample_normal_vector(double deviation) {
    return {sample_normal(deviation), sample_normal(deviation), sample_normal(deviation)};
  }

  /// Returns an image for each camera, on an arc around a point cloud. About half of the images observe each point.
  Bundle make_orbit_bundle(const std::vector<Camera>& cameras, int point_count = 300);
  /// Returns images one meter apart along x, which share one camera and look along z.
  Bundle make_corridor_bundle(int image_count, int points_per_image);

  /// Sets each observation to its projection plus Gaussian noise.
  void project_observations(Bundle& bundle, double noise_px);
  /// Perturbs poses and points by `relative_noise` times the distance between them, and focal lengths by that fraction.
  void perturb_bundle(Bundle& bundle, double relative_noise);

 private:
  std::mt19937 random_{7};
};

/// Returns a camera with BAL's model.
Camera make_radial_camera(double focal_length = 520);

/// Returns half the sum of the squared reprojection errors, computed without the solver's code.
double compute_reference_cost(const Bundle& bundle);
/// Returns the largest distance between corresponding camera centers of two bundles.
double compute_max_center_error(const Bundle& a, const Bundle& b);

}  // namespace rayknit
