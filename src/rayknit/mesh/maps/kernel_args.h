#pragma once

// The arguments of the kernels in mesh/maps/kernels/.
//
// Grid coordinates are in cells of the map: x runs east from its west edge, y south from its north edge, and z up from
// its base height. A cell of the level `shift` has a side of 2^shift cells. Every kernel computes a cell from its
// integer coordinates in the whole map, so no result depends on the window that contains the cell.

#include <cstddef>
#include <cstdint>

#include "rayknit/mesh/texture/kernel_args.h"

namespace rayknit::ortho {

/// The number of views whose heights a cell keeps.
inline constexpr int height_slot_count = 5;
/// The value of a cell without a height.
inline constexpr float no_height = -1e30f;
/// Rays that descend less steeply than this, which is 15 degrees, measure distant or vertical surfaces.
inline constexpr float min_ray_slope = 0.27f;

/// A pit is filled if it is narrower than twice this many height cells, and more than twice as deep as that.
inline constexpr int pit_radius = 4;

/// Views are selected at a level that is this much coarser than that of the heights.
inline constexpr int selection_shift = 2;
/// The radii in selection cells over which a view's visibility is averaged, and over which two views are blended.
inline constexpr int visibility_radius = 2, feather_radius = 3;
/// The number of nodes along each side of a view's lattices of distortion and of gains.
inline constexpr int lens_lattice_side = 65, gain_lattice_side = 17;

/// The cells [left, right) x [top, bottom) of one level.
struct Window {
  int left = 0, top = 0, right = 0, bottom = 0;

  [[nodiscard]] HOST_DEVICE int get_width() const { return right - left; }
  [[nodiscard]] HOST_DEVICE int get_height() const { return bottom - top; }
};

/// The values of a window's cells in row-major order, followed by the padding of a pack.
template <class T>
struct Plane {
  T* values = nullptr;
  Window window = {};

  [[nodiscard]] HOST_DEVICE T* get_address(int x, int y) const {
    return values + std::ptrdiff_t{y - window.top} * window.get_width() + (x - window.left);
  }
};

/// The geometry of a view in grid coordinates, which are relative to the corner of its `bounds`.
struct ViewFrame {
  /// Projects into the depth map. The third coordinate is the depth in meters.
  meshing::MeshProjection projection;
  /// The cells of level 0 that the view can contribute to.
  Window bounds;
  /// The distance in cells at which a pixel of the photo has the size of the ground sample distance.
  float nominal_distance;
};

/// A view's depth map in device memory.
struct DeviceDepths {
  const float* values;
  /// A point is occluded if the measured depth is less by more than this fraction plus `absolute_tolerance`.
  float relative_tolerance, absolute_tolerance;
};

/// A view's photo in device memory.
struct DevicePhoto {
  texturing::ColorImage image;
  /// A lattice over the depth map's area. x and y are the position in `image`, with pixel centers at integers.
  const Float4* lens_lattice;
};

// These kernels compute the heights (heights.cpp). Their grid is that of `window`, or else of the output plane.

/// Runs on the pixels of a depth map. Raises each cell of `layer` to the quantized height of the points within it.
struct SplatDepths {
  static constexpr const char* name = "splat depths";
  ViewFrame frame;
  /// The inverse of the projection's matrix.
  Mat3f ray_from_pixel;
  const float* depths;
  float min_z;
  int shift;
  Plane<std::int32_t> layer;
};

/// The heights of the views that see each cell best, in descending order of a priority in the upper bits. Zero marks an
/// empty slot.
struct HeightSlots {
  Plane<std::int32_t> planes[height_slot_count];
};

/// Inserts the heights of `layer` into the slots, and zeroes them in the layer.
struct MergeLayer {
  static constexpr const char* name = "merge layer";
  Window window;
  ViewFrame frame;
  int shift;
  Plane<std::int32_t> layer;
  HeightSlots slots;
};

/// Stores the mean of the slots that are within `tolerance` of their median, or of a clearly higher surface that two
/// slots agree on.
struct ResolveHeights {
  static constexpr const char* name = "resolve heights";
  HeightSlots slots;
  int shift;
  float tolerance;
  Plane<float> heights;
};

/// Replaces a height that no neighbors are within `spike_tolerance` of by their median, and then averages it with the
/// neighbors that are within `noise_tolerance`.
struct FilterHeights {
  static constexpr const char* name = "filter heights";
  Plane<float> input, output;
  float spike_tolerance, noise_tolerance;
};

// A hole next to a wall or a crown is usually ground that those occlude. So the next two kernels ignore the values that
// exceed the lowest one by more than `max_step`, and the hole becomes no ramp.

/// Stores in each cell of `coarse` the mean of its four cells in `fine` that have a height.
struct ReduceHeights {
  static constexpr const char* name = "reduce heights";
  Plane<float> fine, coarse;
  float max_step;
};

/// Interpolates the cells of `fine` that have no height in `coarse`, which has no such cells.
struct FillHeights {
  static constexpr const char* name = "fill heights";
  Plane<float> fine, coarse;
  float max_step;
};

/// Stores the maximum or the minimum of the cells within pit_radius along `step`, which must be within `input`.
struct SpreadHeights {
  static constexpr const char* name = "spread heights";
  Plane<float> input, output;
  Vec2<int> step;
  bool is_maximum;
};

/// Runs on the cells of `closed`. Raises the heights that are more than `min_depth` below it.
struct FillPits {
  static constexpr const char* name = "fill pits";
  Plane<float> closed, heights;
  float min_depth;
};

/// A plane that is interpolated at the cells of level 0.
struct Field {
  Plane<float> plane;
  int shift;
};

/// Stores offset + scale * z, rounded to a multiple of `step`, or `no_data` where the coverage is below one half.
struct StoreHeights {
  static constexpr const char* name = "store heights";
  Field heights, coverage;
  float offset, scale, step, no_data;
  Plane<float> output;
};

// These kernels compute the colors (colors.cpp).

/// Stores the mean red, green, blue and gradient of a photo over each cell of the level `shift`. The gradient is zero
/// if a part of the cell is masked or outside the photo.
struct SampleColors {
  static constexpr const char* name = "sample colors";
  ViewFrame frame;
  DeviceDepths depths;
  DevicePhoto photo;
  /// Their level is at most `shift`.
  Field heights;
  int shift;
  Plane<Float4> samples;
  /// Receives the fraction of each cell whose height the depth map does not contradict.
  Plane<float> agreements;
};

/// Stores how well a view's depth map confirms each selection cell, from 0 to 1.
struct ComputeVisibility {
  static constexpr const char* name = "compute visibility";
  Window window;
  ViewFrame frame;
  DeviceDepths depths;
  /// Its pixels are null if none is masked.
  DevicePhoto photo;
  Field heights;
  Plane<float> visibilities;
};

/// Assigns a view to the selection cells in which its score exceeds that of all previous views.
struct SelectView {
  static constexpr const char* name = "select view";
  Window window;
  ViewFrame frame;
  Field heights;
  Plane<float> visibilities;
  /// The factor on the scores.
  float quality;
  /// The view's index plus one.
  int label;
  Plane<float> scores;
  Plane<std::int32_t> labels;
};

/// Stores the weighted count of the selection cells around each one that have `label`.
struct FeatherLabel {
  static constexpr const char* name = "feather label";
  Window window;
  Plane<std::int32_t> labels;
  int label;
  Plane<float> weights;
};

/// The weighted sums of red, green and blue, and the sum of the weights.
struct ColorSums {
  Plane<float> planes[4];
};

struct AccumulateColors {
  static constexpr const char* name = "accumulate colors";
  Window window;
  ViewFrame frame;
  DeviceDepths depths;
  DevicePhoto photo;
  /// A lattice over the depth map's area, with the factors on red, green and blue.
  const Float4* gain_lattice;
  Field heights, weights;
  ColorSums sums;
};

/// Stores the mean colors, or zero where there is no view or the coverage is below one half.
struct StoreColors {
  static constexpr const char* name = "store colors";
  ColorSums sums;
  Field coverage;
  Plane<std::uint32_t> output;
};

}  // namespace rayknit::ortho
