#pragma once

// The arguments that all stereo kernels share: the geometry of the views and the memory layout of their pixels.

#include <cstddef>
#include <cstdint>

#include "rayknit/stereo/plane.h"

namespace rayknit::mvs {

inline constexpr int max_source_count = 10;
/// The size of the per-source tables, which lookup() requires. An unused entry describes an image without pixels.
inline constexpr int source_table_size = 16;
inline constexpr int no_source = source_table_size - 1;

/// The zero padding between the rows and between the layers of an array, so that neighbors need no bounds check.
inline constexpr int padding_px = 48;
/// The part of the padding, on each side of a gray image, that replicates the image's border.
inline constexpr int margin_px = 16;

/// Returns how many views of a size can be on the device at once, given that kernels use 32-bit pixel indices.
constexpr std::size_t count_addressable_slots(int width, int height) {
  return INT32_MAX / ((std::size_t{2} * padding_px + width) * (padding_px + height)) - 1;
}

/// A plane and its confidence in 64 bits, the form in which views read each other's results. From the most significant
/// bit: 8 bits of confidence, 12 bits each of gx and gy, and q as a float. A stored slope s stands for
/// s |s| q / (slope_scale fx), which is precise for a frontal surface and still has the range for a grazing one.
/// Zero means no estimate, and a negative q is an estimate that the filter rejected.
using PackedPlane = std::uint64_t;
inline constexpr float slope_scale = 65536;

/// The height of the correlation peak at a pixel's depth, times distinctiveness_scale. See MeasureDistinctiveness.
using Distinctiveness = std::uint16_t;
inline constexpr float distinctiveness_scale = 10000;
/// The sky and chance correlations stay below this value.
inline constexpr float min_distinctiveness = 0.1f;
/// A pixel that reaches this value is not measured again, and its confidence is not reduced.
inline constexpr float sufficient_distinctiveness = 0.2f;

/// An offset in pixels.
struct Offset {
  int x, y;
};

/// The geometry of a reference view and of its source views at one pyramid level.
struct ReferenceView {
  /// Index into the ViewSet.
  int view_index;
  int width, height;
  PinholeIntrinsics intrinsics;
  /// f B, which is the product of disparity and depth.
  float focal_baseline;
  /// The disparities of the far and the near end of the depth range.
  float min_q, max_q;
  /// No plane may have a disparity outside these bounds.
  float min_allowed_q, max_allowed_q;
  bool has_mask;
  Mat3f world_from_camera;

  int source_count;
  /// The Reprojection into each source: the columns of its matrix, then its translation.
  float to_source[12][source_table_size];
  Reprojection<float> from_source[max_source_count];
  /// The sources' camera centers in the reference camera's frame, in units of `focal_baseline`.
  Vec3f source_center[max_source_count];
  /// Fusion leaves a point to a source in which a reference pixel covers more than this many pixels.
  float max_source_area[max_source_count];
  std::int32_t source_slot[source_table_size];
  float source_width[source_table_size];
  float source_height[source_table_size];
  /// 1 / (slope_scale fx) of each source.
  float source_slope_unit[source_table_size];
};

/// A group of reference views at one pyramid level. Each layer of a launch's grid is one view of the group.
/// In every array of the level, pixel (x, y) of layer or slot i has the index i * layer_size + y * pitch + x.
struct LevelView {
  const ReferenceView* references;
  int pitch;
  int layer_size;
  /// The slot of layer 0. Colors, gray images and maps have a slot for each view of the batch, sources included.
  int first_slot;
  const std::uint32_t* colors;
  /// The planes of every view at the end of the previous round.
  const PackedPlane* maps;
};

/// The unpacked planes of a group during a round, with one layer for each view.
struct PlaneFields {
  float* q;
  float* gx;
  float* gy;
  /// The confidence plus base_weight, so that zero identifies a position outside the image.
  float* weight;
};

inline constexpr float base_weight = 0.1f;

}  // namespace rayknit::mvs
