#include "rayknit/sfm/gps_frame.h"

#include <cmath>
#include <vector>

#include "rayknit/core/statistics.h"
#include "rayknit/geometry/up_direction.h"

namespace rayknit::mapping {

PositionPrior make_gps_prior(Vec3d position, double horizontal_m, double vertical_m) {
  return {position, {{square(horizontal_m), 0, 0}, {0, square(horizontal_m), 0}, {0, 0, square(vertical_m)}}};
}

Rotation make_upright_rotation(Vec3d up, const Rotation& world_from_camera) {
  const Mat3d axes = world_from_camera.matrix();
  const Vec3d y = normalized(cross(up, abs(dot(up, axes.x)) < 0.9 ? axes.x : axes.y));
  return Rotation::from_matrix({cross(y, up), y, up}).inverse();
}

std::optional<Similarity> fit_gps_positions(std::span<const sparse::PriorMatch> matches,
                                            const Rotation& upright_from_world) {
  // Beyond this ratio of their error to their extent, the positions would give a wrong scale and heading.
  constexpr double max_relative_error = 0.25;
  if (matches.size() < 3) return std::nullopt;
  Similarity fit = sparse::fit_to_priors(matches, ScaleMode::estimated);
  if (!std::isnormal(fit.scale) || !sparse::has_significant_extent(matches, fit)) return std::nullopt;
  std::vector<sparse::PriorMatch> aligned(matches.begin(), matches.end());
  std::vector<double> errors, extents;
  for (auto& [center, prior] : aligned) {
    center = fit * center;
    errors.push_back(norm(center - prior.position));
    extents.push_back(norm(center - fit.target_origin));
  }
  if (compute_median(errors) > max_relative_error * compute_quantile(extents, 0.9)) return std::nullopt;
  if (const std::optional correction =
          sparse::undo_undetermined_rotation(aligned, fit.rotation * upright_from_world.inverse())) {
    fit.target_origin = *correction * fit.target_origin;
    fit.rotation = correction->rotation * fit.rotation;
  }
  return fit;
}

std::optional<Similarity> fit_gps_frame(std::span<const sparse::PriorMatch> matches,
                                        std::span<const Rotation> world_from_cameras) {
  const Vec3d up = fit_up_direction(world_from_cameras);
  const std::optional<Similarity> fit =
      fit_gps_positions(matches, make_upright_rotation(up, world_from_cameras.front()));
  if (!fit || (fit->rotation * up).z >= 0.5) return fit;
  // If GPS shows that the tops of the images point along the ground, the cameras look down.
  Vec3d backward{0, 0, 0};
  for (const Rotation& rotation : world_from_cameras) backward = backward + rotation * Vec3d{0, 0, -1};
  if (norm(backward) == 0) return fit;
  return fit_gps_positions(matches, make_upright_rotation(normalized(backward), world_from_cameras.front()));
}

}  // namespace rayknit::mapping
