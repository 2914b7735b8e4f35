#pragma once

#include "rayknit/mesh/maps/image_cache.h"

namespace rayknit::ortho {

struct ColorLevels {
  /// The lattice of each view in device memory, with factors on red, green and blue that make overlapping views agree.
  Buffer<Float4> gains;
  /// Each view's gradients relative to those of other views of the same cells. Blur lowers it.
  std::vector<float> sharpness;

  [[nodiscard]] const Float4* get_gain_lattice(int view_index) const {
    return gains.data() + std::ptrdiff_t{view_index} * square(gain_lattice_side);
  }
};

/// Estimates each view's exposure and white balance, the vignetting and the sun's shading that all share, and a smooth
/// remainder for each view, such as a cloud's shadow or the sun's hot spot. The gains lead to the median exposure at
/// the views' centers, or to a lower one if that would clip highlights. Each rank reads a part of the photos, and all
/// get the same result.
ColorLevels estimate_color_levels(const Context& context, const MapLayout& layout, const Plane<float>& coarse_heights,
                                  MapImageCache& cache, const MapRanks& ranks);

}  // namespace rayknit::ortho
