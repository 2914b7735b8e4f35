#pragma once

// The CPU implementation of compute/kernel.h: warps and the loop over a row.

namespace rayknit::RAYKNIT_TARGET {

inline constexpr int warp_size = 1;
inline constexpr int warp_lane_count = lane_count;

DEVICE int get_rank_in_warp() { return 0; }
/// A barrier that makes the warp's stores visible to all its threads.
DEVICE void sync_warp() {}

/// Returns whether `condition` is true in any thread of the warp. All its threads must call this.
DEVICE bool any_in_warp(bool condition) { return condition; }

/// Returns the sum of `value` over the warp's threads, added in a fixed order. All its threads must call this.
template <Scalar T>
DEVICE T sum_over_warp(T value) {
  return value;
}

/// Computes in lane i the sums over the records order[starts[i]] to order[starts[i + 1] - 1], each of `record_size`
/// Float4 elements. add(sums, record) operates on scalars. All threads of the warp must call this, with consecutive
/// `starts`.
template <int record_size, class T, int count, class Pack>
DEVICE void sum_segments(const std::int32_t* starts, const std::int32_t* order, const Float4* records, auto add,
                         Pack (&sums)[count]) {
  alignas(64) T table[count][lane_count];
  for (int lane = 0; lane < lane_count; ++lane) {
    T local[count] = {};
    for (int i = starts[lane]; i < starts[lane + 1]; ++i) add(local, records + record_size * std::ptrdiff_t{order[i]});
    UNROLL
    for (int i = 0; i < count; ++i) table[i][lane] = local[i];
  }
  UNROLL
  for (int i = 0; i < count; ++i) sums[i] = load(table[i]);
}

/// Returns the number of active lanes from which running a pack of a sparse kernel directly is faster than queuing
/// them. A kernel whose time is mostly that of its loads, which become gathers in a compacted pack, declares a low
/// fraction.
template <class Kernel>
DEVICE constexpr int get_min_dense_lane_count() {
  float fraction = 0.75f;
  if constexpr (requires { Kernel::min_dense_fraction; }) fraction = Kernel::min_dense_fraction;
  return static_cast<int>(fraction * lane_count + 0.99f);
}

/// Stores the lanes of `values` that `mask` selects consecutively. It may overwrite a whole pack.
DEVICE void store_compressed(std::int32_t* destination, Int values, Mask mask) {
#if RAYKNIT_LANES == 16
  store(destination, Int(IntVector(_mm512_maskz_compress_epi32(mask.bits, WideVector(values.v)))));
#else
  std::int32_t elements[lane_count];
  store(elements, values);
  for (unsigned lanes = to_bitmask(mask); lanes != 0; lanes &= lanes - 1)
    *destination++ = elements[__builtin_ctz(lanes)];
#endif
}

/// Runs a pack directly if enough of its lanes are active. The active columns of other packs are queued until they fill
/// a pack.
template <class Kernel>
DEVICE void run_sparse_row(const Kernel& kernel, int width, int y, int layer) {
  std::int32_t pending_columns[2 * lane_count] = {};
  int count = 0;
  for (int first = 0; first < width || count > 0; first += lane_count) {
    const Int x = get_lane_indices() + first;
    Lanes at{first, y, layer, x, x < width};
    if (first < width) at.inside = is_active(kernel, at) && at.inside;
    if (const int active_count = count_bits(to_bitmask(at.inside)); active_count < get_min_dense_lane_count<Kernel>()) {
      store_compressed(pending_columns + count, x, at.inside);
      count += active_count;
      if (count < lane_count && first < width) continue;
      const Mask inside = get_lane_indices() < count;
      at = {pending_columns[0], y, layer, select(inside, load(pending_columns), Int(pending_columns[0])), inside,
            lane_count > 1};
      store(pending_columns, load(pending_columns + lane_count));
      count = max(count - lane_count, 0);
    }
    run(kernel, at);
  }
}

template <class Kernel>
DEVICE void run_dense_row(const Kernel& kernel, int width, int y, int layer, [[maybe_unused]] double* sums) {
  constexpr int count = kernel_sum_count<Kernel>;
  [[maybe_unused]] Sums<count + 1> total{};
  for (int first = 0; first < width; first += lane_count) {
    const Int x = get_lane_indices() + first;
    const Lanes at{first, y, layer, x, x < width};
    if constexpr (count == 0) {
      run(kernel, at);
    } else {
      const Sums<count> pack_sums = run(kernel, at);
      for (int i = 0; i < count; ++i) total.value[i] += select(at.inside, pack_sums.value[i], Real(0.f));
    }
  }
  for (int i = 0; i < count; ++i) sums[i] = sum_lanes(total.value[i]);
}

}  // namespace rayknit::RAYKNIT_TARGET

namespace rayknit {

template <Target target, class Kernel>
void run_row(const Kernel& kernel, int width, int y, int layer, [[maybe_unused]] double* sums) {
  using namespace RAYKNIT_TARGET;
  if constexpr (WarpKernel<Kernel>) {
    for (int item = y * Kernel::grain_size; item < min(width, (y + 1) * Kernel::grain_size); ++item)
      run(kernel, WarpItem{item});
  } else if constexpr (SparseKernel<Kernel>) {
    run_sparse_row(kernel, width, y, layer);
  } else {
    run_dense_row(kernel, width, y, layer, sums);
  }
}

}  // namespace rayknit

#define RAYKNIT_KERNEL(...) \
  template void rayknit::run_row<rayknit::Target::RAYKNIT_TARGET>(const rayknit::__VA_ARGS__&, int, int, int, double*)
