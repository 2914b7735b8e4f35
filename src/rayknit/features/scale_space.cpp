#include "rayknit/features/scale_space.h"

#include <algorithm>
#include <cmath>

#include "rayknit/compute/launch.h"

namespace rayknit::features {
namespace {

/// The blur of level 0 of each octave, in its pixels. The fine one gives more blobs than Lowe's 1.6, and locates them
/// better. In an upsampled photo they are less repeatable, so it gets them only if it is too small to have enough
/// others.
constexpr float fine_base_scale = 1.25f;
constexpr float coarse_base_scale = 1.6f;
/// The assumed blur of a photo, in its pixels (Lowe 2004).
constexpr float photo_scale = 0.5f;
/// A photo of fewer pixels has too few blobs at its own resolution, and is upsampled.
constexpr int max_upsampled_pixel_count = 1'000'000;
/// Offsets into a pyramid are 32-bit integers, which limits the size of the first octave.
constexpr int max_octave_side = 8192;
constexpr int min_octave_side = 24;
/// The contrast of the faintest blob, as a fraction of white. Such a spot is about six gray levels high.
constexpr float min_blob_contrast = 0.003f;
/// A photo with sparser blobs is searched again for fainter ones. Textured photos have ten times as many.
constexpr int max_pixels_per_blob = 4096;
/// Kernels read up to this many elements before the first level and after the last.
constexpr int pyramid_padding = 128;

int divide_rounding_up(int dividend, int divisor) { return (dividend + divisor - 1) / divisor; }

/// Returns a sampled Gaussian whose variance after truncation is scale^2.
BlurFilter make_blur_filter(float scale) {
  BlurFilter filter{.radius = std::clamp(static_cast<int>(std::ceil(3 * scale)), 1, max_blur_radius), .weights = {}};
  double width = scale;
  for (int iteration = 0; iteration < 8; ++iteration) {
    double weights[max_blur_radius + 1] = {1}, sum = 1, moment = 0;
    for (int i = 1; i <= filter.radius; ++i) {
      weights[i] = std::exp(-0.5 * i * i / (width * width));
      sum += 2 * weights[i];
      moment += 2 * weights[i] * i * i;
    }
    for (int i = 0; i <= filter.radius; ++i) filter.weights[i] = static_cast<float>(weights[i] / sum);
    width *= scale / std::sqrt(moment / sum);
  }
  return filter;
}

void set_blur_filters(PhotoPyramid& pyramid) {
  const bool is_small = pyramid.photo_width * pyramid.photo_height <= max_upsampled_pixel_count / 2;
  pyramid.base_scale = pyramid.is_upsampled && !is_small ? coarse_base_scale : fine_base_scale;
  float previous_scale = pyramid.is_upsampled ? 2 * photo_scale : photo_scale;
  for (int level = 0; level < octave_level_count; ++level) {
    const float scale = pyramid.base_scale * std::exp2(static_cast<float>(level) / levels_per_octave);
    pyramid.filters[level] = make_blur_filter(std::sqrt(scale * scale - previous_scale * previous_scale));
    previous_scale = scale;
  }
}

std::size_t get_level_bytes(const PhotoPyramid& pyramid) {
  std::size_t element_count = 2 * pyramid_padding;
  for (const Octave& octave : pyramid.octaves) element_count += std::size_t{octave_level_count} * octave.level_stride;
  return (element_count * sizeof(std::uint16_t) + 255) / 256 * 256;
}

/// Returns a grid that covers the octave of every pyramid.
Grid get_octave_grid(std::span<const PhotoPyramid> pyramids, int octave) {
  Grid grid{0, 0, static_cast<int>(pyramids.size())};
  for (const PhotoPyramid& pyramid : pyramids) {
    grid.width = std::max(grid.width, pyramid.octaves[octave].width);
    grid.height = std::max(grid.height, pyramid.octaves[octave].height);
  }
  return grid;
}

void resample_photos(const Context& context, std::span<const PhotoPyramid> pyramids,
                     const PhotoPyramid* device_pyramids, BlobCounter* counters) {
  Grid gray_grid{0, 0, static_cast<int>(pyramids.size())};
  for (const PhotoPyramid& pyramid : pyramids) {
    gray_grid.width = std::max(gray_grid.width, pyramid.photo_width / pyramid.reduction);
    gray_grid.height = std::max(gray_grid.height, pyramid.photo_height / pyramid.reduction);
  }
  launch(context, gray_grid, ConvertToGray{device_pyramids, counters});
  if (std::ranges::any_of(pyramids, &PhotoPyramid::is_upsampled))
    launch(context, gray_grid, UpsampleGray{device_pyramids});
}

void compute_octave(const Context& context, const PhotoPyramid* device_pyramids, int octave, Grid grid) {
  if (octave > 0) launch(context, grid, StartOctave{device_pyramids, octave});
  const int tile_column_count = divide_rounding_up(grid.width, BlurLevel::tile_width);
  const int tile_row_count = divide_rounding_up(grid.height, BlurLevel::tile_height);
  for (int level = octave > 0 ? 1 : 0; level < octave_level_count; ++level) {
    launch_thread_blocks(
        context, std::int64_t{grid.layer_count} * tile_column_count * tile_row_count,
        sizeof(float) * BlurLevel::tile_pitch * BlurLevel::tile_height,
        BlurLevel{device_pyramids, grid.layer_count, octave, level, tile_column_count, tile_row_count});
  }
}

std::vector<BlobCounter> compute_levels_and_blobs(const Context& context, std::span<const PhotoPyramid> pyramids) {
  Scratch scratch(context.get_arena());
  const PhotoPyramid* device_pyramids = scratch.upload(pyramids);
  auto* device_counters = scratch.allocate_zeroed<BlobCounter>(pyramids.size());
  resample_photos(context, pyramids, device_pyramids, device_counters);
  for (int octave = 0; octave < max_octave_count; ++octave) {
    const Grid grid = get_octave_grid(pyramids, octave);
    if (grid.width == 0) break;
    compute_octave(context, device_pyramids, octave, grid);
    launch(context,
           {divide_rounding_up(grid.width, 2), divide_rounding_up(grid.height, DetectBlobs::strip_height),
            grid.layer_count},
           DetectBlobs{device_pyramids, octave, device_counters});
  }
  std::vector<BlobCounter> counters(pyramids.size());
  context.backend().download(counters.data(), device_counters, counters.size() * sizeof(BlobCounter));
  return counters;
}

/// Raises the threshold of a photo with too many blobs, of which an arbitrary subset was stored. If `may_lower`, lowers
/// that of a dark or hazy photo. Returns whether a threshold has changed.
bool adapt_thresholds(std::span<PhotoPyramid> pyramids, std::span<const BlobCounter> counters, bool may_lower) {
  bool has_changed = false;
  for (std::size_t i = 0; i < pyramids.size(); ++i) {
    PhotoPyramid& pyramid = pyramids[i];
    const int min_blob_count = pyramid.octaves[0].width * pyramid.octaves[0].height / max_pixels_per_blob;
    if (counters[i].blob_count > pyramid.blob_capacity) {
      pyramid.min_contrast = std::min(2 * pyramid.min_contrast, white_level / 2);
      has_changed = true;
    } else if (may_lower && counters[i].blob_count < min_blob_count) {
      pyramid.min_contrast /= 4;
      has_changed = true;
    }
  }
  return has_changed;
}

}  // namespace

PhotoPyramid plan_pyramid(int photo_width, int photo_height, int max_image_size, bool allows_upsampling) {
  PhotoPyramid pyramid{};
  pyramid.photo_width = photo_width;
  pyramid.photo_height = photo_height;
  const int longer_side = std::max(photo_width, photo_height);
  pyramid.reduction = std::max(divide_rounding_up(longer_side, std::min(max_image_size, max_octave_side)), 1);
  int width = photo_width / pyramid.reduction;
  int height = photo_height / pyramid.reduction;
  pyramid.is_upsampled = allows_upsampling && pyramid.reduction == 1 && width * height <= max_upsampled_pixel_count &&
                         2 * std::min(width, height) >= min_octave_side;
  if (pyramid.is_upsampled) {
    width *= 2;
    height *= 2;
  }
  pyramid.pixel_size = pyramid.is_upsampled ? 0.5f : static_cast<float>(pyramid.reduction);
  set_blur_filters(pyramid);
  pyramid.min_contrast = static_cast<int>(min_blob_contrast * white_level);
  // White noise has less than one blob for every 64 pixels.
  pyramid.blob_capacity = width * height / 32;

  int origin = pyramid_padding;
  for (Octave& octave : pyramid.octaves) {
    if (std::min(width, height) < min_octave_side) break;
    // An odd number of cache lines distributes the rows of a column over all cache sets.
    const int pitch = (divide_rounding_up(width, 32) | 1) * 32;
    octave = {width, height, origin, pitch, pitch * (height | 1)};
    origin += octave_level_count * octave.level_stride;
    width = (width + 1) / 2;
    height = (height + 1) / 2;
  }
  return pyramid;
}

std::size_t get_pyramid_bytes(const PhotoPyramid& pyramid) {
  return get_level_bytes(pyramid) + (pyramid.blob_capacity * sizeof(Blob) + 255) / 256 * 256;
}

void assign_pyramid_memory(PhotoPyramid& pyramid, std::byte* memory) {
  pyramid.levels = reinterpret_cast<std::uint16_t*>(memory);
  pyramid.blobs = reinterpret_cast<Blob*>(memory + get_level_bytes(pyramid));
}

float get_blob_scale(const PhotoPyramid& pyramid, const Blob& blob) {
  return pyramid.base_scale * std::exp2(blob.level / levels_per_octave);
}

std::vector<std::vector<Blob>> detect_blobs(const Context& context, std::span<PhotoPyramid> pyramids) {
  std::vector<BlobCounter> counters = compute_levels_and_blobs(context, pyramids);
  for (bool may_lower = true; adapt_thresholds(pyramids, counters, may_lower); may_lower = false)
    counters = compute_levels_and_blobs(context, pyramids);
  std::vector<std::vector<Blob>> blobs(pyramids.size());
  for (std::size_t i = 0; i < pyramids.size(); ++i) {
    blobs[i].resize(counters[i].blob_count);
    context.backend().download(blobs[i].data(), pyramids[i].blobs, blobs[i].size() * sizeof(Blob));
  }
  return blobs;
}

}  // namespace rayknit::features
