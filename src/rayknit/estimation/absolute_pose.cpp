#include "rayknit/estimation/absolute_pose.h"

#include "rayknit/estimation/fit_model.h"
#include "rayknit/estimation/problems/absolute_pose.h"
#include "rayknit/geometry/coordinate_median.h"

namespace rayknit {
namespace estimation {
namespace {

/// Suffices for an inlier fraction of 15% with three-point samples, and of 30% with five.
constexpr int max_absolute_pose_trial_count = 2500;

/// Points relative to their coordinate-wise median, in units of their median distance from it. The solvers' tolerances
/// then do not depend on the scene's origin and scale.
class NormalizedPoints {
 public:
  explicit NormalizedPoints(std::span<const Vec3d> points) : origin_(compute_coordinate_median(points)) {
    std::vector<double> distances;
    for (const Vec3d& point : points) distances.push_back(norm(point - origin_));
    const double distance = compute_median(distances);
    unit_ = distance > 0 ? distance : 1;
    points_.reserve(points.size());
    for (const Vec3d& point : points) points_.push_back(1 / unit_ * (point - origin_));
  }

  [[nodiscard]] std::span<const Vec3d> get_points() const { return points_; }
  [[nodiscard]] CameraPose<double> to_model(const Pose& camera_from_world) const {
    return {camera_from_world.rotation.matrix(), 1 / unit_ * (camera_from_world * origin_), 1};
  }
  [[nodiscard]] Pose to_pose(const CameraPose<double>& model) const {
    const Rotation rotation = Rotation::from_matrix(model.rotation);
    return {rotation, unit_ * model.translation - rotation * origin_};
  }

 private:
  Vec3d origin_;
  double unit_ = 1;
  std::vector<Vec3d> points_;
};

template <class Problem>
std::optional<AbsolutePose> fit_pose(std::span<const Vec3d> observations, std::span<const Vec3d> world_points,
                                     double max_error) {
  if (world_points.size() <= Problem::sample_size) return std::nullopt;
  const NormalizedPoints points(world_points);
  const auto model = fit_model<Problem>(observations, points.get_points(), max_error, max_absolute_pose_trial_count);
  if (!model) return std::nullopt;
  AbsolutePose result{points.to_pose(*model), {}, model->focal_length};
  for (std::uint32_t i = 0; i < observations.size(); ++i) {
    if (Problem::compute_squared_error(*model, observations[i], points.get_points()[i]) <= square(max_error))
      result.inliers.push_back(i);
  }
  if (result.inliers.size() <= Problem::sample_size) return std::nullopt;
  return result;
}

}  // namespace
}  // namespace estimation

Pose refine_absolute_pose(std::span<const Vec3d> bearings, std::span<const Vec3d> points, const Pose& camera_from_world,
                          double loss_scale) {
  using namespace estimation;
  if (points.empty()) return camera_from_world;
  const NormalizedPoints normalized_points(points);
  const ProblemEstimator<AbsolutePoseProblem> estimator{bearings, normalized_points.get_points(), loss_scale};
  return normalized_points.to_pose(
      estimator.refine_model(normalized_points.to_model(camera_from_world), final_iteration_count));
}

std::optional<AbsolutePose> estimate_absolute_pose(std::span<const Vec3d> bearings, std::span<const Vec3d> points,
                                                   double max_error) {
  auto result = estimation::fit_pose<estimation::AbsolutePoseProblem>(bearings, points, max_error);
  if (result) result->focal_length_px = 0;
  return result;
}

std::optional<AbsolutePose> estimate_pose_and_focal_length(std::span<const Vec2d> pixels, std::span<const Vec3d> points,
                                                           double max_error_px) {
  double radius_px = max_error_px;
  for (const Vec2d& pixel : pixels) radius_px = max(sqrt(squared_norm(pixel)), radius_px);
  std::vector<Vec3d> observations;
  observations.reserve(pixels.size());
  for (const Vec2d& pixel : pixels) observations.push_back({pixel.x / radius_px, pixel.y / radius_px, 1});
  auto result =
      estimation::fit_pose<estimation::PoseAndFocalLengthProblem>(observations, points, max_error_px / radius_px);
  if (result) result->focal_length_px *= radius_px;
  return result;
}

}  // namespace rayknit
