#pragma once

#include "rayknit/mesh/maps/layout.h"

namespace rayknit::ortho {

struct MapCoverage {
  /// A value for each coarse cell. The map covers the positions at which their interpolation is at least one half.
  Image<float> mask;
  /// In square meters.
  double area = 0;
  /// The median number of views that contain a covered cell.
  int median_overlap = 0;
};

/// A map covers what was measured, what two views show from above, and the holes within those areas that one view
/// shows. Fills the holes of `layout.coarse_heights`, and crops the layout to the coverage.
MapCoverage compute_map_coverage(const Context& context, MapLayout& layout);

}  // namespace rayknit::ortho
