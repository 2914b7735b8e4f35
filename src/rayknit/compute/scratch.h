#pragma once

#include <cstddef>
#include <exception>
#include <span>
#include <utility>
#include <vector>

#include "rayknit/compute/backend.h"

namespace rayknit {

/// The stack allocator behind Scratch. A context keeps its blocks, so a repeated call allocates no device memory.
class Arena {
 public:
  explicit Arena(Backend& backend) : backend_(backend) {}
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  /// Returns whether anything has been allocated since the previous call.
  bool test_and_clear_used() { return std::exchange(is_used_, false); }

 private:
  friend class Scratch;
  struct Position {
    std::size_t block = 0;
    std::size_t offset = 0;
  };

  void* allocate(std::size_t bytes);

  Backend& backend_;
  std::vector<std::span<std::byte>> blocks_;
  Position top_;
  bool is_used_ = false;
};

/// Allocates uninitialized device memory that is released at the end of the scope. Scopes nest, and only the innermost
/// may allocate.
class Scratch {
 public:
  explicit Scratch(Arena& arena) : arena_(arena), start_(arena.top_) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  template <class T>
  T* allocate(std::size_t count) {
    return static_cast<T*>(arena_.allocate(count * sizeof(T)));
  }

  template <class T>
  T* allocate_zeroed(std::size_t count) {
    T* memory = allocate<T>(count);
    arena_.backend_.clear(memory, count * sizeof(T));
    return memory;
  }

  template <class Values, class T = typename Values::value_type>
  T* upload(const Values& values) {
    T* memory = allocate<T>(values.size());
    arena_.backend_.upload(memory, values.data(), values.size() * sizeof(T));
    return memory;
  }

 private:
  Arena& arena_;
  Arena::Position start_;
  int initial_exception_count_ = std::uncaught_exceptions();
};

}  // namespace rayknit
