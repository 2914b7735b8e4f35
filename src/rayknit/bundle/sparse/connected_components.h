#pragma once

#include <span>
#include <vector>

#include "rayknit/scene/bundle.h"

namespace rayknit::sparse {

/// The groups of images that points, frames and rig sensors connect. Each has an independent gauge.
struct ConnectedComponents {
  static constexpr int none = -1;

  struct Component {
    std::vector<int> images;
    bool is_observed = false;
    bool has_constant_points = false;
  };

  /// `observations` must be sorted by point.
  ConnectedComponents(const Bundle& bundle, std::span<const BundleObservation> observations);

  [[nodiscard]] std::size_t count_observed() const;

  std::vector<Component> items;
  // Indices into `items`, or `none` for an element that no image uses.
  std::vector<int> frame_components;
  std::vector<int> sensor_components;
  std::vector<int> point_components;
};

}  // namespace rayknit::sparse
