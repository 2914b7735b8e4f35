#pragma once

// The CUDA calls behind compute/transfer.h. Each applies to the calling thread's current GPU, and throws DeviceError.

#include <cstddef>
#include <memory>
#include <span>

namespace rayknit {

/// The addresses and the size are multiples of 16 bytes.
struct MemoryCopy {
  void* destination;
  const void* source;
  std::size_t bytes;
};

namespace gpu {

/// Returns a stream whose kernels take precedence over those of a context's stream.
std::shared_ptr<void> make_priority_stream();
std::shared_ptr<void> make_event();
void record_event(void* event, void* stream);
/// Sleeps until the work before `event` has finished.
void wait_for_event(void* event);
/// Each pointer may be in host or in device memory.
void enqueue_transfer(void* destination, const void* source, std::size_t bytes, void* stream);
/// Copies within device memory, with few launches however many copies there are.
void enqueue_copies(std::span<const MemoryCopy> copies, void* stream);

}  // namespace gpu
}  // namespace rayknit
