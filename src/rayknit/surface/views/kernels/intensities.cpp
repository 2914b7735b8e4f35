#include "rayknit/image/kernels/color.h"
#include "rayknit/surface/views/kernel_args.h"

namespace rayknit::RAYKNIT_TARGET {
namespace {

constexpr int window_radius = surface::PyramidLayout::radius;

/// The position of a launch over the rows of all levels.
struct PyramidRow {
  int level, first_row, width, height, pitch;
  std::ptrdiff_t offset;

  DEVICE PyramidRow(const surface::PyramidLayout& layout, const Lanes& lanes)
      : level(layout.find_level(lanes.y)),
        first_row(layout.get_first_row(level)),
        width(layout.width >> level),
        height(layout.height >> level),
        pitch(layout.get_pitch()),
        offset(std::ptrdiff_t{lanes.y} * pitch + lanes.first) {}
};

}  // namespace

// Rows are padded to whole packs, so the stores need no masks.

DEVICE void run(const surface::ComputeIntensities& kernel, const Lanes& lanes) {
  const surface::PyramidLayout& layout = kernel.layout;
  const int width = layout.width >> kernel.level, pitch = layout.get_pitch();
  const int first = lanes.first - window_radius;
  const bool is_interior = first >= 0 && first + lane_count <= width;
  const Int x = min(max(lanes.x - window_radius, Int(0)), Int(width - 1));
  Real intensity = 0.f;
  if (kernel.level == 0) {
    const std::int32_t* row = kernel.colors + std::ptrdiff_t{lanes.y} * width;
    const Vec3<Real> color = unpack_color(is_interior ? load(row + first) : gather(row, x));
    // Centering the values keeps the sums of their squares accurate.
    intensity = 0.25f * (color.x + color.z) + 0.5f * color.y - 128.f;
  } else {
    UNROLL
    for (int i = 0; i < 2; ++i) {
      const float* row = kernel.intensities + window_radius +
                         std::ptrdiff_t{layout.get_first_row(kernel.level - 1) + 2 * lanes.y + i} * pitch;
      intensity += 0.25f * (is_interior ? load<2>(row + 2 * first) + load<2>(row + 2 * first + 1)
                                        : gather(row, 2 * x) + gather(row + 1, 2 * x));
    }
  }
  store(kernel.intensities + std::ptrdiff_t{layout.get_first_row(kernel.level) + lanes.y} * pitch + lanes.first,
        intensity);
}

DEVICE void run(const surface::SumColumns& kernel, const Lanes& lanes) {
  const PyramidRow row(kernel.layout, lanes);
  if (lanes.first >= row.width + 2 * window_radius) return;
  Real sum = 0.f, squared_sum = 0.f;
  UNROLL
  for (int i = -window_radius; i <= window_radius; ++i) {
    const int y = clamp(lanes.y + i, row.first_row, row.first_row + row.height - 1);
    const Real value = load(kernel.intensities + std::ptrdiff_t{y} * row.pitch + lanes.first);
    sum += value;
    squared_sum += value * value;
  }
  store(kernel.sums + row.offset, sum);
  store(kernel.squared_sums + row.offset, squared_sum);
}

DEVICE void run(const surface::NormalizeIntensities& kernel, const Lanes& lanes) {
  constexpr float inverse_count = 1.f / ((2 * window_radius + 1) * (2 * window_radius + 1));
  // Contrast of a few gray levels is mostly noise and compression artifacts, and is not amplified.
  constexpr float noise_variance = 4 * 4;
  const PyramidRow row(kernel.layout, lanes);
  if (lanes.first >= row.width) return;
  Real sum = 0.f, squared_sum = 0.f;
  UNROLL
  for (int i = 0; i <= 2 * window_radius; ++i) {
    sum += load(kernel.sums + row.offset + i);
    squared_sum += load(kernel.squared_sums + row.offset + i);
  }
  const Real mean = inverse_count * sum;
  const Real variance = max(inverse_count * squared_sum - mean * mean, Real(0.f));
  float* const values = kernel.values + row.offset + window_radius;
  const Real normalized = (load(values) - mean) / sqrt(variance + noise_variance);
  store(values, clamp(normalized * (1 / surface::IntensityPyramid::unit) + 128.5f, 0.f, 255.f));
}

// No sample uses the words of a level's last row and column.
DEVICE void run(const surface::PackIntensities& kernel, const Lanes& lanes) {
  const PyramidRow row(kernel.layout, lanes);
  const int y = lanes.y - row.first_row;
  if (lanes.first >= row.width - 1 || y == row.height - 1) return;
  const auto load_code = [&](int offset)
                             ALWAYS_INLINE { return to_int(load(kernel.codes + row.offset + window_radius + offset)); };
  const surface::IntensityPyramid& pyramid = kernel.pyramid;
  store(pyramid.words + pyramid.level_offsets[row.level] + y * (pyramid.pitch >> row.level) + lanes.first,
        load_code(0) | load_code(1) << 8 | load_code(row.pitch) << 16 | load_code(row.pitch + 1) << 24,
        lanes.x < row.width - 1);
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_KERNEL(surface::ComputeIntensities);
RAYKNIT_KERNEL(surface::SumColumns);
RAYKNIT_KERNEL(surface::NormalizeIntensities);
RAYKNIT_KERNEL(surface::PackIntensities);
