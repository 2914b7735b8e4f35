#include "rayknit/sfm/mapper/registration.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "rayknit/estimation/absolute_pose.h"
#include "rayknit/sfm/mapper/calibration.h"
#include "rayknit/sfm/mapper/pruning.h"
#include "rayknit/sfm/mapper/rotation_averaging.h"
#include "rayknit/sfm/mapper/triangulation.h"

namespace rayknit::mapping {
namespace {

constexpr double registration_error_px = 8;
constexpr std::size_t min_registration_inlier_count = 20;

struct Correspondences {
  std::vector<int> keypoints;
  std::vector<Vec3d> points;
};

struct Registration {
  std::optional<AbsolutePose> pose;
  UnregisteredReason reason = UnregisteredReason::too_few_points;
};

Correspondences find_correspondences(const Tracks& tracks, std::span<const ElementsByImage::Entry> entries,
                                     std::span<const ImageGeometry> geometries) {
  // More correspondences would not improve a pose that is adjusted later.
  constexpr std::size_t sufficient_count = 300;
  TrackTriangulator triangulator(geometries, registration_error_px);
  Correspondences correspondences;
  for (const auto [track, element] : entries) {
    triangulator.load_track(tracks[track]);
    const std::optional<Vec3d> point = triangulator.extract_point();
    if (!point) continue;
    correspondences.keypoints.push_back(tracks.elements[element].keypoint);
    correspondences.points.push_back(*point);
    if (correspondences.points.size() == sufficient_count) break;
  }
  return correspondences;
}

bool is_reliable_pose(const ProblemImage& image, const Correspondences& correspondences,
                      const std::optional<AbsolutePose>& pose) {
  if (!pose || pose->inliers.size() < max(min_registration_inlier_count, correspondences.points.size() / 4))
    return false;
  std::vector<int> keypoints;
  for (const std::uint32_t index : pose->inliers) keypoints.push_back(correspondences.keypoints[index]);
  return has_sufficient_spread(image, keypoints);
}

Registration estimate_registration(const ProblemImage& image, const ImageGeometry& geometry, const Camera& camera,
                                   const Correspondences& correspondences, bool has_free_focal_length) {
  if (correspondences.points.size() < min_registration_inlier_count) return {};
  std::vector<Vec3d> bearings;
  for (const int keypoint : correspondences.keypoints) bearings.push_back(geometry.compute_bearing(keypoint));
  std::optional<AbsolutePose> pose =
      estimate_absolute_pose(bearings, correspondences.points, registration_error_px * geometry.pixel_angle);
  if (!is_reliable_pose(image, correspondences, pose)) pose.reset();

  const std::size_t inlier_count = pose ? pose->inliers.size() : 0;
  if (has_free_focal_length && 4 * inlier_count < 3 * bearings.size()) {
    std::vector<Vec2d> pixels;
    for (const Vec3d bearing : bearings)
      pixels.push_back(scale_vector(camera.paraxial().fx / bearing.z, Vec2d{bearing.x, bearing.y}));
    std::optional<AbsolutePose> zoomed =
        estimate_pose_and_focal_length(pixels, correspondences.points, registration_error_px * image.pixel_size);
    // The further parameter must explain clearly more, with a field of view between 140 and 3 degrees.
    const double side = max(camera.width, camera.height);
    if (is_reliable_pose(image, correspondences, zoomed) &&
        zoomed->inliers.size() > max(4 * inlier_count / 3, 2 * min_registration_inlier_count) &&
        zoomed->focal_length_px > 0.2 * side && zoomed->focal_length_px < 20 * side) {
      pose = std::move(zoomed);
    }
  }
  return {std::move(pose), UnregisteredReason::inconsistent};
}

void apply_registration(int image, const AbsolutePose& pose, Reconstruction& reconstruction) {
  reconstruction.poses[image] = pose.camera_from_world;
  if (pose.focal_length_px == 0) return;
  EstimatedCamera& camera = reconstruction.detach_camera(image);
  camera.source = IntrinsicsSource::unknown;
  set_focal_length(camera.camera, pose.focal_length_px);
  set_focal_length(camera.prior, pose.focal_length_px);
}

/// Returns the unregistered images that share a track with one of `images`.
std::vector<int> find_unregistered_neighbors(const Tracks& tracks, const ElementsByImage& by_image,
                                             std::span<const int> images, const Reconstruction& reconstruction) {
  std::vector<int> neighbors;
  for (const int image : images) {
    for (const auto [track, element] : by_image[image]) {
      for (const TrackElement other : tracks[track]) {
        if (!reconstruction.poses[other.image]) neighbors.push_back(other.image);
      }
    }
  }
  std::ranges::sort(neighbors);
  neighbors.erase(std::ranges::unique(neighbors).begin(), neighbors.end());
  return neighbors;
}

}  // namespace

int register_images(const Problem& problem, const Tracks& tracks, int max_image_count, Reconstruction& reconstruction) {
  std::vector<int> candidates;
  for (int i = 0; i < problem.get_image_count(); ++i) {
    if (!reconstruction.poses[i]) candidates.push_back(i);
  }
  if (candidates.empty()) return 0;
  const StepTimer timer(problem.log, "registration");
  const ElementsByImage by_image(problem, tracks);
  // The geometries refer to the cameras, so detaching one must not move the others.
  reconstruction.cameras.reserve(reconstruction.cameras.size() + candidates.size());
  std::vector<ImageGeometry> geometries = make_image_geometries(problem, reconstruction);
  int added_count = 0;
  while (!candidates.empty() && added_count < max_image_count) {
    std::vector<Registration> registrations(candidates.size());
    problem.context.threads().for_each(candidates.size(), [&](std::size_t i) {
      const int image = candidates[i];
      const EstimatedCamera& camera = reconstruction.get_camera(image);
      const bool has_free_focal_length = !problem.options.keep_camera_groups &&
                                         camera.source != IntrinsicsSource::given &&
                                         is_perspective_model(camera.camera.model);
      registrations[i] =
          estimate_registration(problem.images[image], geometries[image], camera.camera,
                                find_correspondences(tracks, by_image[image], geometries), has_free_focal_length);
    });
    // An image with far fewer inliers than the best waits for the points that the others add.
    std::size_t max_inlier_count = 0;
    for (const auto& [pose, reason] : registrations)
      max_inlier_count = max(max_inlier_count, pose ? pose->inliers.size() : 0);
    std::vector<int> changed_images;
    std::vector<int> deferred_images;
    for (std::size_t i = 0; i < candidates.size(); ++i) {
      const int image = candidates[i];
      const auto& [pose, reason] = registrations[i];
      if (!pose) {
        if (reason == UnregisteredReason::inconsistent) reconstruction.reasons[image] = reason;
      } else if (4 * pose->inliers.size() < max_inlier_count) {
        deferred_images.push_back(image);
      } else {
        apply_registration(image, *pose, reconstruction);
        geometries[image] = {problem.images[image], reconstruction.get_camera(image).camera,
                             reconstruction.poses[image]};
        changed_images.push_back(image);
      }
    }
    added_count += static_cast<int>(changed_images.size());
    changed_images.append_range(deferred_images);
    candidates = find_unregistered_neighbors(tracks, by_image, changed_images, reconstruction);
    problem.context.report_progress("map", problem.log.progress);
  }
  return added_count;
}

bool initialize_from_pair(const Problem& problem, Reconstruction& reconstruction) {
  constexpr std::size_t max_candidate_count = 200;
  // A wider baseline than this improves the first points little.
  constexpr double sufficient_angle_rad = 15 * degree;
  constexpr double min_angle_rad = 2 * degree;
  const StepTimer timer(problem.log, "registration");
  const std::vector<ImageGeometry> geometries = make_image_geometries(problem, reconstruction);
  const std::size_t stride = problem.edges.size() / (2 * max_candidate_count) + 1;
  std::vector<std::optional<RelativePose>> poses(min(problem.edges.size(), max_candidate_count));
  problem.context.threads().for_each(poses.size(), [&](std::size_t i) {
    if (reconstruction.is_confirmed(static_cast<int>(i * stride)))
      poses[i] = estimate_edge_pose(problem.edges[i * stride], geometries);
  });
  const auto compute_score = [&](std::size_t i) {
    if (!poses[i] || poses[i]->triangulation_angle < min_angle_rad) return 0.;
    return problem.edges[i * stride].strength * min(poses[i]->triangulation_angle, sufficient_angle_rad) *
           (poses[i]->alternative ? 0.1 : 1);
  };
  const std::size_t best = std::ranges::max(std::views::iota(std::size_t{0}, poses.size()), {}, compute_score);
  if (compute_score(best) == 0) return false;
  std::ranges::fill(reconstruction.poses, std::nullopt);
  reconstruction.poses[problem.edges[best * stride].first] = Pose{};
  reconstruction.poses[problem.edges[best * stride].second] = poses[best]->second_from_first;
  reconstruction.is_georeferenced = false;
  return true;
}

}  // namespace rayknit::mapping
