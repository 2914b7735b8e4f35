#pragma once

// Chooses the grid of a map from a sample of the depth maps, and places the views on it.

#include "rayknit/compute/context.h"
#include "rayknit/mesh/maps/kernel_args.h"
#include "rayknit/mesh/maps/map_ranks.h"
#include "rayknit/mesh/maps/views.h"

namespace rayknit::ortho {

/// A north-up raster. Lengths are in meters.
struct MapGrid {
  /// The outer edges of the first cell. They are multiples of the cell size.
  double west = 0, north = 0;
  double cell_size = 1;
  int width = 0, height = 0;
  /// The height at which the grid coordinate z is zero.
  double base_height = 0;
};

/// Within a view, the map projection is treated as affine. Its error is the Earth's curvature: 1 mm at 100 m from the
/// view's center.
struct PlacedView {
  /// The bounds are empty if the view has no depth below its horizon.
  ViewFrame frame = {};
  Mat3f ray_from_pixel = {};
  /// The view's points below this z are outliers.
  float min_z = 0;
  /// The photo is reduced by this factor, so that its pixels are about as large as the cells.
  int photo_reduction = 1;
};

struct MapLayout {
  MapGrid grid;
  /// The median footprints in meters of a pixel of the photos and of the depth maps.
  double ground_sample_distance = 0, depth_pixel_size = 0;
  /// The level at which heights are computed, whose cells are about as large as the depth maps' pixels, or larger.
  int height_shift = 0;
  /// The level of the planes that cover the whole map. Its cells have about 1/64 of a view's side.
  int coarse_shift = 0;
  std::vector<PlacedView> views = {};
  /// The mean measured z in each coarse cell, or no_height.
  Image<float> coarse_heights = {};
};

/// `resolution_m` is the cell size, or zero for the ground sample distance. Each rank reads a part of the depth
/// maps, up to `read_count` in parallel. Throws EmptyResult if no view has depth below its horizon, and InputError if
/// `resolution_m` is far below the ground sample distance.
MapLayout compute_map_layout(const Context& context, const MapViews& views, double resolution_m, std::size_t read_count,
                             const MapRanks& ranks);

/// Returns the position in a view's frame of the center of the cell (x, y) of the level `shift`.
inline Vec3f get_frame_position(const ViewFrame& frame, int x, int y, int shift, float z) {
  const double side = 1 << shift;
  return {narrow((x + 0.5) * side - frame.bounds.left), narrow((y + 0.5) * side - frame.bounds.top), z};
}

/// Returns where a position in a view's frame appears, as fractions of the view's size, unless it is outside the view.
std::optional<Vec2f> project_to_fractions(const ViewFrame& frame, Vec3f position);

}  // namespace rayknit::ortho
