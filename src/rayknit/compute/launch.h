#pragma once

// Host functions that launch kernels. A kernel is a trivially copyable struct of arguments with a `name`; kernel.h
// describes how to write its body.

#include <algorithm>
#include <array>

#include "rayknit/compute/buffer.h"
#include "rayknit/compute/context.h"
#include "rayknit/compute/scratch.h"
#include "rayknit/compute/target.h"

namespace rayknit {
namespace detail {

template <Target target>
using TargetTag = std::integral_constant<Target, target>;

/// Calls function(TargetTag) for a CPU target.
auto dispatch_target(Target target, auto function) {
  switch (target) {
#if defined(__x86_64__)
    case Target::sse4: return function(TargetTag<Target::sse4>());
    case Target::avx2: return function(TargetTag<Target::avx2>());
    case Target::avx512: return function(TargetTag<Target::avx512>());
#elif defined(__aarch64__)
    case Target::neon: return function(TargetTag<Target::neon>());
#endif
    default: return function(TargetTag<Target::scalar>());
  }
}

inline std::size_t count_rows(Grid grid) { return static_cast<std::size_t>(grid.height) * grid.layer_count; }

template <class Kernel>
void dispatch(const Context& context, Grid grid, const Kernel& kernel, double* sums) {
  if (grid.width == 0 || count_rows(grid) == 0) return;
#ifdef RAYKNIT_HAS_CUDA
  if constexpr (SparseKernel<Kernel>) {
    if (context.on_gpu()) {
      Scratch scratch(context.get_arena());
      return enqueue(kernel, grid, context.backend().get_stream(),
                     scratch.allocate<std::uint32_t>(grid.width * count_rows(grid) + 1), Kernel::name);
    }
  }
  if (context.on_gpu()) return enqueue(kernel, grid, context.backend().get_stream(), sums, Kernel::name);
#endif
  const auto row_function =
      dispatch_target(context.backend().get_target(), [](auto tag) { return &run_row<tag(), Kernel>; });
  context.threads().for_each(count_rows(grid), [&](std::size_t i) {
    row_function(kernel, grid.width, static_cast<int>(i % grid.height), static_cast<int>(i / grid.height),
                 sums + i * kernel_sum_count<Kernel>);
  });
}

}  // namespace detail

/// Runs `kernel` at every position of `grid`. On a GPU, the launch is asynchronous.
template <class Kernel>
void launch(const Context& context, Grid grid, const Kernel& kernel) {
  static_assert(kernel_sum_count<Kernel> == 0, "use reduce()");
  detail::dispatch(context, grid, kernel, nullptr);
}

/// Runs `kernel` for each of `count` items, with one warp for each item: see kernel.h.
template <WarpKernel Kernel>
void launch_warps(const Context& context, int count, const Kernel& kernel) {
  detail::dispatch(context, {count, (count + Kernel::grain_size - 1) / Kernel::grain_size}, kernel, nullptr);
}

/// Returns the number of warps in a thread block of Kernel on the context's device.
template <class Kernel>
int get_warps_per_block(const Context& context) {
  return context.on_gpu() ? Kernel::warp_count : 1;
}

/// Returns a number of thread blocks that gives each of `count` indices its own GPU thread.
template <class Kernel>
std::int64_t compute_thread_block_count(std::int64_t count) {
  return count / (Kernel::warp_count * gpu_warp_size) + 1;
}

/// Runs `kernel` in at most `block_count` thread blocks, which partition its items: see thread_block.h.
template <class Kernel>
void launch_thread_blocks(const Context& context, std::int64_t block_count, std::size_t scratch_bytes,
                          const Kernel& kernel) {
  const std::size_t bytes = (scratch_bytes + 127) / 128 * 128;
  const auto clamp_block_count = [&](std::int64_t limit) {
    return static_cast<int>(std::clamp<std::int64_t>(block_count, 1, limit));
  };
  Scratch scratch(context.get_arena());
#ifdef RAYKNIT_HAS_CUDA
  if (context.on_gpu()) {
    const bool uses_global_scratch = bytes > context.backend().get_shared_memory_bytes();
    const int count = clamp_block_count(uses_global_scratch ? 256 : 1 << 30);
    return enqueue_thread_blocks(kernel, count, bytes,
                                 uses_global_scratch ? scratch.allocate<std::byte>(count * bytes) : nullptr,
                                 context.backend().get_stream());
  }
#endif
  const int count = clamp_block_count(context.threads().count());
  auto* memory = scratch.allocate<std::byte>(count * bytes);
  const auto block_function = detail::dispatch_target(context.backend().get_target(),
                                                      [](auto tag) { return &run_thread_block<tag(), Kernel>; });
  alignas(64) int next_item = 0;
  context.threads().for_each(count, [&](std::size_t i) {
    block_function(kernel, {static_cast<int>(i), count, memory + i * bytes, &next_item});
  });
}

/// Runs `kernel` and sums its results in an order that is independent of the thread count. Each row (on a GPU, each
/// block) is summed in float, and the partial sums in double.
template <class Kernel>
std::array<double, Kernel::sum_count> reduce(const Context& context, Grid grid, const Kernel& kernel) {
  const Grid blocks = compute_block_grid(grid);
  const std::size_t partial_count =
      context.on_gpu() ? blocks.width * detail::count_rows(blocks) : detail::count_rows(grid);
  const Buffer<double> partial_sums(context, partial_count * Kernel::sum_count);
  detail::dispatch(context, grid, kernel, partial_sums.data());
  std::array<double, Kernel::sum_count> total{};
  context.backend().sum_rows(partial_sums.data(), partial_count, total);
  return total;
}

}  // namespace rayknit
