#pragma once

// The positions of marked points in a model, from their consistent marks.

#include <optional>
#include <span>
#include <vector>

#include "rayknit/georef/summary.h"
#include "rayknit/georef/triangulator.h"
#include "rayknit/scene/marked_point.h"

namespace rayknit::georef {

struct MeasuredPoint {
  const MarkedPoint* source = nullptr;
  /// Its marks in registered images. The `point` of each is its index in `source->marks`.
  std::vector<BundleObservation> marks = {};
  /// Those that agree with `position`.
  std::vector<BundleObservation> inliers = {};
  /// The intersection of the inliers' rays, if there are two.
  std::optional<Vec3d> position = {};
  /// The size of a pixel there, and the distance of the cameras.
  double sample_distance = 0, camera_distance = 0;
  /// The surveyed position in the target frame. Without a surveyed height, z is an estimate.
  std::optional<Vec3d> listed_position = {};
  /// Whether `listed_position` contradicts those of the other control points.
  bool is_outlier = false;

  /// Returns whether it constrains the model.
  [[nodiscard]] bool is_control() const {
    return position && listed_position && !source->is_check_point && !is_outlier;
  }
  /// Returns `position` minus `listed_position`, which must both be set. Its z is zero without a surveyed height.
  [[nodiscard]] Vec3d compute_residual() const {
    const Vec3d residual = position.value() - listed_position.value();
    return {residual.x, residual.y, source->has_height ? residual.z : 0};
  }
};

/// Selects the largest set of each point's marks that agree, and intersects their rays. If `is_aligned`, the bundle is
/// in the frame of the listed positions, and these decide between sets of equal size.
void measure_points(const Bundle& bundle, bool is_aligned, std::span<MeasuredPoint> points);

/// Returns the marks that are not inliers. Of a point without a position, that is the mark furthest from its listed
/// position if `is_aligned` and its marks contradict each other.
std::vector<RejectedMark> list_rejected_marks(const Bundle& bundle, bool is_aligned,
                                              std::span<const MeasuredPoint> points);

}  // namespace rayknit::georef
