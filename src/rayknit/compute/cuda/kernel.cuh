#pragma once

// The CUDA implementation of compute/kernel.h: texture sampling, warps and the launch.

#include "rayknit/compute/cuda/check.cuh"

namespace rayknit::cuda {

/// The coordinate of the first texel's center.
inline constexpr float texel_center = 0.5f;

/// Works as on the CPU, except that the hardware rounds the position to 1/256 of a texel.
template <int count>
DEVICE void sample(const Sampler& sampler, Int layer, const Real (&x)[count], const Real (&y)[count], Mask /*active*/,
                   Real (&values)[count]) {
  UNROLL
  for (int i = 0; i < count; ++i) values[i] = tex2DLayered<float>(sampler.texture, x[i], y[i], layer);
}

DEVICE void prefetch(const Sampler& /*sampler*/, Int /*layer*/, Real /*x*/, Real /*y*/) {}

inline constexpr int block_size = block_width * block_height;

// cpu/kernel.h documents the warp functions.

inline constexpr int warp_size = gpu_warp_size;
inline constexpr int warp_lane_count = warp_size;
inline constexpr int warps_per_block = block_size / warp_size;

DEVICE int get_rank_in_warp() { return static_cast<int>(threadIdx.x % warp_size); }
DEVICE void sync_warp() { __syncwarp(); }
DEVICE bool any_in_warp(bool condition) { return __any_sync(~0u, condition) != 0; }

template <Scalar T>
DEVICE T sum_over_warp(T value) {
  UNROLL
  for (int distance = warp_size / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
  return value;
}

/// Segment lengths vary widely, so the warp loads the records cooperatively, and each thread then sums its own segment.
template <int record_size, class T, int count>
DEVICE void sum_segments(const std::int32_t* starts, const std::int32_t* order, const Float4* records, auto add,
                         T (&sums)[count]) {
  constexpr int round_count = 4;
  constexpr int batch_size = round_count * warp_size;
  __shared__ Float4 staging[warps_per_block][batch_size * record_size];
  Float4* staged = staging[threadIdx.x / warp_size];
  const int begin = starts[0];
  const int end = starts[1];
  const int warp_end = __shfl_sync(~0u, end, warp_size - 1);
  UNROLL
  for (T& sum : sums) sum = 0;
  for (int first = __shfl_sync(~0u, begin, 0); first < warp_end; first += batch_size) {
    Float4 fetched[round_count * record_size];
    UNROLL
    for (int i = 0; i < round_count * record_size; ++i) {
      const int offset = i * warp_size + get_rank_in_warp();
      fetched[i] = records[record_size * std::ptrdiff_t{order[min(first + offset / record_size, warp_end - 1)]} +
                           offset % record_size];
    }
    UNROLL
    for (int i = 0; i < round_count * record_size; ++i) staged[i * warp_size + get_rank_in_warp()] = fetched[i];
    sync_warp();
    for (int i = max(begin - first, 0); i < min(end - first, batch_size); ++i) add(sums, staged + record_size * i);
    sync_warp();
  }
}

/// Sums over the block in a fixed order: within each warp, then across the warps.
template <int count>
DEVICE void store_block_sums(Sums<count> local, double* sums) {
  __shared__ float warp_sums[block_size / 32][count];
  const unsigned thread = threadIdx.y * blockDim.x + threadIdx.x;
  UNROLL
  for (int i = 0; i < count; ++i) {
    for (int step = 16; step > 0; step /= 2) local.value[i] += __shfl_down_sync(~0u, local.value[i], step);
    if (thread % 32 == 0) warp_sums[thread / 32][i] = local.value[i];
  }
  __syncthreads();
  const std::size_t block = (std::size_t{blockIdx.z} * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  for (unsigned i = thread; i < count; i += block_size) {
    double total = 0;
    for (const auto& warp : warp_sums) total += warp[i];
    sums[block * count + i] = total;
  }
}

/// A kernel may declare `min_blocks`, which caps its registers so that this many blocks share a multiprocessor.
template <class Kernel>
constexpr int get_min_blocks() {
  if constexpr (requires { Kernel::min_blocks; }) {
    return Kernel::min_blocks;
  } else {
    return 0;
  }
}

template <class Kernel>
__global__ void __launch_bounds__(block_size, get_min_blocks<Kernel>())
    run_grid(const __grid_constant__ Kernel kernel, Grid grid, double* sums) {
  const int x = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  const int y = static_cast<int>(blockIdx.y * blockDim.y + threadIdx.y);
  const Lanes at{x, y, static_cast<int>(blockIdx.z), x, true};
  const bool inside = x < grid.width && y < grid.height;
  if constexpr (kernel_sum_count<Kernel> == 0) {
    if (inside) run(kernel, at);
  } else {
    store_block_sums(inside ? run(kernel, at) : Sums<Kernel::sum_count>{}, sums);
  }
}

/// The number of rows that one thread tests with is_active(). A block appends its tile's positions contiguously, so
/// that a warp later processes nearby pixels.
inline constexpr int rows_per_thread = 4;

/// Appends the active positions to `list`, whose first element is their count.
template <class Kernel>
__global__ void __launch_bounds__(block_size)
    compact_active_positions(const __grid_constant__ Kernel kernel, Grid grid, std::uint32_t* list) {
  __shared__ std::uint32_t positions[block_size * rows_per_thread], count, start;
  const unsigned thread = threadIdx.y * block_width + threadIdx.x;
  if (thread == 0) count = 0;
  __syncthreads();
  const int x = static_cast<int>(blockIdx.x * block_width + threadIdx.x);
  const int layer = static_cast<int>(blockIdx.z);
  UNROLL
  for (int i = 0; i < rows_per_thread; ++i) {
    const int y = static_cast<int>(blockIdx.y * block_height + threadIdx.y) * rows_per_thread + i;
    if (x < grid.width && y < grid.height && is_active(kernel, Lanes{x, y, layer, x, true}))
      positions[atomicAdd(&count, 1)] = (layer * grid.height + y) * grid.width + x;
  }
  __syncthreads();
  if (thread == 0 && count > 0) start = 1 + atomicAdd(list, count);
  __syncthreads();
  for (unsigned i = thread; i < count; i += block_size) list[start + i] = positions[i];
}

template <class Kernel>
__global__ void __launch_bounds__(block_size, get_min_blocks<Kernel>())
    run_compacted(const __grid_constant__ Kernel kernel, Grid grid, const std::uint32_t* list) {
  for (unsigned i = blockIdx.x * block_size + threadIdx.x; i < list[0]; i += gridDim.x * block_size) {
    const unsigned row = list[1 + i] / grid.width;
    const int x = static_cast<int>(list[1 + i] % grid.width);
    run(kernel, Lanes{x, static_cast<int>(row % grid.height), static_cast<int>(row / grid.height), x, true});
  }
}

template <class Kernel>
__global__ void __launch_bounds__(block_size, get_min_blocks<Kernel>())
    run_warps(const __grid_constant__ Kernel kernel, int count) {
  const int item = static_cast<int>(blockIdx.x * warps_per_block + threadIdx.x / warp_size);
  if (item < count) run(kernel, WarpItem{item});
}

}  // namespace rayknit::cuda

namespace rayknit {

template <class Kernel>
void enqueue(const Kernel& kernel, Grid grid, void* stream, void* scratch, const char* name) {
  const auto cuda_stream = static_cast<cudaStream_t>(stream);
  if constexpr (WarpKernel<Kernel>) {
    const int blocks = (grid.width + cuda::warps_per_block - 1) / cuda::warps_per_block;
    cuda::run_warps<<<blocks, cuda::block_size, 0, cuda_stream>>>(kernel, grid.width);
  } else if constexpr (SparseKernel<Kernel>) {
    auto* list = static_cast<std::uint32_t*>(scratch);
    check_cuda(cudaMemsetAsync(list, 0, sizeof *list, cuda_stream), name);
    constexpr int tile_height = block_height * cuda::rows_per_thread;
    const dim3 tiles((grid.width + block_width - 1) / block_width, (grid.height + tile_height - 1) / tile_height,
                     grid.layer_count);
    cuda::compact_active_positions<<<tiles, dim3(block_width, block_height), 0, cuda_stream>>>(kernel, grid, list);
    // The host does not know the list's length. This many blocks cover a quarter of the grid in one iteration.
    cuda::run_compacted<<<tiles.x * tiles.y * tiles.z, cuda::block_size, 0, cuda_stream>>>(kernel, grid, list);
  } else {
    const Grid blocks = compute_block_grid(grid);
    const Grid block = get_block_shape(grid);
    cuda::run_grid<<<dim3(blocks.width, blocks.height, blocks.layer_count), dim3(block.width, block.height), 0,
                     cuda_stream>>>(kernel, grid, static_cast<double*>(scratch));
  }
  check_cuda(cudaGetLastError(), name);
}

}  // namespace rayknit

#define RAYKNIT_KERNEL(...) \
  template void rayknit::enqueue(const rayknit::__VA_ARGS__&, rayknit::Grid, void*, void*, const char*)
