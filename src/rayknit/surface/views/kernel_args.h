#pragma once

// The images of a surface's views, and the kernels that prepare them. Positions are relative to the volume's origin.

#include "rayknit/compute/target.h"
#include "rayknit/mesh/raster/kernel_args.h"
#include "rayknit/surface/tsdf/kernel_args.h"

namespace rayknit::surface {

/// Converts a view's planes and photo into the arrays of a DepthImage that has `has_pixel_weights`.
struct PackView {
  static constexpr const char* name = "pack view";
  /// Sums of this many colors on a side fit 15 bits.
  static constexpr int max_reduction_shift = 3;
  PinholeIntrinsics source_camera;
  float focal_baseline;
  /// mvs::PackedPlane values.
  const std::uint64_t* source_planes;
  const std::int32_t* source_colors;
  int source_pitch;
  /// A pixel of the result covers 2^reduction_shift source pixels on a side.
  int reduction_shift;
  int width;
  float* depths;
  std::int32_t* colors;
};

/// The levels of a photo's pyramid have one pitch, and each follows the rows of the previous one.
struct PyramidLayout {
  static constexpr int level_count = 4;
  /// The radius of the window whose mean and contrast are removed.
  static constexpr int radius = 4;
  /// The size of level 0.
  int width, height;

  /// A row has space for `radius` more pixels at both ends, and for the last pack of each kernel.
  [[nodiscard]] HOST_DEVICE int get_pitch() const {
    return ((width + 2 * radius) / max_lane_count + 2) * max_lane_count;
  }
  [[nodiscard]] HOST_DEVICE int get_first_row(int level) const {
    int row = 0;
    for (int i = 0; i < level; ++i) row += height >> i;
    return row;
  }
  [[nodiscard]] HOST_DEVICE int find_level(int row) const {
    int level = 0;
    for (int i = 1; i < level_count; ++i) level += row >= get_first_row(i) ? 1 : 0;
    return level;
  }
};

/// Converts a photo to level 0, or halves the level before `level`. Each row starts with `radius` copies of its first
/// pixel, and ends likewise.
struct ComputeIntensities {
  static constexpr const char* name = "compute intensities";
  PyramidLayout layout;
  int level;
  const std::int32_t* colors;
  float* intensities;
};

// The next three kernels process the rows of all levels.

/// Sums the intensities and their squares over the window's rows.
struct SumColumns {
  static constexpr const char* name = "sum intensity columns";
  PyramidLayout layout;
  const float* intensities;
  float *sums, *squared_sums;
};

/// Subtracts the window's mean from each intensity, divides by its standard deviation, and rounds to a byte.
struct NormalizeIntensities {
  static constexpr const char* name = "normalize intensities";
  PyramidLayout layout;
  const float *sums, *squared_sums;
  /// The intensities, which are replaced by their codes.
  float* values;
};

/// The normalized intensities of a photo. A word has the bytes of the pixels (x, y), (x + 1, y), (x, y + 1) and
/// (x + 1, y + 1), so that one load serves a bilinear sample.
struct IntensityPyramid {
  /// A byte b stands for (b - 128) `unit`. The rounding error is a twentieth of the noise between views.
  static constexpr float unit = 1.f / 32;
  /// The distance between the rows of level 0. It halves with each level.
  int pitch;
  std::int32_t level_offsets[PyramidLayout::level_count];
  std::int32_t* words;
};

struct PackIntensities {
  static constexpr const char* name = "pack intensities";
  PyramidLayout layout;
  const float* codes;
  IntensityPyramid pyramid;
};

struct ViewImages {
  DepthImage image;
  IntensityPyramid pyramid;
};

/// Kernels over vertices or probes run on a grid of this width, and their arrays are padded to whole rows.
inline constexpr int item_row_size = 1024;
/// This many consecutive vertices or probes share a list of views.
inline constexpr int item_chunk_size = 128;
/// A view is ignored where a voxel spans fewer of its pixels. That bounds the number of views of a point in a long
/// street.
inline constexpr float min_visible_voxel_px = 0.125f;

constexpr Grid make_item_grid(std::size_t count) {
  return {item_row_size, static_cast<int>((count + item_row_size - 1) / item_row_size)};
}
constexpr std::size_t pad_item_count(std::size_t count) {
  return std::size_t{item_row_size} * make_item_grid(count).height;
}

struct DeviceView {
  ViewImages images;
  RigidTransform camera_from_volume;
  meshing::MeshProjection projection;
  /// The width in pixels of an uncontracted voxel at a depth of one.
  float voxel_px;
};

/// Some views, and the chunks of items that they may contain.
struct ViewBatch {
  const DeviceView* views;
  int chunk_count;
  const std::int32_t* chunk_indices;
  /// Entry i of `chunk_indices` has the entries of `view_indices` from starts[i] to starts[i + 1] - 1, which ascend.
  const std::int32_t *starts, *view_indices;

  [[nodiscard]] constexpr Grid get_grid() const { return make_item_grid(std::size_t{item_chunk_size} * chunk_count); }
};

}  // namespace rayknit::surface
