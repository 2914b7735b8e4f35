#include "rayknit/georef/marked_points.h"

#include <algorithm>
#include <cmath>

#include "rayknit/core/statistics.h"

namespace rayknit::georef {
namespace {

class MarkSelector {
 public:
  /// `points` give the precision of the marks.
  MarkSelector(const Bundle& bundle, std::span<const MeasuredPoint> points) : bundle_(bundle), triangulator_(bundle) {
    // With fewer points, the median may be that of a wrong mark.
    constexpr std::size_t min_point_count = 3;
    std::vector<double> errors;
    for (const MeasuredPoint& point : points) {
      const std::optional<Vec3d> position = triangulator_.intersect_rays(point.marks);
      if (!position) continue;
      std::vector<double> point_errors;
      for (const BundleObservation& mark : point.marks)
        point_errors.push_back(triangulator_.compute_error_px(mark, *position) / get_side(mark));
      errors.push_back(compute_median(point_errors));
    }
    if (errors.size() < min_point_count) return;
    relative_threshold_ = clamp(5 * compute_quantile(errors, 0.25), relative_threshold_, max_relative_threshold);
  }

  void measure_point(bool is_aligned, MeasuredPoint& point) const {
    point.inliers = find_largest_consensus(point.marks, is_aligned ? point.listed_position : std::nullopt);
    point.position = triangulator_.intersect_rays(point.inliers);
    if (point.position) {
      // A pair of close images can reject a correct mark that the complete set accepts.
      std::vector<BundleObservation> inliers = select_inliers(point.marks, *point.position);
      if (inliers.size() > point.inliers.size()) {
        point.inliers = std::move(inliers);
        point.position = triangulator_.intersect_rays(point.inliers);
      }
    }
    if (!point.position) return point.inliers.clear();
    point.sample_distance = point.camera_distance = 0;
    const double weight = 1. / static_cast<double>(point.inliers.size());
    for (const BundleObservation& mark : point.inliers) {
      point.sample_distance += weight * triangulator_.compute_sample_distance(mark, *point.position);
      point.camera_distance += weight * norm(*point.position - triangulator_.get_center(mark.image));
    }
  }

 private:
  /// Relative to the longer side of an image. A user's mark is more precise, and another target further away.
  static constexpr double min_relative_threshold = 0.004, max_relative_threshold = 0.02;

  [[nodiscard]] double get_side(const BundleObservation& mark) const {
    const Camera& camera = bundle_.cameras[bundle_.images[mark.image].camera];
    return max(camera.width, camera.height);
  }

  [[nodiscard]] std::vector<BundleObservation> select_inliers(Track marks, Vec3d position) const {
    std::vector<BundleObservation> inliers;
    std::ranges::copy_if(marks, std::back_inserter(inliers), [&](const BundleObservation& mark) {
      return triangulator_.compute_error_px(mark, position) <= relative_threshold_ * get_side(mark);
    });
    return inliers;
  }

  /// Tries the intersection of each pair of marks, or of each mark with a bounded number of others.
  [[nodiscard]] std::vector<BundleObservation> find_largest_consensus(Track marks,
                                                                      std::optional<Vec3d> expected) const {
    constexpr std::size_t max_first_mark_count = 16;
    std::vector<BundleObservation> best;
    double best_cost = HUGE_VAL;
    for (std::size_t i = 0; i < marks.size() && best.size() < marks.size();
         i += marks.size() / max_first_mark_count + 1) {
      for (std::size_t j = i + 1; j < marks.size() && best.size() < marks.size(); ++j) {
        const std::optional<Vec3d> position = triangulator_.intersect_rays(std::array{marks[i], marks[j]});
        if (!position) continue;
        std::vector<BundleObservation> inliers = select_inliers(marks, *position);
        double cost = expected ? norm(*position - *expected) : 0;
        for (const BundleObservation& mark : inliers)
          cost += expected ? 0 : triangulator_.compute_error_px(mark, *position);
        if (inliers.size() < best.size() || (inliers.size() == best.size() && !(cost < best_cost))) continue;
        best = std::move(inliers);
        best_cost = cost;
      }
    }
    return best;
  }

  const Bundle& bundle_;
  Triangulator triangulator_;
  double relative_threshold_ = min_relative_threshold;
};

}  // namespace

void measure_points(const Bundle& bundle, bool is_aligned, std::span<MeasuredPoint> points) {
  if (points.empty()) return;
  const MarkSelector selector(bundle, points);
  for (MeasuredPoint& point : points) selector.measure_point(is_aligned, point);
}

std::vector<RejectedMark> list_rejected_marks(const Bundle& bundle, bool is_aligned,
                                              std::span<const MeasuredPoint> points) {
  const Triangulator triangulator(bundle);
  std::vector<RejectedMark> rejected;
  const auto add_mark = [&](const MeasuredPoint& point, const BundleObservation& mark, Vec3d position) {
    const PointMark& source = point.source->marks[mark.point];
    const double error_px = triangulator.compute_error_px(mark, position);
    rejected.push_back(
        {point.source->name, source.image_name, source.line_number, std::isinf(error_px) ? 0 : error_px});
  };
  for (const MeasuredPoint& point : points) {
    if (point.position) {
      for (const BundleObservation& mark : point.marks) {
        if (!std::ranges::contains(point.inliers, mark.point, &BundleObservation::point))
          add_mark(point, mark, *point.position);
      }
    } else if (is_aligned && point.listed_position && triangulator.intersect_rays(point.marks)) {
      const Vec3d position = *point.listed_position;
      const auto compute_error = [&](const auto& mark) { return triangulator.compute_error_px(mark, position); };
      add_mark(point, std::ranges::max(point.marks, {}, compute_error), position);
    }
  }
  return rejected;
}

}  // namespace rayknit::georef
