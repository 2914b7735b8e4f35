#include "rayknit/bundle/sparse/retriangulate.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "rayknit/bundle/sparse/reprojector.h"
#include "rayknit/core/statistics.h"

namespace rayknit::sparse {
namespace {

using Track = std::span<const BundleObservation>;

/// Returns the point that minimizes the squared distances to the rays. Distortion is ignored, since it may be the cause
/// of the errors.
Vec3d intersect_rays(const Bundle& bundle, const BundleState& state, Track track) {
  const Vec3d origin = state.points[track.front().point];
  Mat3d normal{};
  Vec3d rhs{0, 0, 0};
  for (const BundleObservation& observation : track) {
    const BundleImage& image = bundle.images[observation.image];
    const Pose world_from_camera = state.camera_from_world(image).inverse();
    const Vec3d d =
        world_from_camera.rotation * normalized(state.cameras[image.camera].paraxial().ray(observation.pixel));
    const Mat3d projector = Rotation{}.matrix() + Mat3d{-d.x * d, -d.y * d, -d.z * d};
    normal = normal + projector;
    rhs = rhs + projector * (world_from_camera.translation - origin);
  }
  return origin + inverse(normal) * rhs;
}

}  // namespace

std::size_t retriangulate(const Threads& threads, const Bundle& bundle, std::span<const BundleObservation> observations,
                          const std::vector<bool>& is_constant, const AdjustOptions& options, BundleState& state) {
  constexpr double outlier_cost_ratio = 10;
  constexpr std::size_t sample_count = 1000;
  const Reprojector reprojector(bundle, state);
  const auto compute_mean_cost = [&](Track track) {
    double sum = 0;
    for (const BundleObservation& observation : track) {
      const Reprojector::Result result = reprojector(observation);
      if (result.is_behind && !bundle.sees_behind) return std::numeric_limits<double>::infinity();
      sum += evaluate_loss(options.loss, options.loss_scale_px, result.squared_error).value;
    }
    return sum / static_cast<double>(track.size());
  };
  std::vector<double> costs;
  for (std::size_t i = 0; i < observations.size(); i += observations.size() / sample_count + 1) {
    costs.push_back(compute_mean_cost(observations.subspan(i, 1)));
  }
  const double max_cost = outlier_cost_ratio * compute_median(costs);

  std::atomic<std::size_t> moved_count = 0;
  for_each_track(threads, observations, [&](Track track) {
    const double cost = compute_mean_cost(track);
    if (track.size() < 2 || is_constant[track.front().point] || cost <= max_cost) return;
    Vec3d& point = state.points[track.front().point];
    const Vec3d previous = std::exchange(point, intersect_rays(bundle, state, track));
    if (compute_mean_cost(track) < cost / 2) {
      ++moved_count;
    } else {
      point = previous;
    }
  });
  return moved_count;
}

}  // namespace rayknit::sparse
