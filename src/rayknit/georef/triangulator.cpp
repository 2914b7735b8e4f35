#include "rayknit/georef/triangulator.h"

#include <bit>
#include <cmath>

#include "rayknit/bundle/sparse/residual.h"
#include "rayknit/estimation/least_squares.h"

namespace rayknit::georef {

std::vector<Track> list_tracks(const Bundle& bundle) {
  std::vector<Track> tracks(bundle.points.size());
  for (const BundleObservation& observation : bundle.observations) {
    Track& track = tracks[observation.point];
    track = {track.empty() ? &observation : track.data(), track.size() + 1};
  }
  return tracks;
}

Triangulator::Triangulator(const Bundle& bundle) {
  for (const BundleImage& image : bundle.images) {
    const Pose pose = bundle.camera_from_world(image);
    views_.push_back({&bundle.cameras[image.camera], pose.rotation.matrix(), pose.centre()});
  }
}

Vec2d Triangulator::compute_residual(const BundleObservation& observation, Vec3d point) const {
  const auto& [camera, camera_from_world, center] = views_[observation.image];
  const auto [residual, is_valid] =
      sparse::compute_reprojection_error(camera->model, /*distorts_measurements=*/false, camera->parameters.data(),
                                         camera_from_world * (point - center), observation.pixel);
  return is_valid && std::isfinite(residual.x + residual.y) ? residual : Vec2d{HUGE_VAL, HUGE_VAL};
}

double Triangulator::compute_error_px(const BundleObservation& observation, Vec3d point) const {
  return std::sqrt(squared_norm(compute_residual(observation, point)));
}

double Triangulator::compute_sample_distance(const BundleObservation& observation, Vec3d point) const {
  const View& view = views_[observation.image];
  return norm(point - view.center) / view.camera->paraxial().fx;
}

double Triangulator::compute_cost(Track track, Vec3d point) const {
  double cost = 0;
  for (const BundleObservation& observation : track) cost += squared_norm(compute_residual(observation, point));
  return cost;
}

Vec3d Triangulator::refine_point(Track track, Vec3d point) const {
  constexpr int max_iteration_count = 10;
  // The step that is predicted to decrease the cost by less than this, in squared pixels, is the last.
  constexpr double min_cost_decrease = 4;
  for (int iteration = 0; iteration < max_iteration_count && track.size() > 1; ++iteration) {
    // Forward differences serve every camera model.
    const double delta = 1e-6 * norm(point - get_center(track.front().image));
    NormalEquations<3> equations;
    for (const BundleObservation& observation : track) {
      const Vec2d r = compute_residual(observation, point);
      const Vec2d x = compute_residual(observation, point + Vec3d{delta, 0, 0});
      const Vec2d y = compute_residual(observation, point + Vec3d{0, delta, 0});
      const Vec2d z = compute_residual(observation, point + Vec3d{0, 0, delta});
      equations.add_residual(r.x, {x.x - r.x, y.x - r.x, z.x - r.x});
      equations.add_residual(r.y, {x.y - r.y, y.y - r.y, z.y - r.y});
      equations.cost += squared_norm(r);
    }
    const auto step = std::bit_cast<Vec3d>(equations.compute_step());
    if (!(compute_cost(track, point + delta * step) < equations.cost)) break;
    point = point + delta * step;
    if (-dot(step, std::bit_cast<Vec3d>(equations.gradient)) < min_cost_decrease) break;
  }
  return point;
}

std::optional<Vec3d> Triangulator::intersect_rays(Track track) const {
  constexpr double min_angle_rad = 1 * degree;
  Mat3d normal{};
  Vec3d right_side{0, 0, 0};
  std::optional<Vec3d> first_direction;
  double max_sine = 0;
  for (const BundleObservation& observation : track) {
    const auto& [camera, camera_from_world, center] = views_[observation.image];
    const std::optional<Vec3d> ray = camera->ray(observation.pixel);
    if (!ray) continue;
    const Vec3d d = transposed(camera_from_world) * normalized(*ray);
    if (!first_direction) first_direction = d;
    max_sine = max(max_sine, norm(cross(d, *first_direction)));
    const Mat3d projector = Rotation{}.matrix() + Mat3d{-d.x * d, -d.y * d, -d.z * d};
    normal = normal + projector;
    right_side = right_side + projector * center;
  }
  if (max_sine < min_angle_rad) return std::nullopt;
  return refine_point(track, inverse(normal) * right_side);
}

}  // namespace rayknit::georef
