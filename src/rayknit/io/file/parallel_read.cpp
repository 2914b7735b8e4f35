#include "rayknit/io/file/parallel_read.h"

#include <atomic>
#include <exception>
#include <mutex>

#include "rayknit/core/error.h"

namespace rayknit::io {

void read_in_parallel(const Threads& threads, std::size_t item_count,
                      const std::function<void(std::size_t)>& read_item) {
  std::mutex mutex;
  std::atomic<std::size_t> first_failed_index = item_count;
  std::exception_ptr first_error;
  threads.for_each(item_count, [&](std::size_t i) {
    try {
      if (i < first_failed_index) read_item(i);
    } catch (const InputError&) {
      const std::scoped_lock lock(mutex);
      if (i > first_failed_index) return;
      first_failed_index = i;
      first_error = std::current_exception();
    }
  });
  if (first_error) std::rethrow_exception(first_error);
}

}  // namespace rayknit::io
