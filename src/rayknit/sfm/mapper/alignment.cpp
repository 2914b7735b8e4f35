#include "rayknit/sfm/mapper/alignment.h"

#include <algorithm>
#include <numbers>

#include "rayknit/geometry/up_direction.h"
#include "rayknit/sfm/gps_frame.h"

namespace rayknit::mapping {
namespace {

Rotation make_roll(int quarter_turn_count) {
  return Rotation::from_vector({0, 0, quarter_turn_count * std::numbers::pi / 2});
}

Vec3d get_image_up(const Rotation& world_from_camera) { return world_from_camera * Vec3d{0, -1, 0}; }

/// Returns world_from_camera of the registered images, rolled so that their tops point up: by the orientation tag, and
/// otherwise by the majority.
std::vector<Rotation> list_upright_rotations(const Problem& problem, const Reconstruction& reconstruction) {
  // For each EXIF orientation, the clockwise quarter turns from the top of the stored image to that of the scene.
  constexpr std::array<int, 9> quarter_turn_counts = {0, 0, 0, 2, 2, 3, 3, 1, 1};
  std::vector<Rotation> rotations;
  Vec3d mean_up{0, 0, 0};
  for (int i = 0; i < problem.get_image_count(); ++i) {
    if (!reconstruction.poses[i]) continue;
    const int orientation = std::clamp(problem.images[i].metadata->orientation, 0, 8);
    rotations.push_back(reconstruction.poses[i]->rotation.inverse() * make_roll(quarter_turn_counts[orientation]));
    mean_up = mean_up + get_image_up(rotations.back());
  }
  // The tops of images that look down have no common direction.
  if (norm(mean_up) < 0.5 * static_cast<double>(rotations.size())) return rotations;
  for (Rotation& rotation : rotations) {
    const auto compute_agreement = [&](int turns) {
      return dot(get_image_up(rotation * make_roll(turns)), normalized(mean_up));
    };
    const int best = std::ranges::max({0, 1, 2, 3}, {}, compute_agreement);
    if (compute_agreement(best) > compute_agreement(0) + 0.5) rotation = rotation * make_roll(best);
  }
  return rotations;
}

void transform_poses(const Similarity& transform, Reconstruction& reconstruction) {
  for (std::optional<Pose>& pose : reconstruction.poses) {
    if (pose) pose = transform.transform_camera(*pose);
  }
}

Similarity make_normalizing_transform(const Reconstruction& reconstruction, const Rotation& rotation) {
  constexpr double normalized_radius = 5;
  Vec3d sum{0, 0, 0};
  for (const std::optional<Pose>& pose : reconstruction.poses) sum = sum + pose.value_or(Pose{}).centre();
  const Vec3d centroid = 1. / reconstruction.count_registered_images() * sum;
  double radius = 0;
  for (const std::optional<Pose>& pose : reconstruction.poses)
    radius = max(radius, pose ? norm(pose->centre() - centroid) : 0);
  return {centroid, {0, 0, 0}, rotation, radius > 0 ? normalized_radius / radius : 1};
}

}  // namespace

void align_reconstruction(const Problem& problem, Reconstruction& reconstruction) {
  const std::vector<Rotation> rotations = list_upright_rotations(problem, reconstruction);
  if (rotations.empty()) return;
  const StepTimer timer(problem.log, "alignment");
  std::vector<sparse::PriorMatch> matches;
  for (int i = 0; i < problem.get_image_count(); ++i) {
    if (reconstruction.poses[i] && problem.images[i].gps_position)
      matches.push_back({reconstruction.poses[i]->centre(), make_gps_prior(*problem.images[i].gps_position)});
  }
  const std::optional<Similarity> fit = fit_gps_frame(matches, rotations);
  const Rotation upright_from_world = make_upright_rotation(fit_up_direction(rotations), rotations.front());
  transform_poses(fit ? *fit : make_normalizing_transform(reconstruction, upright_from_world), reconstruction);
  reconstruction.is_georeferenced = fit.has_value();
}

}  // namespace rayknit::mapping
