#include "rayknit/stereo/streaming/extent_allocator.h"

#include <algorithm>

namespace rayknit::mvs {

ExtentAllocator::ExtentAllocator(const Context& context, std::size_t capacity) : context_(context) {
  constexpr std::size_t max_block_count = 32, alignment = 256;
  // A block of whole huge pages wastes none of them.
  const std::size_t granularity = capacity >= 8 * max_block_count * huge_page_bytes ? huge_page_bytes : alignment;
  block_bytes_ = std::max(capacity / max_block_count / granularity, std::size_t{1}) * granularity;
  block_limit_ = capacity / block_bytes_;
}

std::vector<Extent> ExtentAllocator::allocate(std::size_t bytes) {
  while (get_reserved_bytes() - used_bytes_ < bytes) {
    blocks_.emplace_back(context_, block_bytes_);
    add_hole((blocks_.size() - 1) * block_stride, block_bytes_);
  }
  used_bytes_ += bytes;
  std::vector<Extent> extents;
  while (bytes > 0) {
    // The smallest hole that suffices, or else the largest one.
    const auto sufficient_hole = holes_by_size_.lower_bound({bytes, 0});
    const auto [hole_bytes, address] =
        sufficient_hole != holes_by_size_.end() ? *sufficient_hole : *holes_by_size_.rbegin();
    const std::size_t size = std::min(bytes, hole_bytes);
    remove_hole(address, hole_bytes);
    if (size < hole_bytes) add_hole(address + size, hole_bytes - size);
    extents.push_back({address, {blocks_[address / block_stride].data() + address % block_stride, size}});
    bytes -= size;
  }
  return extents;
}

void ExtentAllocator::release(std::span<const Extent> extents) {
  for (const Extent& extent : extents) {
    std::uint64_t begin = extent.address, end = begin + extent.memory.size();
    used_bytes_ -= extent.memory.size();
    if (const auto next = hole_sizes_by_address_.find(end); next != hole_sizes_by_address_.end()) {
      end += next->second;
      remove_hole(next->first, next->second);
    }
    if (const auto next = hole_sizes_by_address_.lower_bound(begin); next != hole_sizes_by_address_.begin()) {
      const auto [address, bytes] = *std::prev(next);
      if (address + bytes == begin) {
        begin = address;
        remove_hole(address, bytes);
      }
    }
    add_hole(begin, end - begin);
  }
}

bool ExtentAllocator::exceeds_capacity(std::span<const Extent> extents, std::size_t capacity) const {
  return std::ranges::any_of(
      extents, [&](const Extent& extent) { return extent.address / block_stride >= capacity / block_bytes_; });
}

void ExtentAllocator::reduce_capacity(std::size_t capacity) {
  block_limit_ = std::min(block_limit_, capacity / block_bytes_);
  for (; blocks_.size() > block_limit_; blocks_.pop_back())
    remove_hole((blocks_.size() - 1) * block_stride, block_bytes_);
}

void ExtentAllocator::add_hole(std::uint64_t address, std::size_t bytes) {
  hole_sizes_by_address_[address] = bytes;
  holes_by_size_.emplace(bytes, address);
}

void ExtentAllocator::remove_hole(std::uint64_t address, std::size_t bytes) {
  hole_sizes_by_address_.erase(address);
  holes_by_size_.erase({bytes, address});
}

}  // namespace rayknit::mvs
