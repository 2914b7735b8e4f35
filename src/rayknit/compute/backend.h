#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "rayknit/compute/key_pair.h"
#include "rayknit/compute/sampler.h"
#include "rayknit/compute/target.h"

namespace rayknit {

class Threads;

/// An array of 16-bit grayscale images of equal size, in the layout that the device interpolates fastest.
class Texture {
 public:
  virtual ~Texture() = default;
  /// Copies the first `layer_count` layers from `images`, a contiguous array in device memory.
  virtual void load(const std::uint16_t* images, int layer_count) = 0;
  [[nodiscard]] virtual Sampler get_sampler() const = 0;
};

/// The number of items in each range that upload_from() passes to its callback.
inline constexpr std::size_t fill_chunk_size = 8192;

/// The operations other than kernels that differ between the CPU and a GPU. They take effect in call order.
class Backend {
 public:
  virtual ~Backend() = default;

  [[nodiscard]] virtual Target get_target() const = 0;
  /// Returns the device's display name, such as "NVIDIA H100 80GB HBM3".
  [[nodiscard]] virtual std::string get_description() const = 0;
  /// Returns a hash of the GPU's UUID, which unlike its index is the same in every process. Returns zero on the CPU.
  [[nodiscard]] virtual std::uint64_t get_device_id() const = 0;
  [[nodiscard]] virtual std::size_t get_free_bytes() const = 0;
  /// Returns the peak size of the GPU's memory pool, or zero on the CPU.
  [[nodiscard]] virtual std::size_t get_peak_gpu_bytes() const = 0;
  /// Returns the CUDA stream of all work, and makes its GPU current in the calling thread. Returns null on the CPU.
  [[nodiscard]] virtual void* get_stream() const = 0;
  /// enter_stream() redirects all work to the caller's `stream`, which may be CUDA's null stream, until leave_stream().
  /// If `has_used_scratch`, later work on other streams is ordered after that work. Both do nothing on the CPU.
  virtual void enter_stream(void* stream) = 0;
  virtual void leave_stream(bool has_used_scratch) noexcept = 0;
  /// Returns the maximum shared memory of a thread block, or zero on the CPU.
  [[nodiscard]] virtual std::size_t get_shared_memory_bytes() const = 0;

  /// Returns zeroed host memory that kernels can write small results to. Read it after wait() or wait_for_flag(). The
  /// next call reuses the memory.
  virtual void* acquire_result_buffer(std::size_t bytes) = 0;
  /// Allocates zeroed device memory.
  virtual void* allocate(std::size_t bytes) = 0;
  virtual void release(void* memory, std::size_t bytes) noexcept = 0;
  virtual void clear(void* memory, std::size_t bytes) = 0;
  /// Copies from device memory to device memory.
  virtual void copy(void* destination, const void* source, std::size_t bytes) = 0;
  /// When these return, the host memory may be modified (upload) or read (download).
  virtual void upload(void* device, const void* host, std::size_t bytes) = 0;
  virtual void download(void* host, const void* device, std::size_t bytes) = 0;
  /// Uploads `count` items, which fill(begin, end, destination) generates range by range on several threads.
  virtual void upload_from(void* device, std::size_t count, std::size_t item_bytes,
                           const std::function<void(std::size_t, std::size_t, void*)>& fill) = 0;
  /// Page-locks host memory for the lifetime of the result, which speeds up downloads into it. It is thread-safe.
  virtual std::shared_ptr<void> pin(void* host, std::size_t bytes) = 0;
  virtual void wait() = 0;
  /// Blocks until a kernel has set `flag` in the result buffer. No kernel may write to that buffer after the last flag
  /// of a call.
  virtual void wait_for_flag(const int* flag) = 0;

  /// Sums the rows of a device table in a fixed order. `totals` is in host memory and has one element for each column.
  virtual void sum_rows(const double* table, std::size_t row_count, std::span<double> totals) = 0;

  /// Stores the indices of the nonzero values in ascending order, and returns their count.
  virtual int find_nonzero(const std::int32_t* values, int count, std::int32_t* indices) = 0;
  /// Stores in `order` the indices i in [0, count), stably sorted by keys[stride * i]. Key k in [0, key_count) occupies
  /// order[starts[k]] to order[starts[k + 1] - 1].
  virtual void order_by_key(const std::int32_t* keys, int stride, int count, int key_count, std::int32_t* order,
                            std::int32_t* starts) = 0;
  /// Sorts by `major`, then `minor`, then `index`.
  virtual void sort(KeyPair* pairs, int count) = 0;
  virtual std::unique_ptr<Texture> make_texture(Grid extent) = 0;
};

/// Returns the instruction sets that both this build and this processor support, fastest first.
std::vector<Target> get_cpu_targets();
std::unique_ptr<Backend> make_cpu_backend(Target target, const Threads& threads);

/// Throws DeviceError with the cause if the GPU `gpu_index` cannot be used.
std::unique_ptr<Backend> make_cuda_backend(int gpu_index, const Threads& threads);

/// Restores the calling thread's current GPU on destruction, since a backend changes it.
class CurrentGpuGuard {
 public:
  CurrentGpuGuard();
  CurrentGpuGuard(const CurrentGpuGuard&) = delete;
  CurrentGpuGuard& operator=(const CurrentGpuGuard&) = delete;
  ~CurrentGpuGuard();  // NOLINT(performance-trivially-destructible): only without CUDA.

 private:
  [[maybe_unused]] int gpu_index_ = -1;
};

const char* get_target_name(Target target);

/// Returns the number of NVIDIA GPUs that are visible to this process.
int get_gpu_count();

}  // namespace rayknit
