#include "rayknit/stereo/view_selection/pose_errors.h"

#include "rayknit/core/statistics.h"

namespace rayknit::mvs {
namespace {

/// Returns the median reprojection error of a subset of `points`, or zero if there are none.
double compute_median_error_px(const Pinhole& camera, const PosedImage& image, std::span<const ViewPoint> points) {
  constexpr std::size_t max_point_count = 200;
  constexpr double max_error_px = 1e9;
  std::vector<double> errors_px;
  for (std::size_t i = 0; i < points.size(); i += 1 + points.size() / max_point_count) {
    const Vec3d point = image.camera_from_world * points[i].point->position;
    const Vec2d projected = camera.project(point), observed = image.keypoints.at(points[i].keypoint_index).pixel;
    const double error_px = sqrt(square(projected.x - observed.x) + square(projected.y - observed.y));
    errors_px.push_back(point.z > 0 && error_px < max_error_px ? error_px : max_error_px);
  }
  return compute_median(errors_px);
}

}  // namespace

std::vector<int> find_misposed_views(const Threads& threads, const Model& model, const ViewPoints& view_points) {
  // A matching window does not correlate with one that is displaced by this much.
  constexpr double max_error_px = 3;
  // The images of one adjusted model differ by a factor of about two.
  constexpr double max_error_ratio = 5;
  const auto get_camera = [&](std::size_t i) { return model.cameras.at(model.images[i].camera_id).paraxial(); };
  std::vector<double> errors_px(model.images.size());
  threads.for_each(errors_px.size(), [&](std::size_t i) {
    errors_px[i] = compute_median_error_px(get_camera(i), model.images[i], view_points.get_points(i));
  });
  // Images may differ in size, so they are compared by the error as a fraction of their size.
  const auto get_relative_error = [&](std::size_t i) { return errors_px[i] / sqrt(1. * get_camera(i).pixels()); };
  std::vector<double> relative_errors;
  for (std::size_t i = 0; i < errors_px.size(); ++i) {
    if (!view_points.get_points(i).empty()) relative_errors.push_back(get_relative_error(i));
  }
  const double max_relative_error = max_error_ratio * compute_median(relative_errors);
  std::vector<int> view_indices;
  for (int i = 0; i < std::ssize(errors_px); ++i) {
    if (errors_px[i] > max_error_px && get_relative_error(i) > max_relative_error) view_indices.push_back(i);
  }
  return view_indices;
}

std::vector<int> find_unconfirmed_views(std::span<const StereoView> views,
                                        std::span<const std::size_t> kept_pixel_counts) {
  // A view at the end of a sequence, or with much sky, keeps about half as much as its sources.
  constexpr double min_kept_ratio = 0.25;
  const auto get_kept_fraction = [&](int i) {
    return static_cast<double>(kept_pixel_counts[i]) / static_cast<double>(views[i].camera.pixels());
  };
  std::vector<int> view_indices;
  for (int i = 0; i < std::ssize(views); ++i) {
    std::vector<double> source_fractions;
    for (const int source : views[i].sources) source_fractions.push_back(get_kept_fraction(source));
    if (get_kept_fraction(i) < min_kept_ratio * compute_quantile(source_fractions, 0.5)) view_indices.push_back(i);
  }
  return view_indices;
}

}  // namespace rayknit::mvs
