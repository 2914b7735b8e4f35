#include "rayknit/io/dataset/frame_resampling.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace rayknit::io {
namespace {

constexpr double negligible_shift_px = 0.1;
/// At a focal length of 200 pixels, this is the step between neighbors on a surface that is slanted by 80 degrees.
constexpr float max_surface_step = 0.03f;

/// The two source columns or rows between which a target column or row lies.
struct LinearTap {
  int lower, upper;
  float upper_weight;
  bool is_inside;
};

/// The intrinsics along one image axis.
struct AxisIntrinsics {
  double focal_length, center;
};

double map_axis_position(double position, AxisIntrinsics source, AxisIntrinsics target) {
  return (position - target.center) * source.focal_length / target.focal_length + source.center;
}

std::vector<LinearTap> list_linear_taps(int size, AxisIntrinsics source, AxisIntrinsics target) {
  std::vector<LinearTap> taps;
  for (int i = 0; i < size; ++i) {
    const double position = map_axis_position(i + 0.5, source, target), index = clamp(position - 0.5, 0., size - 1.);
    const int lower = static_cast<int>(index);
    taps.push_back(
        {lower, min(lower + 1, size - 1), static_cast<float>(index - lower), position >= 0 && position <= size});
  }
  return taps;
}

bool is_shift_negligible(int size, AxisIntrinsics source, AxisIntrinsics target) {
  return max(abs(map_axis_position(0, source, target)), abs(map_axis_position(size, source, target) - size)) <
         negligible_shift_px;
}

/// Sets each pixel to interpolate(upper source row, lower source row, column tap, row tap).
template <class T>
Image<T> resample_separably(Image<T> image, const Pinhole& source, const Pinhole& target, auto interpolate) {
  if (is_shift_negligible(image.width, {source.fx, source.cx}, {target.fx, target.cx}) &&
      is_shift_negligible(image.height, {source.fy, source.cy}, {target.fy, target.cy}))
    return image;
  const std::vector<LinearTap> columns = list_linear_taps(image.width, {source.fx, source.cx}, {target.fx, target.cx});
  const std::vector<LinearTap> rows = list_linear_taps(image.height, {source.fy, source.cy}, {target.fy, target.cy});
  Image<T> result(image.width, image.height);
  for (int y = 0; y < image.height; ++y) {
    const LinearTap row = rows[y];
    const T *top = &image.at(0, row.lower), *bottom = &image.at(0, row.upper);
    T* output = &result.at(0, y);
    for (const LinearTap& column : columns) *output++ = interpolate(top, bottom, column, row);
  }
  return result;
}

template <class T>
T interpolate_sensor_depth(const T* top, const T* bottom, const LinearTap& column, const LinearTap& row) {
  if (!column.is_inside || !row.is_inside) return 0;
  const float a = top[column.lower], b = top[column.upper], c = bottom[column.lower], d = bottom[column.upper];
  const float upper_depth = a + column.upper_weight * (b - a), lower_depth = c + column.upper_weight * (d - c);
  const float depth = upper_depth + row.upper_weight * (lower_depth - upper_depth);
  // A NaN among the four makes the comparison false.
  if (max(max(a, b), max(c, d)) - min(min(a, b), min(c, d)) < max_surface_step * depth)
    return static_cast<T>(std::integral<T> ? depth + 0.5f : depth);
  return (row.upper_weight < 0.5f ? top : bottom)[column.upper_weight < 0.5f ? column.lower : column.upper];
}

/// Blends two channels at a time, each in 16 bits.
Rgba blend_packed_colors(Rgba first, Rgba second, float second_weight) {
  constexpr Rgba mask = 0x00ff00ff, rounding = 0x00800080;
  const auto weight = static_cast<Rgba>(static_cast<int>(256 * second_weight));
  const auto blend = [&](Rgba a, Rgba b) { return (a & mask) * (256 - weight) + (b & mask) * weight + rounding; };
  return (blend(first, second) >> 8 & mask) | (blend(first >> 8, second >> 8) & ~mask);
}

}  // namespace

SensorDepth resample_to_camera(SensorDepth depth, const Pinhole& source, const Pinhole& target) {
  return std::visit(
      [&](auto& image) -> SensorDepth {
        return resample_separably(std::move(image), source, target,
                                  [](const auto&... arguments) { return interpolate_sensor_depth(arguments...); });
      },
      depth);
}

Photo resample_to_camera(Photo photo, const Pinhole& source, const Pinhole& target) {
  const auto interpolate = [](const Rgba* top, const Rgba* bottom, const LinearTap& column, const LinearTap& row) {
    return blend_packed_colors(blend_packed_colors(top[column.lower], top[column.upper], column.upper_weight),
                               blend_packed_colors(bottom[column.lower], bottom[column.upper], column.upper_weight),
                               row.upper_weight);
  };
  return resample_separably(std::move(photo), source, target, interpolate);
}

}  // namespace rayknit::io
