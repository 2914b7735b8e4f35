#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "rayknit/core/communicator.h"
#include "rayknit/core/error.h"
#include "rayknit/core/threads.h"

namespace rayknit {

class Arena;
class Backend;

/// A callback that receives the completed fraction of a stage, from 0 to 1, on the calling thread. Throw from it to
/// cancel the work.
using Progress = std::function<void(std::string_view stage, double fraction)>;

inline constexpr int max_threads = 4096;

struct ContextOptions {
  /// One of auto, cpu, cuda and cuda:N. cpu:SET selects an instruction set: scalar, sse4, avx2, avx512 or neon.
  std::string device = "auto";
  /// The number of host threads. Zero selects one for each core.
  int threads = 0;
  /// The memory budget in bytes, applied to the host and to a GPU separately. Zero selects 80% of the host's available
  /// memory and 90% of the GPU's free memory.
  std::size_t memory = 0;
  Progress progress = {};
  /// The ranks among which the commands partition their work. By default, the ranks on one host divide its GPUs, cores
  /// and memory.
  const Communicator* cluster = &Communicator::get_single_process();
  /// Whether the work takes less time than CUDA's initialization, in which case the device auto selects the CPU.
  bool is_brief = false;
  /// Whether the constructor returns while a GPU is still starting. The first call that needs the device then waits for
  /// it, and throws its DeviceError.
  bool opens_device_in_background = false;
};

/// Owns a device, a thread pool and a memory budget. Only one thread at a time may submit work to it, and it must
/// outlive every object created with it.
class Context {
 public:
  /// Throws DeviceError if options.device is not available, and InputError if an option is invalid.
  explicit Context(ContextOptions options = {});
  Context(Context&&) noexcept;
  Context& operator=(Context&&) noexcept;
  ~Context();

  [[nodiscard]] const Threads& threads() const { return *threads_; }
  /// Returns whether the calls that need the device return without waiting for it to start.
  [[nodiscard]] bool is_device_open() const;
  [[nodiscard]] bool on_gpu() const;
  /// Returns the value of ContextOptions::device that selects this device, such as "cpu:avx2" or "cuda:0".
  [[nodiscard]] const std::string& device() const;
  /// Returns the reason why this device was selected.
  [[nodiscard]] const std::string& reason() const;
  [[nodiscard]] const Communicator& get_communicator() const { return *options_.cluster; }

  /// These return the memory budgets of the device and of the host in bytes. On the CPU they are the same budget.
  [[nodiscard]] std::size_t memory() const;
  [[nodiscard]] std::size_t host_memory() const;
  /// Returns the growth of the resident set since construction, plus a fixed allowance for code.
  [[nodiscard]] std::size_t get_used_host_memory() const;
  /// Returns host_memory() minus get_used_host_memory(), or zero if the budget is exceeded.
  [[nodiscard]] std::size_t get_remaining_host_memory() const;

  /// Calls ContextOptions::progress, if it is set.
  void report_progress(std::string_view stage, double fraction) const;

  /// Returns the device's memory and stream operations, which compute/backend.h declares.
  [[nodiscard]] Backend& backend() const;
  /// Returns the allocator of the library's temporary device memory.
  [[nodiscard]] Arena& get_arena() const;

 private:
  struct Device;

  ContextOptions options_;
  std::unique_ptr<Threads> threads_;
  std::unique_ptr<Device> device_;
};

/// Returns whether `name` is a valid ContextOptions::device, regardless of whether the device is present.
bool is_device_name(const std::string& name);

}  // namespace rayknit
