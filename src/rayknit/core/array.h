#pragma once

#include <cstddef>
#include <new>
#include <utility>
#include <vector>

namespace rayknit {

inline constexpr std::size_t huge_page_bytes = std::size_t{2} << 20;

/// Allocates zeroed host memory. Large allocations are untouched huge pages, so the threads that fill them share the
/// cost of the page faults.
void* allocate_host(std::size_t bytes);
void release_host(void* memory, std::size_t bytes) noexcept;

template <class T>
struct HostAllocator {
  using value_type = T;

  HostAllocator() = default;
  template <class Other>
  explicit HostAllocator(const HostAllocator<Other>& /*other*/) {}

  T* allocate(std::size_t count) { return static_cast<T*>(allocate_host(count * sizeof(T))); }
  void deallocate(T* memory, std::size_t count) noexcept { release_host(memory, count * sizeof(T)); }
  /// Skips value initialization, since allocate_host() returns zeros.
  template <class Other>
  void construct(Other* /*element*/) noexcept {}
  bool operator==(const HostAllocator&) const = default;
};

/// A vector of trivially copyable elements, for pixels and points. It is zeroed on construction; elements that resize()
/// adds later have unspecified values.
template <class T>
using Array = std::vector<T, HostAllocator<T>>;

}  // namespace rayknit
