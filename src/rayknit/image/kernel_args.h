#pragma once

// The arguments of the kernels in image/kernels/.

#include <cstdint>

namespace rayknit {

/// The spacing of RemapImage's lattice, in output pixels.
inline constexpr int remap_lattice_spacing = 4;

/// Resamples colors, or 16-bit gray values, through a mapping that is sampled on a coarse lattice. An output color is
/// masked if any contributing input pixel is masked or lies outside the input.
template <class Pixel>
struct RemapImage {
  static constexpr const char* name = "remap image";
  const Pixel* input;
  int input_width, input_height;
  /// The input position of each lattice point, with pixel centers at integers.
  const float* lattice_x;
  const float* lattice_y;
  int lattice_width;
  /// Whether the right border of the input is adjacent to its left border.
  bool wraps_horizontally;
  /// Each output pixel is the mean of tap_count x tap_count samples. If `tap_count` is zero, it is a bitwise copy of
  /// the nearest input pixel, or zero outside the input.
  int tap_count;
  Pixel* output;
  int output_width;
};

struct CountMaskedPixels {
  static constexpr const char* name = "count masked pixels";
  static constexpr int sum_count = 1;
  const std::uint32_t* colors;
  int width;
};

}  // namespace rayknit
