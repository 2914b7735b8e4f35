#pragma once

// Loads and stores between an array of rows with up to eight values each, and one pack for each column. They access
// no memory outside the array.

#include <type_traits>
#include <utility>

#include "rayknit/compute/kernel.h"
#include "rayknit/track/learned/lie_kernel_args.h"

namespace rayknit::RAYKNIT_TARGET {

inline constexpr int max_short_row_size = 8;

template <class T>
using PackOfScalar = std::conditional_t<std::same_as<T, float>, Real, Double>;

/// The columns beyond the row's size have unspecified values.
template <class T>
struct ShortRow {
  PackOfScalar<T> columns[max_short_row_size];
};

/// The rows of one warp. Lanes beyond `count` load the last row, and store nothing.
struct ShortRowRange {
  int first;
  int count;
};

#if RAYKNIT_LANES == 1

template <class T>
DEVICE void load_short_rows(const learned::LieInput<T>& input, int size, ShortRowRange range, ShortRow<T>& row) {
  unsigned index = range.first + min(get_rank_in_warp(), range.count - 1);
  if (input.repeat_count > 1) index /= input.repeat_count;
  const T* source = input.data + std::size_t{index} * size;
  UNROLL
  for (int i = 0; i < max_short_row_size; ++i) row.columns[i] = i < size ? source[i] : 0;
}

/// Stores `size` values in each of `count` rows, which are `stride` values apart.
template <class T>
DEVICE void store_short_rows(T* destination, int size, int stride, [[maybe_unused]] int count, const ShortRow<T>& row) {
#ifdef __CUDACC__
  // A transposition in shared memory coalesces the stores. One padding value for every 32 avoids bank conflicts.
  __shared__ T staging[warps_per_block][max_short_row_size * (warp_size + 1)];
  const auto at = [&](unsigned i) -> T& { return staging[threadIdx.x / warp_size][i + i / warp_size]; };
  UNROLL
  for (int i = 0; i < max_short_row_size; ++i) {
    if (i < size) at(get_rank_in_warp() * size + i) = row.columns[i];
  }
  sync_warp();
  UNROLL
  for (int i = 0; i < max_short_row_size; ++i) {
    const int index = i * warp_size + get_rank_in_warp();
    if (index < count * size) destination[stride == size ? index : index + index / size * (stride - size)] = at(index);
  }
  sync_warp();
#else
  static_cast<void>(stride);
  for (int i = 0; i < size; ++i) destination[i] = row.columns[i];
#endif
}

#else

/// The rows of a pack, each padded to eight values. Three rounds of deinterleaving transpose them.
template <class T>
struct PaddedRows {
  using Vector = std::conditional_t<std::same_as<T, float>, FloatVector, DoubleVector>;
  using Vectors = Vector[max_short_row_size];
  static constexpr int vector_size = sizeof(Vector) / sizeof(T);
  using Indices = std::make_integer_sequence<int, vector_size>;

  DEVICE void transpose_to(ShortRow<T>& row) const {
    for (int first = 0; first < lane_count; first += vector_size) {
      Vectors a;
      Vectors b;
      UNROLL
      for (int i = 0; i < max_short_row_size; ++i) std::memcpy(&a[i], get_row(first) + i * vector_size, sizeof(Vector));
      deinterleave_vectors(a, b, Indices{});
      deinterleave_vectors(b, a, Indices{});
      deinterleave_vectors(a, b, Indices{});
      UNROLL
      for (int i = 0; i < max_short_row_size; ++i)
        std::memcpy(reinterpret_cast<T*>(&row.columns[i]) + first, &b[i], sizeof(Vector));
    }
  }

  DEVICE void transpose_from(const ShortRow<T>& row) {
    for (int first = 0; first < lane_count; first += vector_size) {
      Vectors a;
      Vectors b;
      UNROLL
      for (int i = 0; i < max_short_row_size; ++i)
        std::memcpy(&a[i], reinterpret_cast<const T*>(&row.columns[i]) + first, sizeof(Vector));
      interleave_vectors(a, b, Indices{});
      interleave_vectors(b, a, Indices{});
      interleave_vectors(a, b, Indices{});
      UNROLL
      for (int i = 0; i < max_short_row_size; ++i) std::memcpy(get_row(first) + i * vector_size, &b[i], sizeof(Vector));
    }
  }

  [[nodiscard]] DEVICE T* get_row(int lane) { return values + lane * max_short_row_size; }
  [[nodiscard]] DEVICE const T* get_row(int lane) const { return values + lane * max_short_row_size; }

  template <int... i>
  DEVICE static void deinterleave_vectors(const Vectors& in, Vectors& out, std::integer_sequence<int, i...> /*lanes*/) {
    UNROLL
    for (int pair = 0; pair < 4; ++pair) {
      out[pair] = shuffle<(2 * i)...>(in[2 * pair], in[2 * pair + 1]);
      out[pair + 4] = shuffle<(2 * i + 1)...>(in[2 * pair], in[2 * pair + 1]);
    }
  }

  template <int... i>
  DEVICE static void interleave_vectors(const Vectors& in, Vectors& out, std::integer_sequence<int, i...> /*lanes*/) {
    UNROLL
    for (int pair = 0; pair < 4; ++pair) {
      out[2 * pair] = shuffle<(i / 2 + i % 2 * vector_size)...>(in[pair], in[pair + 4]);
      out[2 * pair + 1] = shuffle<((i + vector_size) / 2 + i % 2 * vector_size)...>(in[pair], in[pair + 4]);
    }
  }

  alignas(64) T values[lane_count * max_short_row_size];
};

/// Copies eight values if `capacity`, the number that may be accessed, allows that, and otherwise `size` values.
template <class T>
DEVICE void copy_short_row(T* destination, const T* source, int size, std::int64_t capacity) {
  if (capacity >= max_short_row_size) [[likely]] {
    std::memcpy(destination, source, max_short_row_size * sizeof(T));
  } else {
    UNROLL
    for (int i = 0; i < max_short_row_size - 1; ++i) {
      if (i < size) destination[i] = source[i];
    }
  }
}

template <class T>
OUT_OF_LINE void load_short_rows(const learned::LieInput<T>& input, int size, ShortRowRange range, ShortRow<T>& row) {
  PaddedRows<T> padded;
  if (input.repeat_count == 1 && range.first + lane_count + max_short_row_size <= input.row_count) {
    const T* source = input.data + std::int64_t{range.first} * size;
    UNROLL
    for (int lane = 0; lane < lane_count; ++lane)
      copy_short_row(padded.get_row(lane), source + lane * size, size, max_short_row_size);
  } else {
    padded = {};
    std::int64_t index = range.first / input.repeat_count;
    int repetition = range.first % input.repeat_count;
    NO_UNROLL
    for (int lane = 0; lane < lane_count; ++lane) {
      copy_short_row(padded.get_row(lane), input.data + index * size, size, (input.row_count - index) * size);
      if (lane + 1 < range.count && ++repetition == input.repeat_count) {
        repetition = 0;
        ++index;
      }
    }
  }
  padded.transpose_to(row);
}

/// Stores `size` values in each of `count` rows, which are `stride` values apart. If they are adjacent, a row's padding
/// is stored too, and overwritten by the following rows.
template <class T>
OUT_OF_LINE void store_short_rows(T* destination, int size, int stride, int count, const ShortRow<T>& row) {
  PaddedRows<T> padded;
  padded.transpose_from(row);
  NO_UNROLL
  for (int lane = 0; lane < count; ++lane)
    copy_short_row(destination + lane * stride, padded.get_row(lane), size,
                   stride == size ? (count - lane) * size : size);
}

#endif

}  // namespace rayknit::RAYKNIT_TARGET
