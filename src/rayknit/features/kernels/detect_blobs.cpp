// Extrema of the difference of Gaussians in position and scale (Lowe 2004).

#include "rayknit/features/extraction_kernel_args.h"
#include "rayknit/features/kernels/halves.h"
#include "rayknit/geometry/vector.h"

namespace rayknit::RAYKNIT_TARGET {
namespace {

using features::Blob;
using features::DetectBlobs;
using features::levels_per_octave;
using features::Octave;
using features::PhotoPyramid;

/// Closer to the border than this number of pixels, the blur's replicated pixels displace an extremum.
constexpr int border_width = 5;
/// The largest ratio of the principal curvatures. A more elongated extremum is poorly located along its edge.
constexpr float max_curvature_ratio = 10;
/// No pixel within this multiple of a blob's scale may be masked, since the mask's outline would form blobs.
constexpr float mask_margin = 3;

/// The differences of Gaussians around one sample.
struct Neighborhood {
  const std::uint16_t* center;
  int pitch, level_stride;

  DEVICE float operator()(int x, int y, int level) const {
    const std::uint16_t* pixel = center + level * level_stride + y * pitch + x;
    return static_cast<float>(pixel[level_stride] - pixel[0]);
  }
};

/// Returns whether one of the 13 neighbors that precede the center has its value. Only one of them may become a blob.
DEVICE bool has_equal_predecessor(const Neighborhood& d) {
  bool has_equal = false;
  UNROLL
  for (int i = 0; i < 13; ++i) has_equal |= d(i % 3 - 1, i / 3 % 3 - 1, i / 9 - 1) == d(0, 0, 0);
  return has_equal;
}

/// Tests the blob's center and eight points around it.
DEVICE bool is_near_mask(const PhotoPyramid& pyramid, const Blob& blob) {
  const float radius = mask_margin * pyramid.base_scale * ::exp2f(blob.level / levels_per_octave);
  for (int i = 0; i < 9; ++i) {
    const int column = i % 3 - 1, row = i / 3 - 1;
    const float step = column * row == 0 ? radius : 0.707f * radius;
    const auto x = static_cast<int>((blob.x + 0.5f + step * static_cast<float>(column)) * pyramid.pixel_size);
    const auto y = static_cast<int>((blob.y + 0.5f + step * static_cast<float>(row)) * pyramid.pixel_size);
    const int index =
        clamp(y, 0, pyramid.photo_height - 1) * pyramid.photo_width + clamp(x, 0, pyramid.photo_width - 1);
    if (pyramid.photo[index] >> 31 == 0) return true;
  }
  return false;
}

/// The finite differences of one level at a sample.
struct PlaneDerivatives {
  float value, x, y, xx, xy, yy;
};

DEVICE PlaneDerivatives compute_plane_derivatives(auto get_value) {
  const float center = get_value(0, 0);
  const float left = get_value(-1, 0), right = get_value(1, 0), up = get_value(0, -1), down = get_value(0, 1);
  return {center,
          0.5f * (right - left),
          0.5f * (down - up),
          left + right - 2 * center,
          0.25f * (get_value(1, 1) + get_value(-1, -1) - get_value(1, -1) - get_value(-1, 1)),
          up + down - 2 * center};
}

/// Returns the offset of the extremum of a quadric in position and level.
DEVICE Vec3f fit_extremum(const Neighborhood& d, const PlaneDerivatives& plane) {
  const float ss = d(0, 0, 1) + d(0, 0, -1) - 2 * plane.value;
  const float xs = 0.25f * (d(1, 0, 1) + d(-1, 0, -1) - d(1, 0, -1) - d(-1, 0, 1));
  const float ys = 0.25f * (d(0, 1, 1) + d(0, -1, -1) - d(0, 1, -1) - d(0, -1, 1));
  const Mat3f hessian{{plane.xx, plane.xy, xs}, {plane.xy, plane.yy, ys}, {xs, ys, ss}};
  return -(inverse(hessian) * Vec3f{plane.x, plane.y, 0.5f * (d(0, 0, 1) - d(0, 0, -1))});
}

/// Interpolates the position and the level of a discrete extremum, and appends it if it is stable.
OUT_OF_LINE void append_blob(const DetectBlobs& kernel, int photo_index, int x, int y, int level) {
  const PhotoPyramid& pyramid = kernel.pyramids[photo_index];
  const Octave& octave = pyramid.octaves[kernel.octave];
  if (x < border_width || x >= octave.width - border_width) return;
  const Neighborhood d{pyramid.levels + octave.origin + level * octave.level_stride + y * octave.pitch + x,
                       octave.pitch, octave.level_stride};
  const PlaneDerivatives plane = compute_plane_derivatives([&](int i, int j) ALWAYS_INLINE { return d(i, j, 0); });
  if (square(plane.xx + plane.yy) * max_curvature_ratio >=
          square(max_curvature_ratio + 1) * (plane.xx * plane.yy - plane.xy * plane.xy) ||
      has_equal_predecessor(d))
    return;
  // These comparisons also reject the NaN of a singular fit.
  const float s = fit_extremum(d, plane).z;
  if (!(abs(s) < 1)) return;
  // The quadric ignores that the curvature changes with the level, which biases its position by up to a tenth of a
  // pixel. So the position is fitted again in the interpolated level.
  const PlaneDerivatives fit = compute_plane_derivatives([&](int i, int j) ALWAYS_INLINE {
    return 0.5f * s * ((s - 1) * d(i, j, -1) + (s + 1) * d(i, j, 1)) + (1 - s * s) * d(i, j, 0);
  });
  const float determinant = fit.xx * fit.yy - fit.xy * fit.xy;
  const Vec2f offset =
      scale_vector(1 / determinant, Vec2f{fit.xy * fit.y - fit.yy * fit.x, fit.xy * fit.x - fit.xx * fit.y});
  if (!(determinant > 0 && abs(offset.x) < 1 && abs(offset.y) < 1)) return;

  const auto spacing = static_cast<float>(1 << kernel.octave);
  const Blob blob{spacing * (static_cast<float>(x) + offset.x), spacing * (static_cast<float>(y) + offset.y),
                  static_cast<float>(levels_per_octave * kernel.octave + level) + s,
                  abs(fit.value + 0.5f * dot(Vec2f{fit.x, fit.y}, offset))};
  features::BlobCounter& counter = kernel.counters[photo_index];
  if (counter.has_masked_pixels != 0 && is_near_mask(pyramid, blob)) return;
  const int index = atomic_add(&counter.blob_count, 1);
  if (index < pyramid.blob_capacity) pyramid.blobs[index] = blob;
}

/// For each searched level, a row's differences of Gaussians and their range over 3 columns and 3 levels.
struct RowRange {
  Int center[levels_per_octave], low[levels_per_octave], high[levels_per_octave];
};

DEVICE RowRange compute_row_range(const std::uint16_t* pixels, int level_stride) {
  constexpr int difference_count = levels_per_octave + 2;
  Int center[difference_count], low[difference_count], high[difference_count];
  Int previous[3] = {};
  UNROLL
  for (int level = 0; level <= difference_count; ++level, pixels += level_stride) {
    // A strip reads more rows than the hardware's prefetcher can follow.
    prefetch_pixels(pixels + 64);
    const Int current[3] = {load_halves<-1>(pixels), load_halves(pixels), load_halves<1>(pixels)};
    if (level > 0) {
      const Int left = subtract_halves(current[0], previous[0]);
      const Int right = subtract_halves(current[2], previous[2]);
      center[level - 1] = subtract_halves(current[1], previous[1]);
      low[level - 1] = min_halves(min_halves(left, right), center[level - 1]);
      high[level - 1] = max_halves(max_halves(left, right), center[level - 1]);
    }
    UNROLL
    for (int i = 0; i < 3; ++i) previous[i] = current[i];
  }
  RowRange range;
  UNROLL
  for (int i = 0; i < levels_per_octave; ++i) {
    range.center[i] = center[i + 1];
    // Adjacent levels share the inner operation.
    const int shared = i == 0 ? 1 : i, other = i == 0 ? 0 : i + 2;
    range.low[i] = min_halves(min_halves(low[shared], low[shared + 1]), low[other]);
    range.high[i] = max_halves(max_halves(high[shared], high[shared + 1]), high[other]);
  }
  return range;
}

}  // namespace

DEVICE void run(const DetectBlobs& kernel, const Lanes& at) {
  const PhotoPyramid& pyramid = kernel.pyramids[at.layer];
  const Octave octave = pyramid.octaves[kernel.octave];
  const int top = max(at.y * DetectBlobs::strip_height, border_width);
  const int bottom = min((at.y + 1) * DetectBlobs::strip_height, octave.height - border_width);
  if (2 * at.first >= octave.width - border_width || top >= bottom) return;
  const Int high_threshold = pyramid.min_contrast * 0x10001;
  const Int low_threshold = subtract_halves(0, high_threshold);
  const std::uint16_t* pixels = pyramid.levels + octave.origin + 2 * at.first;

  // In each half, bit r of extrema[i] is set if the strip's row bottom - 1 - r is an extremum of level i + 1.
  Int extrema[levels_per_octave] = {};
  RowRange above = compute_row_range(pixels + (top - 1) * octave.pitch, octave.level_stride);
  RowRange middle = compute_row_range(pixels + top * octave.pitch, octave.level_stride);
  NO_UNROLL
  for (int y = top; y < bottom; ++y) {
    const RowRange below = compute_row_range(pixels + (y + 1) * octave.pitch, octave.level_stride);
    UNROLL
    for (int i = 0; i < levels_per_octave; ++i) {
      const Int low = min_halves(min_halves(above.low[i], middle.low[i]), min_halves(below.low[i], low_threshold));
      const Int high = max_halves(max_halves(above.high[i], middle.high[i]), max_halves(below.high[i], high_threshold));
      extrema[i] = extrema[i] << 1 | (find_equal_halves(middle.center[i], low, high) & 0x10001);
    }
    above = middle;
    middle = below;
  }

  static_assert(DetectBlobs::strip_height <= 16);
  UNROLL
  for (int i = 0; i < levels_per_octave; ++i) {
    std::int32_t words[lane_count];
    store(words, extrema[i]);
    for (unsigned lanes = to_bitmask(extrema[i] != 0); lanes != 0; lanes &= lanes - 1) {
      const int lane = lane_count == 1 ? 0 : count_bits(~lanes & (lanes - 1));
      for (auto bits = static_cast<unsigned>(words[lane]); bits != 0; bits &= bits - 1) {
        const int bit = count_bits(~bits & (bits - 1));
        append_blob(kernel, at.layer, 2 * (at.first + lane) + bit / 16, bottom - 1 - bit % 16, i + 1);
      }
    }
  }
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_KERNEL(features::DetectBlobs);
