#pragma once

#include <cstddef>

namespace rayknit {

/// The compilation targets of a kernel. Each has a namespace of the same name that contains its code.
enum class Target { scalar, sse4, avx2, avx512, neon, cuda };

/// The maximum number of lanes in a pack, over all targets.
inline constexpr int max_lane_count = 16;

/// The extent of a launch: a kernel runs once for each x, y and layer.
struct Grid {
  int width = 1;
  int height = 1;
  int layer_count = 1;
};

/// A kernel that declares `sum_count` returns that many values, which reduce() sums over the grid.
template <class Kernel>
inline constexpr int kernel_sum_count = 0;

template <class Kernel>
  requires(Kernel::sum_count > 0)
inline constexpr int kernel_sum_count<Kernel> = Kernel::sum_count;

/// A kernel that declares `grain_size` is run by launch_warps(). A CPU task processes that many items.
template <class Kernel>
concept WarpKernel = Kernel::grain_size > 0;

/// A kernel that declares `is_sparse` does expensive work at few positions: see kernel.h.
template <class Kernel>
concept SparseKernel = Kernel::is_sparse;

/// The number of threads in a warp on a GPU.
inline constexpr int gpu_warp_size = 32;

/// Runs one row of a grid and stores the row's sums, if any. RAYKNIT_KERNEL instantiates it for each CPU target. For a
/// warp kernel, `width` is the item count, and a row consists of `grain_size` items.
template <Target target, class Kernel>
void run_row(const Kernel& kernel, int width, int y, int layer, double* sums);

/// A CUDA block covers this many columns and rows of a grid; on a grid of one row it is one row high.
inline constexpr int block_width = 32;
inline constexpr int block_height = 4;

constexpr Grid get_block_shape(Grid grid) {
  return grid.height == 1 ? Grid{block_width * block_height, 1} : Grid{block_width, block_height};
}

constexpr Grid compute_block_grid(Grid grid) {
  const Grid block = get_block_shape(grid);
  return {(grid.width + block.width - 1) / block.width, (grid.height + block.height - 1) / block.height,
          grid.layer_count};
}

/// Enqueues a grid on a CUDA stream. Each block stores its sums, if any, in `scratch`. For a sparse kernel, `scratch`
/// has one 32-bit word for each position, plus one. RAYKNIT_KERNEL instantiates it.
template <class Kernel>
void enqueue(const Kernel& kernel, Grid grid, void* stream, void* scratch, const char* name);

/// The index of a thread block in its launch, and its scratch memory: see thread_block.h.
struct ThreadBlockInfo {
  int index;
  int count;
  std::byte* scratch;
  /// On the CPU, the shared counter of the next unassigned item.
  int* next_item;
};

// RAYKNIT_THREAD_BLOCK_KERNEL instantiates these. If `global_scratch` is not null, it replaces shared memory as the
// blocks' scratch memory.
template <Target target, class Kernel>
void run_thread_block(const Kernel& kernel, const ThreadBlockInfo& info);
template <class Kernel>
void enqueue_thread_blocks(const Kernel& kernel, int block_count, std::size_t scratch_bytes, std::byte* global_scratch,
                           void* stream);

}  // namespace rayknit
