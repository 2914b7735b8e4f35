#include "rayknit/core/threads.h"

#include <tbb/global_control.h>
#include <tbb/info.h>
#include <tbb/parallel_for.h>
#include <tbb/task_arena.h>

#include <algorithm>
#include <cstring>
#include <optional>

namespace rayknit {

struct Threads::Pool {
  /// oneTBB limits the thread count to the core count unless this is set.
  std::optional<tbb::global_control> oversubscription;
  tbb::task_arena arena;
};

Threads::Threads(int thread_count) : pool_(std::make_unique<Pool>()) {
  const int core_count = tbb::info::default_concurrency();
  if (thread_count > core_count)
    pool_->oversubscription.emplace(tbb::global_control::max_allowed_parallelism, thread_count);
  pool_->arena.initialize(thread_count > 0 ? thread_count : core_count);
}

Threads::~Threads() = default;

int Threads::count() const { return pool_->arena.max_concurrency(); }

int Threads::get_current_index() { return tbb::this_task_arena::current_thread_index(); }

void Threads::execute(const std::function<void()>& body) const {
  // Isolation keeps a caller that holds a lock from stealing unrelated tasks while it waits.
  pool_->arena.execute([&] { tbb::this_task_arena::isolate(body); });
}

void Threads::for_each(std::size_t item_count, const std::function<void(std::size_t)>& body) const {
  if (item_count == 1) return body(0);
  execute([&] { tbb::parallel_for(std::size_t{0}, item_count, body); });
}

void Threads::for_each_chunk(std::size_t item_count, std::size_t chunk_size,
                             const std::function<void(std::size_t, std::size_t)>& body) const {
  for_each((item_count + chunk_size - 1) / chunk_size,
           [&](std::size_t i) { body(i * chunk_size, std::min(item_count, (i + 1) * chunk_size)); });
}

void Threads::copy(void* destination, const void* source, std::size_t bytes) const {
  for_each_chunk(bytes, std::size_t{1} << 18, [&](std::size_t begin, std::size_t end) {
    std::memcpy(static_cast<char*>(destination) + begin, static_cast<const char*>(source) + begin, end - begin);
  });
}

}  // namespace rayknit
