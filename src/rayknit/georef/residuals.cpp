#include "rayknit/georef/residuals.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "rayknit/core/statistics.h"
#include "rayknit/georef/control_fit.h"

namespace rayknit::georef {
namespace {

ResidualStatistics compute_residual_statistics(std::span<const Vec3d> residuals) {
  const double weight = 1. / static_cast<double>(max<std::size_t>(residuals.size(), 1));
  std::vector<double> lengths;
  double horizontal = 0, vertical = 0;
  for (const Vec3d residual : residuals) {
    lengths.push_back(norm(residual));
    horizontal += weight * (square(residual.x) + square(residual.y));
    vertical += weight * square(residual.z);
  }
  return {residuals.size(), compute_median(lengths), std::sqrt(horizontal), std::sqrt(vertical)};
}

PointResidual describe_point(const Triangulator& triangulator, const MeasuredPoint& point) {
  PointResidual result{
      .name = point.source->name, .role = PointRole::unmeasured, .position = point.listed_position.value()};
  if (!point.position) return result;
  result.role = point.source->is_check_point ? PointRole::check : PointRole::control;
  if (point.is_outlier) result.role = PointRole::outlier;
  result.position = *point.position;
  result.residual = point.compute_residual();
  result.mark_count = point.inliers.size();
  for (const BundleObservation& mark : point.inliers)
    result.rms_px += square(triangulator.compute_error_px(mark, *point.position));
  result.rms_px = std::sqrt(result.rms_px / static_cast<double>(result.mark_count));
  return result;
}

ResidualStatistics compute_role_statistics(std::span<const PointResidual> points, PointRole role) {
  std::vector<Vec3d> residuals;
  for (const PointResidual& point : points) {
    if (point.role == role) residuals.push_back(point.residual);
  }
  return compute_residual_statistics(residuals);
}

void warn_about_points(std::string_view file_name, const GeoreferenceSummary& summary,
                       std::vector<std::string>& warnings) {
  std::vector<std::string_view> unmeasured_names;
  for (const PointResidual& point : summary.points) {
    if (point.role == PointRole::unmeasured) unmeasured_names.push_back(point.name);
    if (point.role != PointRole::outlier) continue;
    warnings.push_back(fmt::format(
        "{}: the coordinates of {} are {:.2f} m from where the photos and the other points put it, and are left out",
        file_name, point.name, norm(point.residual)));
  }
  if (unmeasured_names.empty()) return;
  warnings.push_back(
      fmt::format("{}: points that are left out, since they lack consistent marks in two registered photos: {}",
                  file_name, fmt::join(unmeasured_names, ", ")));
}

}  // namespace

std::string describe_unusable_gps(const Measurements& measurements, const GpsPriors& gps) {
  const auto fix_count = std::ranges::count_if(measurements.images | std::views::values,
                                               [](const ImageMeasurements& image) { return image.gps.has_value(); });
  const std::size_t distinct_count = measurements.list_gps_positions().size();
  if (fix_count == 0) return {};
  if (distinct_count < min_reference_count && std::cmp_less(distinct_count, fix_count))
    return fmt::format("the {} GPS positions repeat {} fix(es), as from a receiver that does not update", fix_count,
                       distinct_count);
  return fmt::format("the GPS positions of {} images are too few or too imprecise for the extent of the scene",
                     gps.count_distinct_fixes());
}

void add_gps_residuals(const Bundle& bundle, const GpsPriors& gps, GeoreferenceSummary& summary,
                       std::vector<std::string>& warnings) {
  summary.gps_residuals = gps.list_residuals(bundle);
  std::vector<Vec3d> used;
  std::vector<const GpsResidual*> outliers, repeated;
  for (std::size_t i = 0; i < summary.gps_residuals.size(); ++i) {
    const GpsResidual& entry = summary.gps_residuals[i];
    if (entry.is_used) {
      used.push_back(entry.residual);
    } else {
      (gps.is_outlier(i) ? outliers : repeated).push_back(&entry);
    }
  }
  summary.gps = compute_residual_statistics(used);
  for (const Vec3d residual : used)
    summary.gps_offset = summary.gps_offset + 1. / static_cast<double>(used.size()) * residual;
  const std::size_t image_count = bundle.images.size();
  if (const std::size_t count = image_count - summary.gps_residuals.size(); count > 0)
    warnings.push_back(
        fmt::format("{} of {} photos have no GPS position, and are located by their matches", count, image_count));
  if (!repeated.empty()) {
    warnings.push_back(
        fmt::format("{} of {} GPS positions repeat that of an earlier photo, and are not used; the first is that of {}",
                    repeated.size(), summary.gps_residuals.size(), repeated.front()->image_name));
  }
  if (outliers.empty()) return;
  const auto measure_error = [&](const GpsResidual* entry) { return norm(entry->residual - summary.gps_offset); };
  const GpsResidual* const worst = std::ranges::max(outliers, {}, measure_error);
  warnings.push_back(
      fmt::format("{} of {} GPS positions are gross errors, and are not used; the farthest from its camera is that of "
                  "{}, at {:.1f} m",
                  outliers.size(), summary.gps_residuals.size(), worst->image_name, measure_error(worst)));
}

void add_point_residuals(const Bundle& bundle, std::string_view file_name, std::span<const MeasuredPoint> points,
                         GeoreferenceSummary& summary, std::vector<std::string>& warnings) {
  const bool is_aligned = summary.geodetic_origin.has_value();
  summary.rejected_marks = list_rejected_marks(bundle, is_aligned, points);
  for (const auto& [point_name, image_name, line_number, error_px] : summary.rejected_marks) {
    warnings.push_back(fmt::format("{}:{}: the mark of {} in {} {}, and is left out", file_name, line_number,
                                   point_name, image_name,
                                   error_px > 0 ? fmt::format("is {:.0f} px from the point", error_px)
                                                : "is in a photo that does not show the point"));
  }
  if (!is_aligned) return;
  const Triangulator triangulator(bundle);
  for (const MeasuredPoint& point : points) {
    if (point.listed_position) summary.points.push_back(describe_point(triangulator, point));
  }
  summary.control = compute_role_statistics(summary.points, PointRole::control);
  summary.check = compute_role_statistics(summary.points, PointRole::check);
  warn_about_points(file_name, summary, warnings);
  if (has_uniform_heights(points)) {
    warnings.push_back(fmt::format(
        "{}: the heights of the control points are all equal or missing, so they only level the model", file_name));
  }
}

}  // namespace rayknit::georef
