#include "rayknit/core/array.h"

#include <sys/mman.h>

#include <cstdint>
#include <cstdlib>

namespace rayknit {
namespace {

std::size_t round_up_to_huge_pages(std::size_t bytes) {
  return (bytes + huge_page_bytes - 1) / huge_page_bytes * huge_page_bytes;
}

}  // namespace

void* allocate_host(std::size_t bytes) {
  if (bytes < huge_page_bytes) {
    void* memory = std::calloc(bytes + 1, 1);
    if (memory == nullptr) throw std::bad_alloc();
    return memory;
  }
  // Only aligned ranges are backed by huge pages, and normal pages take three times as long to fault in.
  const std::size_t length = round_up_to_huge_pages(bytes);
  void* mapping = mmap(nullptr, length + huge_page_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();
  const std::size_t prefix_bytes = huge_page_bytes - reinterpret_cast<std::uintptr_t>(mapping) % huge_page_bytes;
  char* memory = static_cast<char*>(mapping) + prefix_bytes;
  munmap(mapping, prefix_bytes);
  if (prefix_bytes < huge_page_bytes) munmap(memory + length, huge_page_bytes - prefix_bytes);
  madvise(memory, bytes, MADV_HUGEPAGE);
  return memory;
}

void release_host(void* memory, std::size_t bytes) noexcept {
  if (bytes < huge_page_bytes) {
    std::free(memory);
  } else {
    munmap(memory, round_up_to_huge_pages(bytes));
  }
}

}  // namespace rayknit
