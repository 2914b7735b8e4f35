#include <dlfcn.h>
#include <thrust/binary_search.h>
#include <thrust/execution_policy.h>
#include <thrust/functional.h>
#include <thrust/iterator/counting_iterator.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <cub/block/block_reduce.cuh>
#include <cub/device/device_merge_sort.cuh>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_select.cuh>
#include <future>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "rayknit/compute/backend.h"
#include "rayknit/compute/cuda/check.cuh"
#include "rayknit/core/array.h"
#include "rayknit/core/error.h"
#include "rayknit/core/threads.h"

namespace rayknit {

void check_cuda(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Clears the error, which the next launch would otherwise report again.
  std::string message = std::string("CUDA failed while ") + action + ": " + cudaGetErrorString(status);
  if (status == cudaErrorMemoryAllocation) message += ". Lower `memory` or `max_image_size`";
  throw DeviceError(message);
}

namespace {

/// Owns a CUDA handle. The destructor cannot throw, so the next checked call reports a failure of `destroy`.
template <class Handle, auto destroy>
class UniqueHandle {
 public:
  UniqueHandle() = default;
  UniqueHandle(const UniqueHandle&) = delete;
  UniqueHandle& operator=(const UniqueHandle&) = delete;
  ~UniqueHandle() {
    if (handle_) destroy(handle_);
  }
  /// Destroys the current handle, and returns the output pointer for a function that creates a new one.
  Handle* reset_and_get_address() {
    if (handle_) destroy(std::exchange(handle_, Handle{}));
    return &handle_;
  }
  operator Handle() const { return handle_; }

 private:
  Handle handle_{};
};

class CudaTexture final : public Texture {
 public:
  CudaTexture(Grid extent, cudaStream_t stream) : extent_(extent), stream_(stream) {
    const cudaChannelFormatDesc format = cudaCreateChannelDesc<std::uint16_t>();
    check_cuda(cudaMalloc3DArray(array_.reset_and_get_address(), &format,
                                 make_cudaExtent(extent.width, extent.height, extent.layer_count), cudaArrayLayered),
               "allocating a texture");
    cudaResourceDesc resource{};
    resource.resType = cudaResourceTypeArray;
    resource.res.array.array = array_;
    cudaTextureDesc sampling{};
    sampling.addressMode[0] = sampling.addressMode[1] = cudaAddressModeClamp;
    sampling.filterMode = cudaFilterModeLinear;
    sampling.readMode = cudaReadModeNormalizedFloat;
    check_cuda(cudaCreateTextureObject(texture_.reset_and_get_address(), &resource, &sampling, nullptr),
               "creating a texture");
  }

  ~CudaTexture() override { cudaStreamSynchronize(stream_); }

  void load(const std::uint16_t* images, int layer_count) override {
    cudaMemcpy3DParms copy{};
    copy.srcPtr = make_cudaPitchedPtr(const_cast<std::uint16_t*>(images), extent_.width * sizeof(std::uint16_t),
                                      extent_.width, extent_.height);
    copy.dstArray = array_;
    copy.extent = make_cudaExtent(extent_.width, extent_.height, layer_count);
    copy.kind = cudaMemcpyDeviceToDevice;
    check_cuda(cudaMemcpy3DAsync(&copy, stream_), "filling a texture");
  }

  [[nodiscard]] Sampler get_sampler() const override { return {.texture = texture_}; }

 private:
  Grid extent_;
  cudaStream_t stream_;
  UniqueHandle<cudaArray_t, cudaFreeArray> array_;
  UniqueHandle<cudaTextureObject_t, cudaDestroyTextureObject> texture_;
};

constexpr int sum_block_size = 1024;

/// Sums each column of `table` in one block.
__global__ void __launch_bounds__(sum_block_size)
    sum_columns(const double* table, std::size_t row_count, double* totals) {
  double sum = 0;
  for (std::size_t row = threadIdx.x; row < row_count; row += sum_block_size)
    sum += table[row * gridDim.x + blockIdx.x];
  sum = cub::BlockReduce<double, sum_block_size>().Sum(sum);
  if (threadIdx.x == 0) totals[blockIdx.x] = sum;
}

constexpr int sort_block_size = 256;

__global__ void pack_keys(const std::int32_t* keys, int stride, int count, std::uint32_t* packed,
                          std::int32_t* indices) {
  const int i = static_cast<int>(blockIdx.x * sort_block_size + threadIdx.x);
  if (i >= count) return;
  packed[i] = keys[std::size_t{1} * stride * i];
  indices[i] = i;
}

__global__ void find_starts(const std::uint32_t* sorted, int count, int key_count, std::int32_t* starts) {
  const std::uint32_t key = blockIdx.x * sort_block_size + threadIdx.x;
  if (key <= key_count) starts[key] = thrust::lower_bound(thrust::seq, sorted, sorted + count, key) - sorted;
}

class CudaBackend final : public Backend {
 public:
  CudaBackend(int gpu_index, const Threads& threads) : gpu_index_(gpu_index), threads_(threads) {
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    if (status == cudaErrorInsufficientDriver) {
      throw DeviceError("no NVIDIA driver for CUDA " + std::to_string(CUDART_VERSION / 1000) + " is installed");
    }
    if (status != cudaErrorNoDevice) check_cuda(status, "counting the GPUs");
    if (gpu_index >= count) {
      throw DeviceError("the GPU index is " + std::to_string(gpu_index) + ", and this machine has " +
                        std::to_string(count) + " NVIDIA GPUs");
    }
    // Faulting in huge pages while the GPU opens, and then pinning them, saves most of the 12 ms of cudaMallocHost().
    std::future<Array<char>> staging_memory = std::async(std::launch::async | std::launch::deferred, [this] {
      return Array<char>(staging_bytes * staging_events_.size(), 1);
    });
    check_cuda(cudaSetDevice(gpu_index), "opening the GPU");
    cudaDeviceProp properties{};
    check_cuda(cudaGetDeviceProperties(&properties, gpu_index), "querying the GPU");
    name_ = properties.name;
    device_id_ = std::hash<std::string_view>()({properties.uuid.bytes, sizeof properties.uuid.bytes});
    shared_bytes_ = properties.sharedMemPerBlockOptin;
    cudaFuncAttributes attributes{};
    check_cuda(cudaFuncGetAttributes(&attributes, sum_columns),
               ("loading this build's kernels for the " + name_).c_str());
    check_cuda(cudaStreamCreateWithFlags(default_stream_.reset_and_get_address(), cudaStreamNonBlocking),
               "creating a stream");
    stream_ = default_stream_;
    check_cuda(cudaEventCreateWithFlags(scratch_event_.reset_and_get_address(), cudaEventDisableTiming),
               "creating an event");
    staging_memory_ = staging_memory.get();
    staging_pin_ = CudaBackend::pin(staging_memory_.data(), staging_memory_.size());
    for (auto& event : staging_events_)
      check_cuda(cudaEventCreateWithFlags(event.reset_and_get_address(), cudaEventDisableTiming), "creating an event");

    cudaMemPoolProps pool{};
    pool.allocType = cudaMemAllocationTypePinned;
    pool.location = {cudaMemLocationTypeDevice, gpu_index};
    check_cuda(cudaMemPoolCreate(pool_.reset_and_get_address(), &pool), "creating a memory pool");
    std::uint64_t release_threshold = UINT64_MAX;
    check_cuda(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &release_threshold),
               "creating a memory pool");
    // The first allocation initializes the pool, which takes milliseconds and may fail, so it is part of opening the
    // device.
    CudaBackend::release(CudaBackend::allocate(initial_pool_bytes), initial_pool_bytes);
    CudaBackend::wait();
  }

  ~CudaBackend() override {
    // Another thread may have opened the device.
    cudaSetDevice(gpu_index_);
    cudaStreamSynchronize(stream_);
  }

  [[nodiscard]] Target get_target() const override { return Target::cuda; }
  [[nodiscard]] std::string get_description() const override { return name_; }
  [[nodiscard]] std::uint64_t get_device_id() const override { return device_id_; }
  [[nodiscard]] std::size_t get_free_bytes() const override {
    std::size_t free = 0;
    std::size_t total = 0;
    activate_stream();
    check_cuda(cudaMemGetInfo(&free, &total), "querying the GPU's memory");
    return free;
  }
  [[nodiscard]] std::size_t get_peak_gpu_bytes() const override {
    std::uint64_t bytes = 0;
    check_cuda(cudaMemPoolGetAttribute(pool_, cudaMemPoolAttrReservedMemHigh, &bytes), "querying the GPU's memory");
    return bytes;
  }
  [[nodiscard]] void* get_stream() const override { return activate_stream(); }

  void enter_stream(void* stream) override {
    stream_ = static_cast<cudaStream_t>(stream);
    if (scratch_stream_ && scratch_stream_ != stream_)
      check_cuda(cudaStreamWaitEvent(activate_stream(), scratch_event_), "changing streams");
  }

  void leave_stream(bool has_used_scratch) noexcept override {
    if (has_used_scratch) {
      cudaEventRecord(scratch_event_, stream_);
      scratch_stream_ = stream_;
    }
    stream_ = default_stream_;
  }

  [[nodiscard]] std::size_t get_shared_memory_bytes() const override { return shared_bytes_; }

  void* acquire_result_buffer(std::size_t bytes) override {
    if (bytes > result_buffer_bytes_) {
      activate_stream();
      result_buffer_bytes_ = 0;
      check_cuda(cudaMallocHost(result_buffer_.reset_and_get_address(), bytes + 4096), "pinning host memory");
      result_buffer_bytes_ = bytes + 4096;
    }
    return std::memset(result_buffer_, 0, bytes);
  }

  void* allocate(std::size_t bytes) override {
    void* memory = nullptr;
    check_cuda(cudaMallocFromPoolAsync(&memory, std::max<std::size_t>(bytes, 1), pool_, activate_stream()),
               "allocating memory");
    clear(memory, bytes);
    return memory;
  }

  void release(void* memory, std::size_t /*bytes*/) noexcept override {
    cudaSetDevice(gpu_index_);
    cudaFreeAsync(memory, stream_);
  }

  void clear(void* memory, std::size_t bytes) override {
    check_cuda(cudaMemsetAsync(memory, 0, bytes, activate_stream()), "clearing memory");
  }

  void copy(void* destination, const void* source, std::size_t bytes) override {
    if (bytes > 0)
      check_cuda(cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDeviceToDevice, activate_stream()),
                 "copying memory");
  }

  // Transfers of pageable memory run at a seventh of the speed of pinned memory, and pinning is slower still. So
  // uploads and downloads use a ring of pinned staging buffers, which host threads copy to or from during the
  // transfers.
  void upload(void* device, const void* host, std::size_t bytes) override {
    upload_staged(device, bytes, 1, [&](std::size_t begin, std::size_t end, char* destination) {
      threads_.copy(destination, static_cast<const char*>(host) + begin, end - begin);
    });
  }

  void upload_from(void* device, std::size_t count, std::size_t item_bytes,
                   const std::function<void(std::size_t, std::size_t, void*)>& fill) override {
    upload_staged(device, count, item_bytes, [&](std::size_t first, std::size_t last, char* destination) {
      threads_.for_each_chunk(last - first, fill_chunk_size, [&](std::size_t begin, std::size_t end) {
        fill(first + begin, first + end, destination + begin * item_bytes);
      });
    });
  }

  void download(void* host, const void* device, std::size_t bytes) override {
    if (bytes == 0) return;
    activate_stream();
    cudaPointerAttributes attributes{};
    check_cuda(cudaPointerGetAttributes(&attributes, host), "copying memory");
    if (attributes.type == cudaMemoryTypeHost) {
      check_cuda(cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, activate_stream()), "copying memory");
      return wait();
    }
    const std::size_t chunk_count = (bytes + staging_bytes - 1) / staging_bytes;
    const auto get_chunk_bytes = [&](std::size_t chunk) {
      return std::min(staging_bytes, bytes - chunk * staging_bytes);
    };
    const auto request_chunk = [&](std::size_t chunk) {
      if (chunk < chunk_count)
        enqueue_transfer(chunk, get_staging_buffer(chunk), static_cast<const char*>(device) + chunk * staging_bytes,
                         get_chunk_bytes(chunk));
    };
    for (std::size_t chunk = 0; chunk < staging_events_.size(); ++chunk) request_chunk(chunk);
    // Each page is faulted in by one thread during the transfers. In the copy below, several threads would fault the
    // same page concurrently.
    threads_.for_each_chunk(bytes, huge_page_bytes,
                            [&](std::size_t begin, std::size_t) { static_cast<char*>(host)[begin] = 0; });
    for (std::size_t chunk = 0; chunk < chunk_count; ++chunk) {
      threads_.copy(static_cast<char*>(host) + chunk * staging_bytes, wait_for_staging_buffer(chunk),
                    get_chunk_bytes(chunk));
      request_chunk(chunk + staging_events_.size());
    }
  }

  void wait() override {
    if (scratch_stream_ && stream_ == default_stream_)
      check_cuda(cudaEventSynchronize(scratch_event_), "running kernels");
    check_cuda(cudaStreamSynchronize(activate_stream()), "running kernels");
  }

  void wait_for_flag(const int* flag) override {
    // A failed kernel never sets the flag, so the stream's status is polled periodically.
    for (unsigned spin_count = 1; __atomic_load_n(flag, __ATOMIC_ACQUIRE) == 0; ++spin_count) {
      if (spin_count % (1 << 18) == 0 && cudaStreamQuery(activate_stream()) != cudaErrorNotReady) return wait();
    }
  }

  std::shared_ptr<void> pin(void* host, std::size_t bytes) override {
    activate_stream();
    if (cudaHostRegister(host, bytes, cudaHostRegisterDefault) == cudaSuccess) return {host, cudaHostUnregister};
    cudaGetLastError();  // Pinning may fail, which only makes downloads slower.
    return nullptr;
  }

  void sum_rows(const double* table, std::size_t row_count, std::span<double> totals) override {
    const auto on_device = allocate_temporary<double>(totals.size_bytes());
    sum_columns<<<totals.size(), sum_block_size, 0, activate_stream()>>>(table, row_count, on_device.get());
    check_cuda(cudaGetLastError(), "summing rows");
    download(totals.data(), on_device.get(), totals.size_bytes());
  }

  int find_nonzero(const std::int32_t* values, int count, std::int32_t* indices) override {
    std::size_t bytes = 0;
    const auto select = [&](void* temporary, int* selected_count) {
      check_cuda(cub::DeviceSelect::Flagged(temporary, bytes, thrust::counting_iterator<int>(0), values, indices,
                                            selected_count, count, activate_stream()),
                 "selecting values");
    };
    select(nullptr, nullptr);
    const auto selected_count = allocate_temporary<int>(sizeof count);
    select(allocate_temporary<char>(bytes).get(), selected_count.get());
    download(&count, selected_count.get(), sizeof count);
    return count;
  }

  void order_by_key(const std::int32_t* keys, int stride, int count, int key_count, std::int32_t* order,
                    std::int32_t* starts) override {
    const auto packed = allocate_temporary<std::uint32_t>(2 * sizeof(std::uint32_t) * count);
    const auto indices = allocate_temporary<std::int32_t>(sizeof(std::int32_t) * count);
    std::uint32_t* sorted = packed.get() + count;
    pack_keys<<<count / sort_block_size + 1, sort_block_size, 0, activate_stream()>>>(keys, stride, count, packed.get(),
                                                                                      indices.get());
    check_cuda(cudaGetLastError(), "sorting");
    std::size_t bytes = 0;
    const auto sort = [&](void* temporary) {
      check_cuda(cub::DeviceRadixSort::SortPairs(temporary, bytes, packed.get(), sorted, indices.get(), order, count, 0,
                                                 std::bit_width(static_cast<unsigned>(key_count)), activate_stream()),
                 "sorting");
    };
    sort(nullptr);
    sort(allocate_temporary<char>(bytes).get());
    find_starts<<<key_count / sort_block_size + 1, sort_block_size, 0, activate_stream()>>>(sorted, count, key_count,
                                                                                            starts);
    check_cuda(cudaGetLastError(), "sorting");
  }

  void sort(KeyPair* pairs, int count) override {
    std::size_t bytes = 0;
    const auto sort = [&](void* temporary) {
      check_cuda(
          cub::DeviceMergeSort::SortKeys(temporary, bytes, pairs, count, thrust::less<KeyPair>(), activate_stream()),
          "sorting");
    };
    sort(nullptr);
    sort(allocate_temporary<char>(bytes).get());
  }

  std::unique_ptr<Texture> make_texture(Grid extent) override {
    return std::make_unique<CudaTexture>(extent, activate_stream());
  }

 private:
  /// The initial pool size, large enough that a small job never waits for the pool to grow.
  static constexpr std::size_t initial_pool_bytes = std::size_t{128} << 20;
  static constexpr std::size_t staging_bytes = std::size_t{8} << 20;

  cudaStream_t activate_stream() const {
    check_cuda(cudaSetDevice(gpu_index_), "selecting the GPU");
    return stream_;
  }

  template <class T>
  std::shared_ptr<T> allocate_temporary(std::size_t bytes) {
    return {static_cast<T*>(allocate(bytes)), [this, bytes](T* memory) { release(memory, bytes); }};
  }

  [[nodiscard]] char* get_staging_buffer(std::size_t transfer_index) {
    return staging_memory_.data() + transfer_index % staging_events_.size() * staging_bytes;
  }

  /// Returns the staging buffer of `transfer_index` after its previous transfer has completed.
  [[nodiscard]] char* wait_for_staging_buffer(std::size_t transfer_index) {
    check_cuda(cudaEventSynchronize(staging_events_[transfer_index % staging_events_.size()]),
               "running kernels and copies");
    return get_staging_buffer(transfer_index);
  }

  void upload_staged(void* device, std::size_t count, std::size_t item_bytes, auto fill) {
    for (std::size_t offset = 0; offset < count; offset += staging_bytes / item_bytes, ++transfer_index_) {
      const std::size_t size = std::min(staging_bytes / item_bytes, count - offset);
      fill(offset, offset + size, wait_for_staging_buffer(transfer_index_));
      enqueue_transfer(transfer_index_, static_cast<char*>(device) + offset * item_bytes,
                       get_staging_buffer(transfer_index_), size * item_bytes);
    }
  }

  void enqueue_transfer(std::size_t transfer_index, void* destination, const void* source, std::size_t bytes) {
    check_cuda(cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDefault, activate_stream()), "copying memory");
    check_cuda(cudaEventRecord(staging_events_[transfer_index % staging_events_.size()], stream_), "copying memory");
  }

  int gpu_index_;
  const Threads& threads_;
  std::string name_;
  std::uint64_t device_id_ = 0;
  std::size_t shared_bytes_ = 0;
  UniqueHandle<cudaStream_t, cudaStreamDestroy> default_stream_;
  cudaStream_t stream_ = nullptr;
  /// The last stream that used scratch memory, which may have been destroyed since, and an event recorded after that
  /// work.
  std::optional<cudaStream_t> scratch_stream_;
  UniqueHandle<cudaEvent_t, cudaEventDestroy> scratch_event_;
  UniqueHandle<cudaMemPool_t, cudaMemPoolDestroy> pool_;
  Array<char> staging_memory_;
  std::shared_ptr<void> staging_pin_;
  UniqueHandle<void*, cudaFreeHost> result_buffer_;
  std::size_t result_buffer_bytes_ = 0;
  std::array<UniqueHandle<cudaEvent_t, cudaEventDestroy>, 4> staging_events_;
  std::size_t transfer_index_ = 0;
};

}  // namespace

CurrentGpuGuard::CurrentGpuGuard() {
  // Before the driver is loaded, every thread has the first GPU, and the query would wait for the driver's start.
  void* const driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  if (driver == nullptr) {
    gpu_index_ = 0;
    return;
  }
  dlclose(driver);
  if (cudaGetDevice(&gpu_index_) != cudaSuccess) cudaGetLastError();  // There is no GPU to restore.
}

CurrentGpuGuard::~CurrentGpuGuard() {
  int current_index = -1;
  if (gpu_index_ >= 0 && cudaGetDevice(&current_index) == cudaSuccess && current_index != gpu_index_)
    cudaSetDevice(gpu_index_);
}

int get_gpu_count() {
  int count = 0;
  if (cudaGetDeviceCount(&count) != cudaSuccess) cudaGetLastError();  // make_cuda_backend() reports the cause.
  return count;
}

std::unique_ptr<Backend> make_cuda_backend(int gpu_index, const Threads& threads) {
  return std::make_unique<CudaBackend>(gpu_index, threads);
}

}  // namespace rayknit
