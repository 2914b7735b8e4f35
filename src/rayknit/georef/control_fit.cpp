#include "rayknit/georef/control_fit.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "rayknit/bundle/sparse/prior_fit.h"
#include "rayknit/core/error.h"
#include "rayknit/geometry/coordinate_median.h"
#include "rayknit/georef/gps_priors.h"

namespace rayknit::georef {
namespace {

template <class Point>
std::vector<Point*> list_control_points(std::span<Point> points) {
  std::vector<Point*> control_points;
  for (Point& point : points) {
    if (point.is_control()) control_points.push_back(&point);
  }
  return control_points;
}

double compute_member_median(std::span<const MeasuredPoint> points, double MeasuredPoint::* member) {
  std::vector<double> values;
  for (const MeasuredPoint* point : list_control_points(points)) values.push_back(point->*member);
  return compute_median(values);
}

PointSpread measure_control_spread(std::span<const MeasuredPoint> points) {
  std::vector<Vec3d> positions;
  for (const MeasuredPoint* point : list_control_points(points)) positions.push_back(point->position.value());
  return measure_point_spread(positions);
}

Vec3d compute_fit_residual(const Similarity& fit, const MeasuredPoint& point) {
  MeasuredPoint transformed{.source = point.source, .position = fit * point.position.value()};
  transformed.listed_position = point.listed_position;
  return transformed.compute_residual();
}

/// `is_mirrored` exchanges the listed x and y.
std::vector<PointMatch> list_point_matches(std::span<MeasuredPoint* const> points, bool is_mirrored = false) {
  std::vector<PointMatch> matches;
  for (const MeasuredPoint* point : points) {
    const Vec3d target = point->listed_position.value();
    matches.push_back({point->position.value(), is_mirrored ? Vec3d{target.y, target.x, target.z} : target});
  }
  return matches;
}

/// Returns the RMS residual of the best similarity, in the unit of the sources.
double compute_similarity_error(std::span<const PointMatch> matches) {
  const Similarity fit = fit_similarity(matches);
  double sum = 0;
  for (const PointMatch& match : matches) sum += square(norm(fit * match.source - match.target));
  return std::sqrt(sum / static_cast<double>(matches.size())) / fit.scale;
}

/// The plan takes four parameters of a similarity, and the heights three.
Accuracy estimate_residual_accuracy(std::span<const Vec3d> residuals) {
  const auto count = static_cast<double>(residuals.size());
  double horizontal_sum = 0, vertical_sum = 0;
  for (const Vec3d residual : residuals) {
    horizontal_sum += square(residual.x) + square(residual.y);
    vertical_sum += square(residual.z);
  }
  return {std::sqrt(horizontal_sum / max(2 * count - 4, 2.)), std::sqrt(vertical_sum / max(count - 3, 1.))};
}

/// Returns whether each of `suspects` is far from the similarity of `others`. `tolerance` is the smallest error that
/// counts, in the unit of the model.
bool are_control_outliers(std::span<MeasuredPoint* const> suspects, std::span<MeasuredPoint* const> others,
                          Accuracy tolerance) {
  const Similarity fit = fit_similarity(list_point_matches(others));
  std::vector<Vec3d> residuals;
  for (const MeasuredPoint* point : others) residuals.push_back(compute_fit_residual(fit, *point));
  const Accuracy accuracy = estimate_residual_accuracy(residuals);
  // Like a quantile of Student's t, the factor grows as the degrees of freedom shrink.
  const double factor = 6 + 36 / (2 * static_cast<double>(others.size()) - 4);
  const double max_horizontal = max(factor * accuracy.horizontal_m, fit.scale * tolerance.horizontal_m);
  const double max_vertical =
      max(factor * max(accuracy.vertical_m, accuracy.horizontal_m), fit.scale * tolerance.vertical_m);
  return std::ranges::all_of(suspects, [&](const MeasuredPoint* point) {
    const Vec3d residual = compute_fit_residual(fit, *point);
    return std::hypot(residual.x, residual.y) > max_horizontal || abs(residual.z) > max_vertical;
  });
}

/// Orders `points` by decreasing distance from the similarity of their majority.
void sort_by_robust_residual(double tolerance, std::vector<MeasuredPoint*>& points) {
  // The listed positions are the sources, since the tolerance is known only in the model's unit.
  const Mat3d covariance = square(tolerance) * Rotation{}.matrix();
  std::vector<sparse::PriorMatch> matches;
  for (const auto& [source, target, weight] : list_point_matches(points))
    matches.push_back({target, {source, covariance}});
  const Similarity model_from_listed = sparse::fit_to_priors(matches, ScaleMode::estimated);
  std::ranges::stable_sort(points, std::greater(), [&](const MeasuredPoint* point) {
    return norm(model_from_listed * point->listed_position.value() - point->position.value());
  });
}

/// Alternates between the fit and the missing heights, which converges if the other points determine the tilt.
Similarity fit_with_missing_heights(std::span<MeasuredPoint* const> points) {
  constexpr int iteration_count = 50;
  const auto height_count = std::ranges::count_if(points, [](const auto* point) { return point->source->has_height; });
  const bool estimates_heights =
      height_count >= std::ptrdiff_t{min_reference_count} && height_count < std::ssize(points);
  Similarity fit = fit_similarity(list_point_matches(points));
  for (int i = 0; i < iteration_count && estimates_heights; ++i) {
    for (MeasuredPoint* point : points) {
      if (!point->source->has_height) point->listed_position.value().z = (fit * point->position.value()).z;
    }
    fit = fit_similarity(list_point_matches(points));
  }
  return fit;
}

}  // namespace

std::string find_measured_control_defect(std::span<const MeasuredPoint> points) {
  // Across a narrower band, an error of one pixel tilts the model by two degrees.
  constexpr double min_width_per_camera_distance = 0.03;
  const std::size_t count = list_control_points(points).size();
  if (count < min_reference_count) {
    return fmt::format(
        "too few control points: {} with consistent marks in two or more registered photos, and {} are needed", count,
        min_reference_count);
  }
  const auto [length, width] = measure_control_spread(points);
  const double camera_distance = compute_member_median(points, &MeasuredPoint::camera_distance);
  if (width >= min_width_per_camera_distance * min(camera_distance, 3 * length)) return {};
  return fmt::format("its {} control points are collinear, and leave the rotation about their line undetermined",
                     count);
}

bool mark_control_outliers(ModelShape shape, std::span<MeasuredPoint> points) {
  // A block that nothing supports can dome by a few percent of its size. Its plan is ten times as accurate.
  constexpr double max_relative_dome = 0.1, min_sample_count = 10;
  std::vector<MeasuredPoint*> control_points = list_control_points(points);
  const std::size_t count = control_points.size();
  if (count <= min_reference_count) return false;
  const double dome = shape == ModelShape::deformed ? max_relative_dome * measure_control_spread(points).length : 0;
  const double noise = min_sample_count * compute_control_sample_distance(points);
  const Accuracy tolerance{max(dome / 10, noise / 2), max(dome, noise)};
  sort_by_robust_residual(tolerance.horizontal_m, control_points);
  // Three points agree with any one height, so they can only outvote a single point.
  for (std::size_t suspect_count = max<std::size_t>(min(count / 3, count - 4), 1); suspect_count > 0; --suspect_count) {
    const std::span<MeasuredPoint* const> suspects = std::span(control_points).first(suspect_count);
    if (!are_control_outliers(suspects, std::span(control_points).subspan(suspect_count), tolerance)) continue;
    for (MeasuredPoint* point : suspects) point->is_outlier = true;
    return true;
  }
  return false;
}

Similarity fit_control_points(const Bundle& bundle, std::string_view file_name, std::span<MeasuredPoint> points) {
  // Beyond this ratio of their error to their spread, the points would give a wrong scale and heading.
  constexpr double max_relative_error = 0.3;
  const std::vector<MeasuredPoint*> control_points = list_control_points(points);
  const Similarity fit = fit_with_missing_heights(control_points);
  const double error = compute_similarity_error(list_point_matches(control_points));
  const double mirrored_error = compute_similarity_error(list_point_matches(control_points, true));
  const double spread = measure_control_spread(points).length;
  // The mirror image of flat ground fits as well, with the cameras below it.
  if ((mirrored_error < error / 5 && error > 0.01 * spread && control_points.size() > min_reference_count) ||
      (looks_upward(bundle, fit.rotation) && mirrored_error < 2 * error + 0.01 * spread)) {
    throw InputError(fmt::format(
        "{}: the control points are the mirror image of what the photos show, so their first two coordinates are "
        "swapped; the first column must be the easting or the longitude, and the second the northing or the latitude",
        file_name));
  }
  if (!(error <= max_relative_error * spread)) {
    throw InputError(fmt::format(
        "{}: the {} control points contradict the photos: their error is {:.0f}% of their spread; check that each name "
        "and its coordinates belong to the marked target",
        file_name, control_points.size(), min(100 * error / spread, 100.)));
  }
  return fit;
}

Similarity fit_control_translation(std::span<const MeasuredPoint> points) {
  std::vector<Vec3d> residuals;
  for (const MeasuredPoint* point : list_control_points(points)) residuals.push_back(point->compute_residual());
  return {.source_origin = compute_coordinate_median(residuals), .target_origin = {0, 0, 0}, .rotation = {}};
}

Accuracy estimate_control_accuracy(std::span<const MeasuredPoint> points) {
  std::vector<Vec3d> residuals;
  for (const MeasuredPoint* point : list_control_points(points)) residuals.push_back(point->compute_residual());
  return estimate_residual_accuracy(residuals);
}

double compute_control_sample_distance(std::span<const MeasuredPoint> points) {
  return compute_member_median(points, &MeasuredPoint::sample_distance);
}

bool has_uniform_heights(std::span<const MeasuredPoint> points) {
  const std::vector<const MeasuredPoint*> control_points = list_control_points(points);
  return control_points.size() >= min_reference_count && std::ranges::all_of(control_points, [&](const auto* point) {
           return point->source->position.value().z == control_points.front()->source->position.value().z;
         });
}

}  // namespace rayknit::georef
