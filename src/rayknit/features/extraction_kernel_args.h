#pragma once

// The arguments of the feature extraction kernels. Each launch processes a batch of photos, which are the layers of its
// grid.

#include <cstdint>

namespace rayknit::features {

/// The number of levels in which the scale doubles.
inline constexpr int levels_per_octave = 3;
/// The extrema of `levels_per_octave` differences of Gaussians need this many Gaussian levels.
inline constexpr int octave_level_count = levels_per_octave + 3;
inline constexpr int max_octave_count = 6;
/// The value of white in a pyramid. Rounding to 16 bits moves even a faint blob by only about 0.01 pixels.
inline constexpr int white_level = 255 * 256;

inline constexpr int max_blur_radius = 8;

/// A symmetric filter. weights[i] applies at the distance i.
struct BlurFilter {
  int radius;
  float weights[max_blur_radius + 1];
};

/// Gaussian levels of equal size. Pixel (x, y) coincides with pixel (2x, 2y) of the previous octave.
struct Octave {
  int width, height;
  /// The offset of level 0 in the pyramid, and the strides of rows and levels, in elements.
  int origin, pitch, level_stride;
};

/// An extremum of the difference of Gaussians.
struct Blob {
  /// The position in the first octave, with pixel centers at integers.
  float x, y;
  /// The interpolated level, counted from level 0 of the first octave.
  float level;
  /// The absolute difference of Gaussians, in the pyramid's units.
  float contrast;
};

struct BlobCounter {
  /// The number of blobs that were detected, which may exceed the capacity.
  int blob_count;
  int has_masked_pixels;
};

/// One photo and its working memory.
struct PhotoPyramid {
  const std::uint32_t* photo;
  int photo_width, photo_height;
  /// The first octave has the photo's size divided by `reduction`, or twice its size if `is_upsampled`.
  int reduction;
  bool is_upsampled;
  /// The size of a pixel of the first octave, in the photo's pixels.
  float pixel_size;
  /// The blur of level 0 of each octave, in its pixels.
  float base_scale;
  /// Filter i computes level i from the previous one. Filter 0 brings the resampled photo to `base_scale`.
  BlurFilter filters[octave_level_count];
  std::uint16_t* levels;
  /// Unused octaves have a size of zero.
  Octave octaves[max_octave_count];
  int min_contrast;
  int blob_capacity;
  Blob* blobs;
};

/// Stores the reduced gray photo in level 1 of the first octave, or in level 2 if it will be upsampled.
struct ConvertToGray {
  static constexpr const char* name = "convert to gray";
  const PhotoPyramid* pyramids;
  BlobCounter* counters;
};

/// Interpolates level 1 of the first octave from the gray photo in level 2. The grid has the size of the photo.
struct UpsampleGray {
  static constexpr const char* name = "upsample gray";
  const PhotoPyramid* pyramids;
};

/// Computes a level from the previous one, or level 0 from the resampled photo in level 1.
struct BlurLevel {
  static constexpr const char* name = "blur level";
  static constexpr int warp_count = 8;
  static constexpr int tile_pitch = 256;
  static constexpr int tile_width = tile_pitch - 2 * max_blur_radius;
  static constexpr int tile_height = 8;
  const PhotoPyramid* pyramids;
  int photo_count;
  int octave, level;
  /// The numbers of tiles that cover the largest photo.
  int tile_column_count, tile_row_count;
};

/// Computes level 0 of `octave` by decimating the previous octave.
struct StartOctave {
  static constexpr const char* name = "start octave";
  const PhotoPyramid* pyramids;
  int octave;
};

/// Appends an octave's blobs in unspecified order. A grid position covers two columns and `strip_height` rows.
struct DetectBlobs {
  static constexpr const char* name = "detect blobs";
  static constexpr int strip_height = 16;
  const PhotoPyramid* pyramids;
  int octave;
  BlobCounter* counters;
};

/// A square lattice of samples in one level.
struct Patch {
  /// The level's offset in the pyramid, and its row stride.
  std::int32_t origin, pitch;
  /// The coordinates of the level's last pixel.
  float max_x, max_y;
  float center_x, center_y;
  /// The step from one column of samples to the next. The step between rows is perpendicular to it.
  float step_x, step_y;
  /// The index of the keypoint among those of its photo, and of its pixel in the photo.
  std::int32_t keypoint_index, pixel_index;
};

/// The patches of photo i are patches[starts[i]] to patches[starts[i + 1] - 1], and so are its results.
struct PatchList {
  const PhotoPyramid* pyramids;
  const Patch* patches;
  const std::int32_t* starts;
};

/// Finds the two highest peaks of the density of gradient directions in each patch.
struct EstimateOrientations {
  static constexpr const char* name = "estimate orientations";
  static constexpr int sample_count = 12;
  static constexpr int harmonic_count = 8;
  static constexpr int bin_count = 32;
  /// The result for a peak that does not exist.
  static constexpr float no_orientation = 100;
  PatchList list;
  /// The weight of a gradient is the product of this window's values at its row and its column.
  float window[sample_count - 1];
  /// The Fourier coefficients of the kernel that smooths the density, from the first harmonic on.
  float smoothing[harmonic_count];
  /// The cosine of each bin's angle.
  float cosines[bin_count];
  /// Two angles in radians for each patch, from 0 to 2 pi within half a bin.
  float* orientations;
};

/// Computes the descriptor and the color of each patch, and stores them at its keypoint's index.
struct ComputeDescriptors {
  static constexpr const char* name = "compute descriptors";
  static constexpr int sample_count = 16;
  static constexpr int cell_count = 4;
  /// Cell i pools the gradients from cell_stride * i on, and overlaps each neighbor by half.
  static constexpr int cell_stride = 3;
  PatchList list;
  float cell_weights[cell_count][2 * cell_stride];
  float norm;
  /// The descriptors, as words of four values.
  std::int32_t* descriptors;
  std::uint32_t* colors;
};

}  // namespace rayknit::features
