#pragma once

#include <map>
#include <set>
#include <vector>

#include "rayknit/compute/buffer.h"

namespace rayknit::mvs {

/// A contiguous part of an allocation.
struct Extent {
  /// Identifies the memory within its allocator.
  std::uint64_t address;
  std::span<std::byte> memory;
};

/// Divides a bounded amount of device memory into allocations that need not be contiguous, so that fragmentation
/// wastes nothing. It obtains the memory in blocks, when they are first needed.
class ExtentAllocator {
 public:
  ExtentAllocator(const Context& context, std::size_t capacity);

  [[nodiscard]] std::size_t get_capacity() const { return block_limit_ * block_bytes_; }
  [[nodiscard]] std::size_t get_free_bytes() const { return get_capacity() - used_bytes_; }
  /// Returns the size of the blocks that it has obtained.
  [[nodiscard]] std::size_t get_reserved_bytes() const { return blocks_.size() * block_bytes_; }

  /// `bytes` must be a multiple of 16, and at most get_free_bytes().
  [[nodiscard]] std::vector<Extent> allocate(std::size_t bytes);
  void release(std::span<const Extent> extents);

  /// Returns whether an allocation must be released before reduce_capacity(capacity).
  [[nodiscard]] bool exceeds_capacity(std::span<const Extent> extents, std::size_t capacity) const;
  void reduce_capacity(std::size_t capacity);

 private:
  /// An address is the block's index times this, plus an offset. So no two blocks are adjacent.
  static constexpr std::uint64_t block_stride = std::uint64_t{1} << 48;

  void add_hole(std::uint64_t address, std::size_t bytes);
  void remove_hole(std::uint64_t address, std::size_t bytes);

  const Context& context_;
  std::size_t block_bytes_, block_limit_;
  std::size_t used_bytes_ = 0;
  std::vector<Buffer<std::byte>> blocks_;
  /// The free ranges of the blocks.
  std::map<std::uint64_t, std::size_t> hole_sizes_by_address_;
  std::set<std::pair<std::size_t, std::uint64_t>> holes_by_size_;
};

}  // namespace rayknit::mvs
