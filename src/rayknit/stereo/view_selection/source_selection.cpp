#include "rayknit/stereo/view_selection/source_selection.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace rayknit::mvs {
namespace {

/// Returns how well two views match a point, from 0 to 1. Depth is imprecise at small triangulation angles, and a
/// surface's appearance differs at wide ones.
double score_triangulation_angle(double angle) {
  constexpr double min_angle = 0.05 * degree;
  constexpr double sufficient_angle = 5 * degree;
  constexpr double wide_angle = 20 * degree;
  return angle < min_angle ? 0 : square(min(angle / sufficient_angle, 1.)) / (1 + square(angle / wide_angle));
}

/// Returns how well two views match a point at which their pixel sizes have this ratio, from 0 to 1.
double score_resolution_ratio(double ratio) {
  constexpr double max_similar_ratio = 1.5;
  return square(min(max_similar_ratio * min(ratio, 1 / ratio), 1.));
}

}  // namespace

/// A view that shares points with the reference view.
struct SourceSelector::Candidate {
  struct PointScore {
    /// Index into the reference view's sampled points.
    int point_index;
    float score;
  };

  int view_index = 0;
  std::vector<PointScore> point_scores = {};
  double total_score = 0;
  /// Sums over the points, weighted by their scores. The resolution is relative to the reference view's. The baseline
  /// is that of a rectified pair with the same disparities, so a coarser view and a motion along the ray reduce it.
  double resolution_sum = 0, baseline_sum = 0;
  /// Less than 1 if this view is nearer to a selected source than to the reference view.
  double novelty = 1;
};

SourceSelector::SourceSelector(std::span<const StereoView> views, const ViewPoints& view_points)
    : views_(views), view_points_(view_points) {
  for (const StereoView& view : views) centers_.push_back(view.camera_from_world.centre());
}

/// Returns a few points from each cell of a grid over the image, so that a richly textured part does not outweigh the
/// rest.
std::vector<const SparsePoint*> SourceSelector::sample_points(int view_index) const {
  constexpr int grid_size = 8;
  constexpr std::size_t max_cell_point_count = 4;
  const StereoView& view = views_[view_index];
  const auto to_cell = [](double fraction) {
    return static_cast<int>(clamp(fraction * grid_size, 0., grid_size - 1.));
  };
  std::array<std::vector<const SparsePoint*>, grid_size * grid_size> cells;
  for (const ViewPoint& view_point : view_points_.get_points(view_index)) {
    const Vec3d point = view.camera_from_world * view_point.point->position;
    const Vec2d pixel = view.camera.project(point);
    if (point.z <= 0 || !std::isfinite(pixel.x + pixel.y)) continue;
    cells.at(to_cell(pixel.y / view.camera.height) * grid_size + to_cell(pixel.x / view.camera.width))
        .push_back(view_point.point);
  }
  std::vector<const SparsePoint*> points;
  for (const std::vector<const SparsePoint*>& cell : cells) {
    const std::size_t count = min(cell.size(), max_cell_point_count);
    for (std::size_t i = 0; i < count; ++i) points.push_back(cell[i * cell.size() / count]);
  }
  return points;
}

/// Returns the views that observe any of `points` from another position, in the order of their first point.
std::vector<SourceSelector::Candidate> SourceSelector::list_candidates(
    int view_index, std::span<const SparsePoint* const> points) const {
  const StereoView& view = views_[view_index];
  std::vector<Candidate> candidates;
  std::unordered_map<int, std::size_t> candidate_index_by_view;
  for (int point_index = 0; point_index < std::ssize(points); ++point_index) {
    const Vec3d position = points[point_index]->position;
    const Vec3d ray = position - centers_[view_index];
    const double depth = (view.camera_from_world * position).z;
    for (const Observation observation : points[point_index]->track) {
      const int source = view_points_.get_view_index(observation);
      const Vec3d source_ray = position - centers_[source];
      const double source_depth = (views_[source].camera_from_world * position).z;
      const double resolution = views_[source].camera.fx / source_depth * depth / view.camera.fx;
      const double cross_norm = norm(cross(ray, source_ray));
      const double score =
          score_triangulation_angle(std::atan2(cross_norm, dot(ray, source_ray))) * score_resolution_ratio(resolution);
      if (!(source_depth > 0 && score > 0)) continue;
      const auto [entry, is_new] = candidate_index_by_view.try_emplace(source, candidates.size());
      if (is_new) candidates.push_back({source});
      Candidate& candidate = candidates[entry->second];
      candidate.point_scores.push_back({point_index, static_cast<float>(score)});
      candidate.total_score += score;
      candidate.resolution_sum += score * resolution;
      candidate.baseline_sum += score * min(resolution, 1.) * cross_norm / norm(source_ray);
    }
  }
  return candidates;
}

/// Picks candidates greedily. Each pick lowers the value of its points and of the candidates near it, so the sources
/// cover the whole image, and observe it from different sides.
std::vector<SourceSelector::Candidate> SourceSelector::pick_candidates(int view_index,
                                                                       std::vector<Candidate> candidates,
                                                                       std::size_t point_count,
                                                                       std::size_t max_count) const {
  std::vector<double> coverages(point_count);
  const auto compute_gain = [&](const Candidate& candidate) {
    double gain = 0;
    for (const auto [point_index, score] : candidate.point_scores) gain += score / (1 + coverages[point_index]);
    return candidate.novelty * gain;
  };
  std::vector<Candidate> picks;
  while (picks.size() < max_count && !candidates.empty()) {
    std::vector<double> gains(candidates.size());
    std::ranges::transform(candidates, gains.begin(), compute_gain);
    const auto best = candidates.begin() + (std::ranges::max_element(gains) - gains.begin());
    const Candidate& pick = picks.emplace_back(std::move(*best));
    candidates.erase(best);
    for (const auto [point_index, score] : pick.point_scores) coverages[point_index] += score;
    for (Candidate& candidate : candidates) {
      const Vec3d center = centers_[candidate.view_index];
      const double spacing = norm(center - centers_[pick.view_index]) / norm(center - centers_[view_index]);
      // Even at the same position, as on a rig or among cube faces, a view can cover other points.
      constexpr double min_novelty = 0.25;
      candidate.novelty = min(candidate.novelty, max(spacing, min_novelty));
    }
  }
  return picks;
}

SelectedSources SourceSelector::select_sources(int view_index, std::size_t max_count,
                                               const std::function<bool(int)>& is_allowed) const {
  // The filter confirms most pixels in the first two sources.
  constexpr std::size_t baseline_source_count = 2;
  const std::vector<const SparsePoint*> points = sample_points(view_index);
  std::vector<Candidate> candidates = list_candidates(view_index, points);
  std::erase_if(candidates, [&](const Candidate& candidate) { return !is_allowed(candidate.view_index); });
  // A much coarser view would blur this view's planes, so it is used only if the filter would lack two other sources.
  const auto is_coarse = [](const Candidate& candidate) {
    return candidate.resolution_sum < candidate.total_score / 2;
  };
  if (std::ssize(candidates) - std::ranges::count_if(candidates, is_coarse) >= 2) std::erase_if(candidates, is_coarse);
  if (candidates.empty()) return {};

  SelectedSources result;
  double baseline_sum = 0, total_score = 0;
  for (const Candidate& pick : pick_candidates(view_index, std::move(candidates), points.size(), max_count)) {
    result.view_indices.push_back(pick.view_index);
    if (result.view_indices.size() > baseline_source_count) continue;
    baseline_sum += pick.baseline_sum;
    total_score += pick.total_score;
  }
  if (total_score > 0) result.baseline = baseline_sum / total_score;
  return result;
}

}  // namespace rayknit::mvs
