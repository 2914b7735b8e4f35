#pragma once

// Kernels that expose the lane operations and stereo's inner loop to tests.

#include <cstdint>

#include "rayknit/compute/sampler.h"
#include "rayknit/stereo/patch_match/kernel_args.h"

namespace rayknit {

/// Row i of `out` gets the result of operation i.
struct Arithmetic {
  static constexpr const char* name = "arithmetic";
  enum Row {
    rational,
    root,
    minimum,
    maximum,
    exponential,
    logarithm,
    selected,
    truncated,
    not_a_number,
    looked_up,
    gathered,
    approximate_reciprocal,
    approximate_inverse_sqrt,
    approximate_exponential,
    row_count
  };
  const float* a;
  const float* b;
  float* out;
  int width;
};

struct BitOperations {
  static constexpr const char* name = "bit operations";
  enum Row { hashed, byte_difference, shifted, odd_values, short_values, reversed, row_count };
  const std::int32_t* a;
  const std::int32_t* b;
  std::int32_t* out;
  int width;
};

/// Row i of `out` gets the relative error of function i against the corresponding element of `expected`.
struct DoubleFunctions {
  static constexpr const char* name = "double functions";
  enum Row { angle, tangent, logarithm, rational, row_count };
  const double* a;
  const double* b;
  const double* expected;
  float* out;
  int width;
};

/// Computes the maximum of the values in each bin. A value's bin is its index modulo `bin_count`, a power of two.
struct ScatterMax {
  static constexpr const char* name = "scatter max";
  const std::uint64_t* values;
  std::uint64_t* maximum;
  int bin_count;
};

/// Sums 1, x, y and the layer.
struct Moments {
  static constexpr const char* name = "moments";
  static constexpr int sum_count = 4;
};

/// Counts the calls of is_active() in `test_counts`, and those of run() in `run_counts`. A position is active where
/// `active` is not zero.
struct CountVisits {
  static constexpr const char* name = "count visits";
  static constexpr bool is_sparse = true;
  const std::int32_t* active;
  std::int32_t* test_counts;
  std::int32_t* run_counts;
  int pitch, height;
};

struct SampleTexture {
  static constexpr const char* name = "sample texture";
  Sampler texture;
  const std::int32_t* layer;
  const float* x;
  const float* y;
  float* out;
};

/// Computes the correlation of each pixel's window with the first source, for one plane that is defined at pixel (0,
/// 0).
struct Correlation {
  static constexpr const char* name = "correlation";
  mvs::LevelView stage;
  mvs::Matcher<mvs::main_sample_count> matcher;
  mvs::Plane<float> plane;
  float* out;
};

}  // namespace rayknit
