// The Gaussian pyramid of a photo. Rows are padded to whole packs, so stores need no mask.

#include "rayknit/compute/thread_block.h"
#include "rayknit/features/extraction_kernel_args.h"
#include "rayknit/features/kernels/halves.h"
#include "rayknit/image/kernels/color.h"

namespace rayknit::RAYKNIT_TARGET {
namespace {

using features::BlurFilter;
using features::BlurLevel;
using features::Octave;
using features::PhotoPyramid;

DEVICE std::uint16_t* get_level_row(const PhotoPyramid& pyramid, const Octave& octave, int level, int y) {
  return pyramid.levels + octave.origin + level * octave.level_stride + y * octave.pitch;
}

/// Returns the luma of Rec. 601, from 0 to `white_level`.
DEVICE Real compute_gray(Int color) {
  return 77.f * get_channel(color, 0) + 150.f * get_channel(color, 1) + 29.f * get_channel(color, 2);
}

/// Loads source[2 i] and source[2 i + 1] into lane i.
DEVICE IntPair load_word_pairs(const std::uint32_t* source) {
#if RAYKNIT_LANES > 1
  return load_pair(source);
#else
  return gather_pair(source, 0);
#endif
}

/// Loads the pack of pixels that starts at column `first`, and repeats the pixels at the row's ends.
DEVICE Int load_clamped(const std::uint16_t* row, int first, int width) {
  if (lane_count > 1 && first >= 0 && first + lane_count <= width) return load_pixels(row + first);
  return gather(row, clamp(get_lane_indices() + first, 0, width - 1));
}

/// Filters `tile_height` rows of one pack of columns vertically, into `tile`.
template <int radius>
DEVICE void blur_columns(const std::uint16_t* source, const Octave& octave, int first, int top,
                         const float (&weights)[radius + 1], float* tile) {
  constexpr int row_count = BlurLevel::tile_height + 2 * radius;
  Real values[row_count];
  if (first >= 0 && first + lane_count <= octave.width && top >= radius && top - radius + row_count <= octave.height) {
    const std::uint16_t* pixels = source + (top - radius) * octave.pitch + first;
    UNROLL
    for (int i = 0; i < row_count; ++i, pixels += octave.pitch) values[i] = to_real(load_pixels(pixels));
  } else {
    Real clamped[row_count];
    UNROLL_ON_GPU
    for (int i = 0; i < row_count; ++i) {
      const std::uint16_t* row = source + clamp(top - radius + i, 0, octave.height - 1) * octave.pitch;
      clamped[i] = to_real(load_clamped(row, first, octave.width));
    }
    UNROLL
    for (int i = 0; i < row_count; ++i) values[i] = clamped[i];
  }
  UNROLL
  for (int y = 0; y < BlurLevel::tile_height; ++y) {
    Real sum = weights[0] * values[y + radius];
    UNROLL
    for (int i = 1; i <= radius; ++i) sum += weights[i] * (values[y + radius - i] + values[y + radius + i]);
    store(tile + y * BlurLevel::tile_pitch, sum);
  }
}

template <int radius>
OUT_OF_LINE_ON_CPU void blur_tile(const std::uint16_t* source, std::uint16_t* destination, const Octave octave,
                                  int left, int top, const BlurFilter& filter, float* tile) {
  constexpr int halo = features::max_blur_radius;
  float weights[radius + 1];
  UNROLL
  for (int i = 0; i <= radius; ++i) weights[i] = filter.weights[i];
  const int width = min(BlurLevel::tile_width, octave.width - left);
  const int height = min(BlurLevel::tile_height, octave.height - top);
  const int step = get_block_thread_count() * lane_count;
  for (int x = get_rank_in_block() * lane_count; x < width + 2 * halo; x += step)
    blur_columns<radius>(source, octave, left - halo + x, top, weights, tile + x);
  sync_block();
  for (int y = 0; y < height; ++y) {
    for (int x = get_rank_in_block() * lane_count; x < width; x += step) {
      const float* center = tile + y * BlurLevel::tile_pitch + halo + x;
      // These are the next tile's pixels that no previous tile has touched.
      const int next_offset = (top + y) * octave.pitch + left + x + BlurLevel::tile_width;
      prefetch_pixels(destination + next_offset);
      prefetch_pixels(source + next_offset + radius * octave.pitch + halo);
      Real sum = weights[0] * load(center) + 0.5f;
      UNROLL
      for (int i = 1; i <= radius; ++i) sum += weights[i] * (load(center - i) + load(center + i));
      store_pixels(destination + (top + y) * octave.pitch + left + x, to_int(sum));
    }
  }
  sync_block();
}

}  // namespace

DEVICE void run(const features::ConvertToGray& kernel, const Lanes& at) {
  const PhotoPyramid& pyramid = kernel.pyramids[at.layer];
  const int reduction = pyramid.reduction;
  const int width = pyramid.is_upsampled ? pyramid.photo_width : pyramid.octaves[0].width;
  const int height = pyramid.is_upsampled ? pyramid.photo_height : pyramid.octaves[0].height;
  if (at.first >= width || at.y >= height) return;
  const std::uint32_t* row = pyramid.photo + std::ptrdiff_t{at.y} * reduction * pyramid.photo_width;
  const bool is_whole_pack = at.first + lane_count <= width;
  Real sum = 0.f;
  Int common_bits = -1;
  const auto add_color = [&](Int color) ALWAYS_INLINE {
    sum += compute_gray(color);
    common_bits = common_bits & color;
  };
  for (int i = 0; i < reduction; ++i, row += pyramid.photo_width) {
    if (is_whole_pack && reduction == 1) {
      add_color(load(row + at.first));
    } else if (is_whole_pack && reduction == 2) {
      const IntPair colors = load_word_pairs(row + 2 * at.first);
      add_color(colors.low);
      add_color(colors.high);
    } else {
      for (int j = 0; j < reduction; ++j) add_color(gather(row + j, min(at.x, Int(width - 1)) * reduction));
    }
  }
  int* has_masked_pixels = &kernel.counters[at.layer].has_masked_pixels;
  if (any(!is_opaque(common_bits)) && load_relaxed(has_masked_pixels) == 0) atomic_store(has_masked_pixels, 1);
  store_pixels(get_level_row(pyramid, pyramid.octaves[0], pyramid.is_upsampled ? 2 : 1, at.y) + at.first,
               round_to_int(sum * (1.f / static_cast<float>(reduction * reduction))));
}

/// The centers of the four output pixels of an input pixel lie a quarter of a pixel from its center.
DEVICE void run(const features::UpsampleGray& kernel, const Lanes& at) {
  const PhotoPyramid& pyramid = kernel.pyramids[at.layer];
  if (!pyramid.is_upsampled || at.first >= pyramid.photo_width || at.y >= pyramid.photo_height) return;
  const auto triple = [](Int x) ALWAYS_INLINE { return x + x + x; };
  Int left[3], right[3];
  UNROLL
  for (int i = 0; i < 3; ++i) {
    const std::uint16_t* row =
        get_level_row(pyramid, pyramid.octaves[0], 2, clamp(at.y + i - 1, 0, pyramid.photo_height - 1));
    const Int center = triple(load_clamped(row, at.first, pyramid.photo_width));
    left[i] = center + load_clamped(row, at.first - 1, pyramid.photo_width);
    right[i] = center + load_clamped(row, at.first + 1, pyramid.photo_width);
  }
  UNROLL
  for (int i = 0; i < 2; ++i) {
    const Int even = (triple(left[1]) + left[2 * i] + 8) >> 4;
    const Int odd = (triple(right[1]) + right[2 * i] + 8) >> 4;
    store_halves(get_level_row(pyramid, pyramid.octaves[0], 1, 2 * at.y + i) + 2 * at.first, even | odd << 16);
  }
}

DEVICE void run(const BlurLevel& kernel, const ThreadBlock& thread_block) {
  const int tile_count = kernel.tile_column_count * kernel.tile_row_count;
  for_each_item(thread_block, kernel.photo_count * tile_count, [&](int item) ALWAYS_INLINE {
    const PhotoPyramid& pyramid = kernel.pyramids[item / tile_count];
    const Octave octave = pyramid.octaves[kernel.octave];
    const int left = item % tile_count % kernel.tile_column_count * BlurLevel::tile_width;
    const int top = item % tile_count / kernel.tile_column_count * BlurLevel::tile_height;
    if (left >= octave.width || top >= octave.height) return;
    const BlurFilter& filter = pyramid.filters[kernel.level];
    const std::uint16_t* source = get_level_row(pyramid, octave, kernel.level == 0 ? 1 : kernel.level - 1, 0);
    std::uint16_t* destination = get_level_row(pyramid, octave, kernel.level, 0);
    auto* tile = reinterpret_cast<float*>(thread_block.scratch);
    if (filter.radius <= 3) return blur_tile<3>(source, destination, octave, left, top, filter, tile);
    if (filter.radius <= 4) return blur_tile<4>(source, destination, octave, left, top, filter, tile);
    if (filter.radius <= 5) return blur_tile<5>(source, destination, octave, left, top, filter, tile);
    if (filter.radius <= 6) return blur_tile<6>(source, destination, octave, left, top, filter, tile);
    blur_tile<features::max_blur_radius>(source, destination, octave, left, top, filter, tile);
  });
}

DEVICE void run(const features::StartOctave& kernel, const Lanes& at) {
  const PhotoPyramid& pyramid = kernel.pyramids[at.layer];
  const Octave& octave = pyramid.octaves[kernel.octave];
  if (at.first >= octave.width || at.y >= octave.height) return;
  const std::uint16_t* source =
      get_level_row(pyramid, pyramid.octaves[kernel.octave - 1], features::levels_per_octave, 2 * at.y);
  store_pixels(get_level_row(pyramid, octave, 0, at.y) + at.first, load<2>(source + 2 * at.first));
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_KERNEL(features::ConvertToGray);
RAYKNIT_KERNEL(features::UpsampleGray);
RAYKNIT_THREAD_BLOCK_KERNEL(features::BlurLevel);
RAYKNIT_KERNEL(features::StartOctave);
