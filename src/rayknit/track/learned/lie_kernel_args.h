#pragma once

// The arguments of the kernels behind track/lie_groups.h.

#include "rayknit/track/lie_groups.h"

namespace rayknit::learned {

/// A warp's item is this many consecutive rows.
inline constexpr int lie_rows_per_item = gpu_warp_size;

template <class T>
struct LieInput {
  const T* data;
  int row_count;
  /// The number of consecutive output rows that share one row of this input.
  int repeat_count;
};

/// The group is a run-time argument, so that one kernel serves all four.
template <class T>
struct LieArrays {
  LieInput<T> inputs[max_lie_input_count];
  T* outputs[max_lie_output_count];
  int row_count;
  bool has_translation;
  bool has_scale;
};

template <class T, LieOperation operation>
struct ApplyLieOperation {
  static constexpr const char* name = "applying a Lie group operation";
  static constexpr int grain_size = 128;
  LieArrays<T> arrays;
};

}  // namespace rayknit::learned
