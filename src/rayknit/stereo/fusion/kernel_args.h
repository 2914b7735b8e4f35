#pragma once

// The arguments of the kernels that convert and fuse finished maps. Their bodies are in kernels/.

#include "rayknit/stereo/level_view.h"

namespace rayknit::mvs {

/// Converts consecutive rows of one view's planes into the five channels of a DepthMap, without padding.
struct ExportMap {
  static constexpr const char* name = "export depth map";
  static constexpr int channel_count = 5;
  /// The first pixel of `first_row`.
  const PackedPlane* planes;
  int pitch;
  int width;
  int first_row, row_count;
  PinholeIntrinsics intrinsics;
  float focal_baseline;
  /// If true, the planes that the filter rejected become zero.
  bool is_filtered;
  /// Each has `row_count` rows.
  float* channels;
};

/// Converts one view's depth channel and three normal channels, without padding, into planes.
struct ImportMap {
  static constexpr const char* name = "import depth map";
  LevelView level;
  const float* channels;
  PackedPlane* output;
};

/// Selects the pixels of one view that become points.
struct SelectPoints {
  static constexpr const char* name = "select points";
  LevelView level;
  /// Output for each pixel, without padding: one bit for each source that agrees, or zero if it is not selected.
  std::int32_t* consistent_views;
};

/// Writes each selected point as the mean over its consistent views. The grid divides `pixel_indices` into rows.
struct WritePoints {
  static constexpr const char* name = "write points";
  /// The size of a CloudPoint in 32-bit words.
  static constexpr int word_count = 8;
  static constexpr int row_size = 2048;
  LevelView level;
  const std::int32_t* consistent_views;
  const std::int32_t* pixel_indices;
  int point_count;
  std::int32_t* points;
};

}  // namespace rayknit::mvs
