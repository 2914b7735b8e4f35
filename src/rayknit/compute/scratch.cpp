#include "rayknit/compute/scratch.h"

#include <algorithm>

#include "rayknit/core/error.h"

namespace rayknit {
namespace {

constexpr std::size_t alignment = 256;
constexpr std::size_t min_block_bytes = std::size_t{16} << 20;

/// Waits without throwing DeviceError, for use in destructors.
void wait_ignoring_errors(Backend& backend) {
  try {
    backend.wait();
  } catch (const DeviceError&) {
    // Reported by a previous or a later call.
  }
}

}  // namespace

Arena::~Arena() {
  wait_ignoring_errors(backend_);
  for (const std::span<std::byte> block : blocks_) {
    if (!block.empty()) backend_.release(block.data(), block.size());
  }
}

void* Arena::allocate(std::size_t bytes) {
  is_used_ = true;
  bytes = (bytes / alignment + 1) * alignment;
  if (top_.offset > 0 && top_.offset + bytes > blocks_[top_.block].size()) top_ = {top_.block + 1, 0};
  if (top_.block == blocks_.size()) blocks_.emplace_back();
  std::span<std::byte>& block = blocks_[top_.block];
  if (bytes > block.size()) {
    if (!block.empty()) backend_.release(block.data(), block.size());
    block = {};
    // The extra capacity avoids a reallocation each time a tracker's problem grows slightly.
    const std::size_t size = std::max(bytes + bytes / 8, min_block_bytes);
    block = {static_cast<std::byte*>(backend_.allocate(size)), size};
  }
  top_.offset += bytes;
  return block.data() + top_.offset - bytes;
}

Scratch::~Scratch() {
  arena_.top_ = start_;
  // During unwinding, kernels that are still queued could write to the next call's result buffer.
  if (std::uncaught_exceptions() != initial_exception_count_) wait_ignoring_errors(arena_.backend_);
}

}  // namespace rayknit
