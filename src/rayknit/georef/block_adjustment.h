#pragma once

// Bundle adjustment of a block of images under GPS positions and control points.

#include <optional>
#include <span>
#include <vector>

#include "rayknit/compute/context.h"
#include "rayknit/georef/marked_points.h"
#include "rayknit/georef/measurements.h"

namespace rayknit::georef {

struct BlockConstraints {
  /// Empty, or an element for each image.
  std::vector<std::optional<PositionPrior>> camera_priors = {};
  /// The control points among them are used. If there are any, the camera priors may have a common offset.
  std::span<const MeasuredPoint> points = {};
  Accuracy control_accuracy = {};
  bool fixed_focal_length = false, fixed_distortion = false;
  /// Whether the principal points of cameras with many images are estimated.
  bool refines_principal_point = false;
};

/// Adjusts the cameras of a bundle on an evenly spread subset of its tracks.
class BlockAdjuster {
 public:
  /// The bundle's observations must be sorted by point. `focal_lengths` has the metadata's value for each camera, if
  /// there is one: above flat ground, nothing else tells the focal length from the height.
  BlockAdjuster(const Context& context, const Bundle& bundle, std::span<const std::optional<double>> focal_lengths);

  /// Updates the cameras, the poses and the selected points of `bundle`, which is the constructor's in any frame.
  void adjust_block(const BlockConstraints& constraints, Bundle& bundle) const;

 private:
  [[nodiscard]] Bundle make_problem(const Bundle& bundle) const;

  const Context& context_;
  /// The solver's unit of image measurements, in pixels. Keypoints of large images are less precise.
  double pixel_size_;
  /// The mean of the prior on each camera's parameters, in that unit, and whether it comes from the metadata.
  std::vector<std::pair<Camera, bool>> camera_means_;
  /// The observations refer to the points by their index in `point_indices_`.
  std::vector<std::uint32_t> point_indices_;
  Array<BundleObservation> observations_;
};

}  // namespace rayknit::georef
