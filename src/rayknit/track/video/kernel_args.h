#pragma once

// The kernels of video tracking. Positions are in pixels of pyramid level 0, with pixel centers at integers.

#include "rayknit/geometry/reprojection.h"
#include "rayknit/track/video/shutter.h"

namespace rayknit::video {

/// An intensity from 0 to 255, in fixed point with eight fractional bits.
using Texel = std::uint16_t;

inline constexpr int max_level_count = 6;
/// The side of a patch, in pixels of the level at which it is aligned.
inline constexpr int patch_side = 8;

/// The layout of a level in a pyramid's buffer. Rows are contiguous, and padding lets a pack be read across either end.
struct Level {
  int width;
  int height;
  int offset;
};

struct ConvertToTexels {
  static constexpr const char* name = "convert to texels";
  const std::uint8_t* input;
  Texel* output;
  int width;
};

/// The levels' offsets are relative to `input` and `output`.
struct DownsampleTexels {
  static constexpr const char* name = "downsample texels";
  const Texel* input;
  Level input_level;
  Texel* output;
  Level output_level;
};

/// Finds in each grid cell the patch whose structure tensor has the largest minimum eigenvalue (Shi and Tomasi, 1994).
/// It runs on level 1, where corners survive some blur. A work item is a cell.
struct DetectCorners {
  static constexpr const char* name = "detect corners";
  static constexpr int grain_size = 32;
  static constexpr int max_cell_side = 16;
  const Texel* pyramid;
  Level level;
  int cell_side;
  int column_count;
  /// One for each cell, initially zero. A key is the bits of a float, the mean squared gradient in the weaker
  /// direction, with the lowest byte replaced by the patch's offset in the cell: `max_cell_side` * y + x.
  int* best_keys;
};

/// The levels at which patches are aligned, and the extent of the initial search.
struct SearchRange {
  int coarsest_level;
  int finest_level = 0;
  /// If positive, alignment starts at the best match on the epipolar line between disparity 0 and this value.
  float max_search_disparity = 0;
};

struct ImagePair {
  const Texel* host;
  const Texel* target;
  RigidTransform target_from_host;
  RollingShutter host_shutter;
  RollingShutter target_shutter;
  SearchRange range;
};

struct alignas(16) PatchQuery {
  Vec2f position;
  float disparity;
  int pair_index;
};

struct alignas(16) PatchAlignment {
  Vec2f position;
  /// The inverse variance of each coordinate. Zero if there is no match, and negative if the patch is out of view.
  Vec2f weight;
};

/// Aligns each patch in its target image by inverse compositional steps (Baker and Matthews, 2004), from coarse to
/// fine, invariant to brightness and contrast. The pose and the disparity give the initial position and the warp.
struct AlignPatches {
  static constexpr const char* name = "align patches";
  static constexpr int warp_count = 4;
  static constexpr int scratch_floats_per_warp = 128;
  Level levels[max_level_count] = {};
  int level_count;
  PinholeIntrinsics intrinsics;
  const ImagePair* pairs;
  const PatchQuery* queries;
  int query_count;
  PatchAlignment* alignments;
};

}  // namespace rayknit::video
