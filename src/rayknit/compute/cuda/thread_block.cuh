#pragma once

// The CUDA implementation of compute/thread_block.h. cpu/thread_block.h documents the functions.

namespace rayknit::cuda {

inline constexpr int subwarp_size = 8;

DEVICE int get_block_thread_count() { return static_cast<int>(blockDim.x); }
DEVICE int get_block_warp_count() { return static_cast<int>(blockDim.x / warp_size); }
DEVICE int get_rank_in_block() { return static_cast<int>(threadIdx.x); }
DEVICE int get_warp_index() { return static_cast<int>(threadIdx.x / warp_size); }
DEVICE void sync_block() { __syncthreads(); }
DEVICE bool any_in_block(bool condition) { return __syncthreads_or(condition) != 0; }

DEVICE void for_each_item(const ThreadBlock& thread_block, int count, auto body) {
  for (int item = thread_block.index; item < count; item += thread_block.count) body(item);
}

/// In each round, a thread sends half of its values to a partner and accumulates the other half, which takes about one
/// shuffle for each value. Elements of `values` from `valid_count` on are padding.
template <int count, int distance = warp_size / 2>
DEVICE void store_warp_sums(const Real (&values)[count], float* destination, int valid_count = count) {
  if constexpr (distance == 0) {
    UNROLL
    for (int i = 0; i < count; ++i) {
      if (i < valid_count) destination[i] = values[i];
    }
  } else {
    constexpr int half = (count + 1) / 2;
    const bool is_upper = (threadIdx.x & distance) != 0;
    Real retained[half];
    UNROLL
    for (int i = 0; i < half; ++i) {
      const Real low = values[i];
      const Real high = i + half < count ? values[(i + half) % count] : 0.f;
      retained[i] = (is_upper ? high : low) + __shfl_xor_sync(~0u, is_upper ? low : high, distance);
    }
    store_warp_sums<half, distance / 2>(retained, is_upper ? destination + half : destination,
                                        is_upper ? valid_count - half : min(valid_count, half));
  }
}

template <int count>
DEVICE void store_subwarp_sums(const Real (&values)[count], float* destination) {
  store_warp_sums<count, subwarp_size / 2>(values, destination);
}

template <class Kernel, bool uses_global_scratch>
__global__ void __launch_bounds__(Kernel::warp_count* warp_size, get_min_blocks<Kernel>())
    run_thread_blocks(const __grid_constant__ Kernel kernel, std::byte* global_scratch, std::size_t bytes) {
  extern __shared__ __align__(16) std::byte shared[];
#if __CUDA_ARCH__ >= 900
  // Programmatic dependent launch: the next kernel is set up while this one runs, and waits here until it has finished.
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
#endif
  run(kernel, ThreadBlock{{static_cast<int>(blockIdx.x), static_cast<int>(gridDim.x),
                           uses_global_scratch ? global_scratch + bytes * blockIdx.x : shared, nullptr}});
}

}  // namespace rayknit::cuda

namespace rayknit {

template <class Kernel>
void enqueue_thread_blocks(const Kernel& kernel, int block_count, std::size_t bytes, std::byte* global_scratch,
                           void* stream) {
  const auto function =
      global_scratch != nullptr ? cuda::run_thread_blocks<Kernel, true> : cuda::run_thread_blocks<Kernel, false>;
  const std::size_t shared = global_scratch != nullptr ? 0 : bytes;
  // These queries take as long as a launch, so their results are cached until the thread's current GPU changes.
  thread_local int cached_device = -1;
  thread_local bool supports_overlap = false;
  int device = 0;
  check_cuda(cudaGetDevice(&device), Kernel::name);
  if (device != cached_device) {
    int max_shared_bytes = 0;
    cudaFuncAttributes attributes{};
    check_cuda(cudaDeviceGetAttribute(&max_shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device),
               Kernel::name);
    check_cuda(cudaFuncSetAttribute(cuda::run_thread_blocks<Kernel, false>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                    max_shared_bytes),
               Kernel::name);
    check_cuda(cudaFuncGetAttributes(&attributes, function), Kernel::name);
    supports_overlap = attributes.ptxVersion >= 90;
    cached_device = device;
  }
  cudaLaunchAttribute overlap{cudaLaunchAttributeProgrammaticStreamSerialization};
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{.gridDim = dim3(block_count),
                                  .blockDim = dim3(Kernel::warp_count * gpu_warp_size),
                                  .dynamicSmemBytes = shared,
                                  .stream = static_cast<cudaStream_t>(stream),
                                  .attrs = &overlap,
                                  .numAttrs = supports_overlap ? 1u : 0u};
  check_cuda(cudaLaunchKernelEx(&config, function, kernel, global_scratch, bytes), Kernel::name);
}

}  // namespace rayknit

#define RAYKNIT_THREAD_BLOCK_KERNEL(...) \
  template void rayknit::enqueue_thread_blocks(const rayknit::__VA_ARGS__&, int, std::size_t, std::byte*, void*)
