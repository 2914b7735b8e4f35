// The detection of poses that are in another convention than camera_from_world.

#include <cmath>
#include <unordered_map>

#include "rayknit/core/error.h"
#include "rayknit/core/statistics.h"
#include "rayknit/stereo/views.h"

namespace rayknit {
namespace mvs {
namespace {

/// Converts from camera axes with y up and z backward.
constexpr Pose negated_y_and_z{{0, {1, 0, 0}}};

/// Returns the median reprojection error of a subset of the points, as a fraction of the image width.
double compute_median_reprojection_error(const Model& model, Pose (*convert_pose)(const Pose&)) {
  constexpr std::size_t max_point_count = 500;
  std::unordered_map<std::uint32_t, const PosedImage*> image_by_id;
  for (const PosedImage& image : model.images) image_by_id[image.id] = &image;
  std::vector<double> errors;
  for (std::size_t i = 0; i < model.points.size(); i += 1 + model.points.size() / max_point_count) {
    for (const Observation& observation : model.points[i].track) {
      const PosedImage& image = *image_by_id.at(observation.image_id);
      const Camera& camera = model.cameras.at(image.camera_id);
      const Vec2d projected =
          camera.project(convert_pose(image.camera_from_world) * model.points[i].position).value_or(Vec2d{1e9, 1e9});
      const Vec2d observed = image.keypoints.at(observation.keypoint).pixel;
      errors.push_back(min(std::hypot(projected.x - observed.x, projected.y - observed.y) / camera.width, 1e9));
    }
  }
  return compute_median(errors);
}

}  // namespace
}  // namespace mvs

const std::array<PoseMistake, 3> pose_mistakes = {
    {{"the poses are inverted; they fit when each is replaced by its inverse",
      [](const Pose& pose) { return pose.inverse(); }},
     {"the cameras' y and z axes are reversed; the poses fit when both are negated",
      [](const Pose& pose) { return mvs::negated_y_and_z * pose; }},
     {"the poses are inverted, and the cameras' y and z axes reversed; they fit when both are undone",
      [](const Pose& pose) { return mvs::negated_y_and_z * pose.inverse(); }}}};

void check_poses(const Model& model) {
  constexpr double max_error = 0.01;
  if (mvs::compute_median_reprojection_error(model, [](const Pose& pose) { return pose; }) < max_error) return;
  for (const auto& [cause, convert_pose] : pose_mistakes) {
    if (mvs::compute_median_reprojection_error(model, convert_pose) < max_error) throw InputError(cause);
  }
}

}  // namespace rayknit
