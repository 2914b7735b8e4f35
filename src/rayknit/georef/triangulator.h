#pragma once

#include <optional>
#include <span>
#include <vector>

#include "rayknit/core/threads.h"
#include "rayknit/scene/bundle.h"

namespace rayknit::georef {

/// The observations of one point.
using Track = std::span<const BundleObservation>;

/// Returns the track of each point of `bundle`, whose observations must be sorted by point.
std::vector<Track> list_tracks(const Bundle& bundle);

/// Estimates single points under the fixed cameras of a bundle. It is valid until those change.
class Triangulator {
 public:
  explicit Triangulator(const Bundle& bundle);

  /// Returns the reprojection error, which is infinite if the camera cannot project `point`.
  [[nodiscard]] double compute_error_px(const BundleObservation& observation, Vec3d point) const;
  /// Returns the size of a pixel at `point`.
  [[nodiscard]] double compute_sample_distance(const BundleObservation& observation, Vec3d point) const;
  [[nodiscard]] Vec3d get_center(std::size_t image_index) const { return views_[image_index].center; }

  /// Returns the point with the smallest sum of squared errors near `point`.
  [[nodiscard]] Vec3d refine_point(Track track, Vec3d point) const;
  /// Returns the refined intersection of the rays, or nothing if they meet at less than one degree.
  [[nodiscard]] std::optional<Vec3d> intersect_rays(Track track) const;

 private:
  struct View {
    const Camera* camera;
    Mat3d camera_from_world;
    Vec3d center;
  };

  [[nodiscard]] Vec2d compute_residual(const BundleObservation& observation, Vec3d point) const;
  [[nodiscard]] double compute_cost(Track track, Vec3d point) const;

  std::vector<View> views_;
};

}  // namespace rayknit::georef
