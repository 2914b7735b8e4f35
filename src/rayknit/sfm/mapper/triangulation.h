#pragma once

#include <optional>
#include <span>
#include <vector>

#include "rayknit/sfm/mapper/tracks.h"

namespace rayknit::mapping {

/// Triangulates one track at a time, robustly, from its registered images. It reuses its memory.
class TrackTriangulator {
 public:
  /// Refers to `geometries`.
  TrackTriangulator(std::span<const ImageGeometry> geometries, double max_error_px)
      : geometries_(geometries), max_error_px_(max_error_px) {}

  void load_track(std::span<const TrackElement> track);

  /// Returns the point that most of the remaining rays agree with, and removes those rays. A further call finds the
  /// second point of a track that a false match has joined. Empty if no rays intersect at a sufficient angle.
  std::optional<Vec3d> extract_point();

  /// Appends the elements of the last point.
  void append_inliers(Array<TrackElement>& elements) const;

 private:
  struct Ray {
    Vec3d origin, direction;
    /// The inverse square of the inlier threshold in radians.
    double weight;
    TrackElement element;
  };

  /// Returns the squared ratio of the ray's error to the threshold, or infinity if `point` is behind it.
  static double compute_error(const Ray& ray, Vec3d point);
  static Vec3d intersect_rays(std::span<const Ray> rays);
  static Vec3d refine_point(std::span<const Ray> rays, Vec3d point);
  [[nodiscard]] std::optional<Vec3d> find_consensus_point() const;
  void collect_inliers(Vec3d point);
  [[nodiscard]] bool has_sufficient_parallax(Vec3d point) const;

  std::span<const ImageGeometry> geometries_;
  double max_error_px_;
  std::vector<Ray> rays_;
  std::vector<Ray> inliers_;
};

/// Returns the points of `tracks`, each with the elements that agree with it.
Tracks triangulate_tracks(const Problem& problem, const Reconstruction& reconstruction, const Tracks& tracks,
                          double max_error_px);

}  // namespace rayknit::mapping
