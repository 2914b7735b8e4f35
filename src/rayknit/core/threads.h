#pragma once

#include <cstddef>
#include <functional>
#include <memory>

namespace rayknit {

/// A pool of host threads.
class Threads {
 public:
  /// A `thread_count` of zero selects one thread for each core that the process may use.
  explicit Threads(int thread_count);
  ~Threads();

  [[nodiscard]] int count() const;

  /// Returns the index of the thread that runs the current loop body, from 0 to count() - 1. That thread starts no
  /// other item until the body returns.
  [[nodiscard]] static int get_current_index();

  /// Calls body() such that its oneTBB algorithms run in this pool.
  void execute(const std::function<void()>& body) const;

  /// Calls body(i) for every i in [0, item_count), in unspecified order, and propagates an exception.
  void for_each(std::size_t item_count, const std::function<void(std::size_t)>& body) const;

  /// Calls body(begin, end) for consecutive ranges of `chunk_size` items.
  void for_each_chunk(std::size_t item_count, std::size_t chunk_size,
                      const std::function<void(std::size_t, std::size_t)>& body) const;

  /// Copies like memcpy, in parallel for large sizes.
  void copy(void* destination, const void* source, std::size_t bytes) const;

 private:
  struct Pool;
  std::unique_ptr<Pool> pool_;
};

}  // namespace rayknit
