#include <algorithm>

#include "rayknit/compute/cuda/check.cuh"
#include "rayknit/compute/gpu_streams.h"

namespace rayknit::gpu {
namespace {

/// The table must fit the 4 kB of a kernel's parameters.
constexpr std::size_t max_table_size = 128;
constexpr int copy_block_size = 256;

struct CopyTable {
  MemoryCopy copies[max_table_size];
};

/// Each row of blocks performs one copy.
__global__ void __launch_bounds__(copy_block_size) copy_ranges(const __grid_constant__ CopyTable table) {
  const MemoryCopy copy = table.copies[blockIdx.y];
  const std::size_t count = copy.bytes / sizeof(uint4);
  for (std::size_t i = blockIdx.x * copy_block_size + threadIdx.x; i < count; i += gridDim.x * copy_block_size)
    static_cast<uint4*>(copy.destination)[i] = static_cast<const uint4*>(copy.source)[i];
}

}  // namespace

std::shared_ptr<void> make_priority_stream() {
  int lowest_priority = 0, highest_priority = 0;
  check_cuda(cudaDeviceGetStreamPriorityRange(&lowest_priority, &highest_priority), "creating a stream");
  cudaStream_t stream = nullptr;
  check_cuda(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, highest_priority), "creating a stream");
  return {stream, cudaStreamDestroy};
}

std::shared_ptr<void> make_event() {
  cudaEvent_t event = nullptr;
  check_cuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming | cudaEventBlockingSync), "creating an event");
  return {event, cudaEventDestroy};
}

void record_event(void* event, void* stream) {
  check_cuda(cudaEventRecord(static_cast<cudaEvent_t>(event), static_cast<cudaStream_t>(stream)), "recording an event");
}

void wait_for_event(void* event) {
  check_cuda(cudaEventSynchronize(static_cast<cudaEvent_t>(event)), "running kernels and copies");
}

void enqueue_transfer(void* destination, const void* source, std::size_t bytes, void* stream) {
  check_cuda(cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDefault, static_cast<cudaStream_t>(stream)),
             "copying memory");
}

void enqueue_copies(std::span<const MemoryCopy> copies, void* stream) {
  constexpr std::size_t bytes_per_block = 4 * copy_block_size * sizeof(uint4), max_block_count = 1024;
  for (std::size_t first = 0; first < copies.size(); first += max_table_size) {
    const std::size_t count = std::min(max_table_size, copies.size() - first);
    CopyTable table{};
    std::size_t max_bytes = 0;
    for (std::size_t i = 0; i < count; ++i) {
      table.copies[i] = copies[first + i];
      max_bytes = std::max(max_bytes, table.copies[i].bytes);
    }
    const dim3 blocks(std::min(max_bytes / bytes_per_block + 1, max_block_count), count);
    copy_ranges<<<blocks, copy_block_size, 0, static_cast<cudaStream_t>(stream)>>>(table);
    check_cuda(cudaGetLastError(), "copying memory");
  }
}

}  // namespace rayknit::gpu
