#include "rayknit/track/video/relative_pose.h"

#include <algorithm>
#include <array>
#include <numbers>

#include "rayknit/estimation/least_squares.h"

namespace rayknit::video {
namespace {

/// The directions cover a hemisphere, about 12 degrees apart.
constexpr int direction_count = 128;
constexpr std::size_t max_ray_pair_count = 160;
constexpr std::size_t max_hypothesis_count = 3;
/// Two hypotheses are duplicates if the absolute cosine between their translations exceeds this.
constexpr double duplicate_hypothesis_cosine = 0.85;

struct RayPair {
  Vec3d host, target;
};

/// Fits the rotation R for a fixed translation t. The residual of a ray pair is (t x R host) . target.
struct EpipolarRotationProblem {
  /// The scale of the Cauchy loss in each iteration.
  static constexpr std::array loss_scales_px = {3., 1., 1.};
  static constexpr double damping = 1e-9;
  /// The upper bound of a pair's 1 + (distance / scale)^2 in the cost.
  static constexpr double max_loss_argument = 10;

  std::span<const RayPair> rays;
  double focal_length_px;
  Pose target_from_host;

  [[nodiscard]] NormalEquations<3> linearize(int iteration) const {
    const Vec3d& t = target_from_host.translation;
    const Mat3d rotation = target_from_host.rotation.matrix();
    const double squared_inverse_scale = square(focal_length_px / loss_scales_px.at(iteration));
    NormalEquations<3> equations(damping);
    // The cost is a sum of logarithms, computed as the logarithm of a product.
    double product = 1;
    for (const RayPair& pair : rays) {
      const Vec3d rotated = rotation * pair.host;
      const Vec3d line = cross(t, rotated);
      const double normalization = squared_inverse_scale / (square(line.x) + square(line.y) + 1e-12);
      const double residual = dot(line, pair.target);
      const double loss_argument = 1 + normalization * square(residual);
      const Vec3d jacobian = cross(rotated, cross(pair.target, t));
      equations.add_residual(residual, {jacobian.x, jacobian.y, jacobian.z}, normalization / loss_argument);
      product *= min(loss_argument, max_loss_argument);
    }
    equations.cost = std::log(product);
    return equations;
  }

  void apply_step(const std::array<double, 3>& step) {
    target_from_host.rotation = Rotation::from_vector({step[0], step[1], step[2]}) * target_from_host.rotation;
  }
};

RelativePoseHypothesis fit_rotation(std::span<const RayPair> rays, double focal_length_px, const Pose& initial_pose) {
  EpipolarRotationProblem problem{rays, focal_length_px, initial_pose};
  const MinimizeSummary summary = minimize(
      problem,
      {.max_iteration_count = EpipolarRotationProblem::loss_scales_px.size(), .max_step_norm = 1, .step_tolerance = 0});
  const auto& [rotation, t] = problem.target_from_host;
  double cheirality = 0;
  for (const auto& [host, target] : rays)
    cheirality += std::copysign(1., dot(cross(rotation * host, target), cross(target, t)));
  return {{rotation, cheirality < 0 ? -t : t}, summary.cost};
}

}  // namespace

std::vector<RelativePoseHypothesis> find_relative_poses(const Pinhole& camera, std::span<const Patch> patches,
                                                        std::span<const PatchObservation> observations,
                                                        const Rotation& initial_rotation) {
  const auto unproject = [&](Vec2f position) { return camera.ray({position.x + 0.5, position.y + 0.5}); };
  std::vector<RayPair> rays;
  for (const PatchObservation& observation : observations.first(min(observations.size(), max_ray_pair_count)))
    rays.push_back({unproject(patches[observation.patch_index].position), unproject(observation.position)});
  std::vector<RelativePoseHypothesis> candidates;
  for (int i = 0; i < direction_count; ++i) {
    // The directions form a Fibonacci lattice.
    const double z = 1 - 1. * i / direction_count;
    const double angle = 2 * std::numbers::pi * std::numbers::phi * i;
    const Vec3d direction{sqrt(1 - z * z) * std::cos(angle), sqrt(1 - z * z) * std::sin(angle), z};
    candidates.push_back(fit_rotation(rays, camera.fx, {initial_rotation, direction}));
  }
  std::ranges::sort(candidates, {}, &RelativePoseHypothesis::cost);
  std::vector<RelativePoseHypothesis> best;
  for (const RelativePoseHypothesis& candidate : candidates) {
    const auto is_duplicate = [&](const RelativePoseHypothesis& other) {
      return abs(dot(other.target_from_host.translation, candidate.target_from_host.translation)) >
             duplicate_hypothesis_cosine;
    };
    if (best.size() < max_hypothesis_count && std::ranges::none_of(best, is_duplicate)) best.push_back(candidate);
  }
  return best;
}

}  // namespace rayknit::video
