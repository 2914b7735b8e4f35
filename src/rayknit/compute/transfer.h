#pragma once

// Background threads that move data between a device and the host, while the context's thread enqueues kernels.

#include <array>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

#include "rayknit/compute/gpu_streams.h"
#include "rayknit/compute/launch.h"
#include "rayknit/core/array.h"

namespace rayknit {

/// A position in the work of a context's device. The CPU works synchronously, so its events are complete at once.
class DeviceEvent {
 public:
  DeviceEvent() = default;
  /// Marks the end of the work that has been enqueued so far.
  explicit DeviceEvent(const Context& context);

  /// Blocks until that work has finished. Any thread may call it.
  void wait() const;

 private:
  struct State {
    std::shared_ptr<void> handle;
    /// Saves further calls of the driver, for whose lock all threads compete.
    std::atomic<bool> has_occurred = false;
  };

  std::shared_ptr<State> state_;
};

/// Enqueues copies within device memory.
void copy_on_device(const Context& context, std::span<const MemoryCopy> copies);

/// One background thread's access to device memory. On a GPU it has a stream and a pinned buffer, through which it
/// transfers chunks. On the CPU, a chunk is the device memory itself.
///
/// Its work is not ordered with the context's, so a caller first waits for a DeviceEvent.
class TransferChannel {
 public:
  TransferChannel(const Context& context, int index, std::size_t buffer_bytes)
      : context_(context), index_(index), buffer_bytes_(buffer_bytes) {}

  /// Returns the index of the channel's thread in its pool.
  [[nodiscard]] int get_index() const { return index_; }

  /// Calls fill(offset, chunk) for consecutive chunks, and returns once the device has them all.
  void upload(void* device, std::size_t bytes, const std::function<void(std::size_t, std::span<std::byte>)>& fill);
  /// Calls consume(offset, chunk) for consecutive chunks.
  void download(const void* device, std::size_t bytes,
                const std::function<void(std::size_t, std::span<const std::byte>)>& consume);
  /// Returns at most `buffer_bytes` of device memory as one chunk, which is valid until the next transfer.
  [[nodiscard]] std::span<const std::byte> download(const void* device, std::size_t bytes);

  /// Runs a kernel without sums before the channel's next transfer. On the CPU, the calling thread runs all of it.
  template <class Kernel>
  void launch(Grid grid, const Kernel& kernel) {
#ifdef RAYKNIT_HAS_CUDA
    if (context_.on_gpu()) return enqueue(kernel, grid, open_stream(), nullptr, Kernel::name);
#endif
    const auto row_function =
        detail::dispatch_target(context_.backend().get_target(), [](auto tag) { return &run_row<tag(), Kernel>; });
    for (int layer = 0; layer < grid.layer_count; ++layer) {
      for (int y = 0; y < grid.height; ++y) row_function(kernel, grid.width, y, layer, nullptr);
    }
  }

 private:
  /// The first call creates the stream and pins the buffer.
  void* open_stream();
  /// The halves of the buffer alternate, so that one is transferred while the host works on the other.
  [[nodiscard]] std::span<std::byte> get_chunk(std::size_t chunk_index, std::size_t total_bytes);
  /// Enqueues a copy into or out of a half of the buffer, and records that half's event.
  void enqueue_chunk(std::size_t chunk_index, void* destination, const void* source, std::size_t bytes);
  void wait_for_chunk(std::size_t chunk_index) const;
  [[nodiscard]] std::size_t get_chunk_bytes() const { return buffer_bytes_ / 2; }

  const Context& context_;
  int index_;
  std::size_t buffer_bytes_;
  Array<std::byte> buffer_;
  std::shared_ptr<void> pin_, stream_;
  std::array<std::shared_ptr<void>, 2> events_;
};

/// A set of tasks that were submitted to a TransferPool. Its copies refer to the same tasks.
class TransferJob {
 public:
  TransferJob() = default;
  explicit TransferJob(std::shared_future<void> task) : tasks_{std::move(task)} {}

  void add(const TransferJob& other) { tasks_.append_range(other.tasks_); }
  [[nodiscard]] bool is_finished() const;
  /// Waits for all tasks, and ignores their exceptions.
  void join() const;
  /// Waits for all tasks, and then rethrows the first one's exception, if there is any.
  void wait() const;

 private:
  std::vector<std::shared_future<void>> tasks_;
};

struct TransferPoolOptions {
  int thread_count = 1;
  /// The size of each channel's pinned buffer.
  std::size_t buffer_bytes = huge_page_bytes;
  /// If true, the threads yield the cores to those of the context.
  bool has_low_priority = false;
};

/// Starts tasks in the order of their submission, so a task may wait for an earlier one. Threads are created on demand.
class TransferPool {
 public:
  using Task = std::function<void(TransferChannel&)>;

  TransferPool(const Context& context, TransferPoolOptions options) : context_(context), options_(options) {}
  TransferPool(const TransferPool&) = delete;
  TransferPool& operator=(const TransferPool&) = delete;
  /// Waits for the remaining tasks.
  ~TransferPool();

  [[nodiscard]] const TransferPoolOptions& get_options() const { return options_; }

  /// What `task` has captured is destroyed before the job is finished.
  TransferJob submit(Task task);
  /// Divides `bytes` into ranges, and submits transfer(channel, offset, size) for each.
  TransferJob submit_ranges(std::size_t bytes,
                            const std::function<void(TransferChannel&, std::size_t, std::size_t)>& transfer);
  /// Discards the tasks that have not started. Waiting for them throws std::future_error.
  void cancel_pending_tasks();

 private:
  struct QueuedTask {
    Task task;
    std::promise<void> promise;
  };

  void run_worker(int index);

  const Context& context_;
  TransferPoolOptions options_;
  std::mutex mutex_;
  std::condition_variable queue_changed_;
  std::deque<QueuedTask> queue_;
  std::size_t idle_count_ = 0;
  bool is_stopping_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace rayknit
