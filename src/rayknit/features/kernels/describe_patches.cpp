// Orientations and descriptors, with one keypoint in each lane. Both resample a level on a lattice whose spacing is
// proportional to the keypoint's scale, so all keypoints take the same steps and no histogram needs a scatter.

#include "rayknit/features/extraction_kernel_args.h"
#include "rayknit/features/kernels/halves.h"
#include "rayknit/geometry/vector.h"

namespace rayknit::RAYKNIT_TARGET {
namespace {

using features::ComputeDescriptors;
using features::EstimateOrientations;
using features::Patch;

/// The patches of a pack. Lanes past the end of a photo's list repeat its last patch.
struct PatchPack {
  const std::uint16_t* levels;
  Int index;
  Mask is_valid;
  Int origin, pitch;
  Real max_x, max_y, center_x, center_y, step_x, step_y;
};

template <class T>
DEVICE auto gather_member(const T* member_of_first_patch, Int index) {
  return gather(member_of_first_patch, index * static_cast<int>(sizeof(Patch) / sizeof(T)));
}

DEVICE int get_patch_count(const features::PatchList& list, int photo_index) {
  return list.starts[photo_index + 1] - list.starts[photo_index];
}

DEVICE PatchPack load_patches(const features::PatchList& list, const Lanes& at) {
  const int count = get_patch_count(list, at.layer);
  const Int index = min(at.x, Int(count - 1)) + list.starts[at.layer];
  const Patch* first = list.patches;
  // The margin keeps the right and the lower neighbor of each sample inside the level.
  constexpr float margin = 0.01f;
  return {list.pyramids[at.layer].levels,
          index,
          at.x < count,
          gather_member(&first->origin, index),
          gather_member(&first->pitch, index),
          gather_member(&first->max_x, index) - margin,
          gather_member(&first->max_y, index) - margin,
          gather_member(&first->center_x, index),
          gather_member(&first->center_y, index),
          gather_member(&first->step_x, index),
          gather_member(&first->step_y, index)};
}

/// Interpolates one row of a lattice of `count` x `count` samples bilinearly.
template <int count>
OUT_OF_LINE_ON_CPU void sample_patch_row(const PatchPack& patch, int row, Real (&values)[count]) {
  constexpr float first_offset = -0.5f * (count - 1);
  const float row_offset = first_offset + static_cast<float>(row);
  const Real start_x = patch.center_x + first_offset * patch.step_x - row_offset * patch.step_y;
  const Real start_y = patch.center_y + first_offset * patch.step_y + row_offset * patch.step_x;
  alignas(64) std::int32_t indices[count][lane_count], upper[count][lane_count], lower[count][lane_count];
  alignas(64) std::int32_t pitches[lane_count];
  Real fraction_x[count], fraction_y[count];
  UNROLL_ON_GPU
  for (int i = 0; i < count; ++i) {
    const Real x = min(max(start_x + static_cast<float>(i) * patch.step_x, Real(0.f)), patch.max_x);
    const Real y = min(max(start_y + static_cast<float>(i) * patch.step_y, Real(0.f)), patch.max_y);
    fraction_x[i] = x - to_real(to_int(x));
    fraction_y[i] = y - to_real(to_int(y));
    store(indices[i], patch.origin + to_int(y) * patch.pitch + to_int(x));
  }
  store(pitches, patch.pitch);
  // Scalar loads in a separate loop are faster than gather instructions.
  NO_UNROLL
  for (int lane = 0; lane < lane_count; ++lane) {
    const int slot = lane_count == 1 ? 0 : lane;
    const std::uint16_t* next_rows = patch.levels + pitches[slot];
    UNROLL
    for (int i = 0; i < count; ++i) {
      upper[i][slot] = load_pixel_pair(patch.levels + indices[i][slot]);
      lower[i][slot] = load_pixel_pair(next_rows + indices[i][slot]);
    }
  }
  UNROLL_ON_GPU
  for (int i = 0; i < count; ++i) {
    const auto interpolate_pair = [&](Int pair) ALWAYS_INLINE {
      const Real left = to_real(pair & 0xffff);
      return left + fraction_x[i] * (to_real(shift_right(pair, 16)) - left);
    };
    const Real top = interpolate_pair(load(upper[i]));
    values[i] = top + fraction_y[i] * (interpolate_pair(load(lower[i])) - top);
  }
}

/// Calls body(row, gradients) for each row of the count - 1 gradients between the patch's samples, in its frame.
template <int count>
DEVICE void for_each_gradient_row(const PatchPack& patch, auto body) {
  Real above[count], below[count];
  sample_patch_row(patch, 0, above);
  NO_UNROLL
  for (int row = 0; row < count - 1; ++row) {
    sample_patch_row(patch, row + 1, below);
    Vec2<Real> gradients[count - 1];
    UNROLL_ON_GPU
    for (int i = 0; i < count - 1; ++i) {
      const Real diagonal = below[i + 1] - above[i], antidiagonal = above[i + 1] - below[i];
      gradients[i] = {diagonal + antidiagonal, diagonal - antidiagonal};
      above[i] = below[i];
    }
    above[count - 1] = below[count - 1];
    body(row, gradients);
  }
}

/// The Fourier series of the density of gradient directions.
struct DirectionSeries {
  Real mean;
  Real cosine[EstimateOrientations::harmonic_count], sine[EstimateOrientations::harmonic_count];
};

/// Adds weight |g| (cos k t, sin k t) for the gradient g of direction t, by Chebyshev's recurrence.
DEVICE void add_gradient(DirectionSeries& series, Vec2<Real> gradient, float weight) {
  const Real magnitude = sqrt(squared_norm(gradient) + 1e-6f);
  const Real twice_cosine = 2.f * gradient.x / magnitude;
  Vec2<Real> previous{weight * magnitude, 0.f}, current{weight * gradient.x, weight * gradient.y};
  series.mean += previous.x;
  UNROLL
  for (int k = 0; k < EstimateOrientations::harmonic_count; ++k) {
    series.cosine[k] += current.x;
    series.sine[k] += current.y;
    const Vec2<Real> next{twice_cosine * current.x - previous.x, twice_cosine * current.y - previous.y};
    previous = current;
    current = next;
  }
}

DEVICE Real evaluate_density(const EstimateOrientations& kernel, const DirectionSeries& series, int bin) {
  constexpr int bin_count = EstimateOrientations::bin_count;
  Real density = 0.5f * series.mean;
  UNROLL
  for (int k = 0; k < EstimateOrientations::harmonic_count; ++k) {
    const int phase = (k + 1) * bin;
    density += kernel.smoothing[k] * (series.cosine[k] * kernel.cosines[phase & (bin_count - 1)] +
                                      series.sine[k] * kernel.cosines[(phase - bin_count / 4) & (bin_count - 1)]);
  }
  return density;
}

constexpr int direction_count = 8;

/// Expresses the gradient as a nonnegative combination of the two nearest of eight unit vectors. The coefficients are
/// within 8% of SIFT's linear interpolation in the angle, and need no arctangent.
DEVICE void decompose_gradient(Vec2<Real> g, Real (&bins)[direction_count]) {
  constexpr float diagonal_length = 1.41421356f;
  const Real zero = 0.f;
  const Real right = max(g.x, zero), left = right - g.x, down = max(g.y, zero), up = down - g.y;
  const Real diagonals[4] = {min(right, down), min(left, down), min(left, up), min(right, up)};
  const Real axes[4] = {right, down, left, up};
  UNROLL
  for (int i = 0; i < 4; ++i) {
    bins[2 * i] = axes[i] - diagonals[i] - diagonals[(i + 3) % 4];
    bins[2 * i + 1] = diagonal_length * diagonals[i];
  }
}

constexpr int histogram_row_size = ComputeDescriptors::cell_count * direction_count;
constexpr int histogram_size = ComputeDescriptors::cell_count * histogram_row_size;

/// Adds one row of gradients to the one or two rows of cells that it belongs to.
DEVICE void pool_gradient_row(const ComputeDescriptors& kernel, int row, const Vec2<Real>* gradients, Real* histogram) {
  constexpr int cell_count = ComputeDescriptors::cell_count, stride = ComputeDescriptors::cell_stride;
  Real pooled[cell_count][direction_count] = {};
  UNROLL
  for (int i = 0; i < ComputeDescriptors::sample_count - 1; ++i) {
    Real bins[direction_count];
    decompose_gradient(gradients[i], bins);
    UNROLL
    for (int cell = 0; cell < cell_count; ++cell) {
      if (cell != i / stride && cell != i / stride - 1) continue;
      UNROLL
      for (int j = 0; j < direction_count; ++j)
        pooled[cell][j] += kernel.cell_weights[cell][i - stride * cell] * bins[j];
    }
  }
  NO_UNROLL
  for (int cell = max(row / stride - 1, 0); cell <= min(row / stride, cell_count - 1); ++cell) {
    const float weight = kernel.cell_weights[cell][row - stride * cell];
    UNROLL
    for (int j = 0; j < histogram_row_size; ++j)
      histogram[cell * histogram_row_size + j] += weight * pooled[j / direction_count][j % direction_count];
  }
}

}  // namespace

DEVICE void run(const EstimateOrientations& kernel, const Lanes& at) {
  constexpr int count = EstimateOrientations::sample_count, bin_count = EstimateOrientations::bin_count;
  // A second peak of at least this fraction of the highest gives a second keypoint (Lowe 2004).
  constexpr float min_peak_fraction = 0.8f;
  if (at.first >= get_patch_count(kernel.list, at.layer)) return;
  const PatchPack patch = load_patches(kernel.list, at);
  DirectionSeries series{};
  for_each_gradient_row<count>(patch, [&](int row, const Vec2<Real>* gradients) ALWAYS_INLINE {
    UNROLL_ON_GPU
    for (int i = 0; i < count - 1; ++i) add_gradient(series, gradients[i], kernel.window[row] * kernel.window[i]);
  });

  Real heights[2] = {0.f, 0.f};
  Real angles[2] = {EstimateOrientations::no_orientation, EstimateOrientations::no_orientation};
  Real previous = 0.f, current = 0.f;
  NO_UNROLL
  for (int bin = -2; bin < bin_count; ++bin) {
    const Real next = evaluate_density(kernel, series, bin + 1);
    const Mask is_peak = current > previous && current >= next && Mask(bin >= 0);
    const Real offset = 0.5f * (next - previous) / max(2.f * current - previous - next, Real(1e-20f));
    const Real angle = (static_cast<float>(bin) + offset) * (6.28318531f / bin_count);
    const Mask is_first = is_peak && current > heights[0], is_second = is_peak && current > heights[1];
    heights[1] = select(is_first, heights[0], select(is_second, current, heights[1]));
    angles[1] = select(is_first, angles[0], select(is_second, angle, angles[1]));
    heights[0] = select(is_first, current, heights[0]);
    angles[0] = select(is_first, angle, angles[0]);
    previous = current;
    current = next;
  }
  angles[1] =
      select(heights[1] >= min_peak_fraction * heights[0], angles[1], Real(EstimateOrientations::no_orientation));
  scatter(kernel.orientations, patch.index * 2, angles[0], patch.is_valid);
  scatter(kernel.orientations + 1, patch.index * 2, angles[1], patch.is_valid);
}

DEVICE void run(const ComputeDescriptors& kernel, const Lanes& at) {
  // SIFT limits each bin to this fraction of the Euclidean norm, for robustness to nonlinear changes of brightness.
  constexpr float max_bin_fraction = 0.2f;
  if (at.first >= get_patch_count(kernel.list, at.layer)) return;
  const PatchPack patch = load_patches(kernel.list, at);
  Real histogram[histogram_size] = {};
  for_each_gradient_row<ComputeDescriptors::sample_count>(
      patch, [&](int row, const Vec2<Real>* gradients)
                 ALWAYS_INLINE { pool_gradient_row(kernel, row, gradients, histogram); });

  Real squared_sum = 0.f, sum = 1e-12f;
  for (const Real& value : histogram) squared_sum += value * value;
  const Real limit = max_bin_fraction * sqrt(squared_sum);
  for (Real& value : histogram) {
    value = min(max(value, Real(0.f)), limit);
    sum += value;
  }
  const Real factor = square(kernel.norm) / sum;
  const Int keypoint = gather_member(&kernel.list.patches->keypoint_index, patch.index) + kernel.list.starts[at.layer];
  NO_UNROLL
  for (int i = 0; i < histogram_size / 4; ++i) {
    Int word = 0;
    UNROLL
    for (int j = 0; j < 4; ++j) word = word | min(round_to_int(sqrt(factor * histogram[4 * i + j])), Int(127)) << 8 * j;
    scatter(kernel.descriptors + i, keypoint * (histogram_size / 4), word, patch.is_valid);
  }
  const Int pixel = gather_member(&kernel.list.patches->pixel_index, patch.index);
  scatter(kernel.colors, keypoint, gather(kernel.list.pyramids[at.layer].photo, pixel), patch.is_valid);
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_KERNEL(features::EstimateOrientations);
RAYKNIT_KERNEL(features::ComputeDescriptors);
