#pragma once

// The arguments of the filter's kernels, in the order in which they run. Their bodies are in kernels/.

#include "rayknit/compute/sampler.h"
#include "rayknit/stereo/level_view.h"

namespace rayknit::mvs {

/// The memory layout of images that have one value for each block of 2 x 2 pixels of level 0.
struct BlockLayout {
  int pitch;
  int layer_size;
};

/// A view has one warped image for each source, then the last source's image without any warp, then its own image.
inline constexpr int unwarped_image_index = max_source_count;
inline constexpr int reference_image_index = unwarped_image_index + 1;
inline constexpr int warped_images_per_view = reference_image_index + 1;
/// All but the reference image have an image of correlations.
inline constexpr int correlation_images_per_view = reference_image_index;
inline constexpr float correlation_scale = 10000;

/// Warps each source's gray image into the reference view through the disparity of every pixel, and averages the result
/// over blocks. A block that the source does not observe is zero. The grid is that of the blocks.
struct WarpSources {
  static constexpr const char* name = "warp sources";
  LevelView level;
  BlockLayout blocks;
  const std::uint16_t* grays;
  Sampler texture;
  std::uint16_t* warped_images;
};

/// Computes the NCC of 5 x 5 blocks between the reference image and each warped image. Unlike the search's windows,
/// these follow the relief of the map and weight all pixels equally, so the search has not maximized their correlation.
struct CorrelateWarpedImages {
  static constexpr const char* name = "correlate warped images";
  LevelView level;
  BlockLayout blocks;
  const std::uint16_t* warped_images;
  /// The NCC times correlation_scale.
  std::int16_t* correlations;
  /// The variance of the reference window, in squared gray levels.
  float* variance;
};

/// The agreement of the photos with a view's map, for each block.
struct SupportFields {
  /// The maximum over the sources of the block's own correlation.
  float* local;
  /// The maximum over the sources of the mean correlation of the textured blocks around it. A wrong depth correlates by
  /// chance in one window, but not throughout a region in the same source. It is -1 where the image is static.
  float* regional;
};

/// Computes the SupportFields from the correlations of 5 x 5 spaced blocks.
struct AggregateCorrelations {
  static constexpr const char* name = "aggregate correlations";
  LevelView level;
  BlockLayout blocks;
  const std::int16_t* correlations;
  const float* variance;
  SupportFields output;
};

/// The result of FilterMaps for a pixel.
using PixelState = std::uint16_t;
inline constexpr PixelState rejected_state = 0;
/// The views agree on the plane, and the photos neither support nor refute it.
inline constexpr PixelState undetermined_state = 1;
inline constexpr PixelState kept_state = 2;

/// Rejects the planes that the sources' maps or photos do not confirm, and computes the confidence of all. The sums
/// count the pixels that pass each test, in the order of FilterCounts.
struct FilterMaps {
  static constexpr const char* name = "filter maps";
  static constexpr int sum_count = 5;
  LevelView level;
  BlockLayout blocks;
  const float* variance;
  SupportFields support;
  const Distinctiveness* distinctiveness;
  const std::uint16_t* grays;
  /// If not zero, a pixel is rejected if its window of this radius fails Gipuma's texture check.
  int texture_radius;
  float min_confidence;
  PackedPlane* output;
  PixelState* states;
};

/// Keeps the undetermined pixels whose plane extends to kept pixels on nearly all sides, like a white panel in a frame.
/// The sky and a backdrop are open on one side at least. The sum counts these pixels.
struct KeepEnclosedPixels {
  static constexpr const char* name = "keep enclosed pixels";
  static constexpr int sum_count = 1;
  LevelView level;
  const PixelState* states;
  PixelState* next_states;
  PackedPlane* output;
};

}  // namespace rayknit::mvs
