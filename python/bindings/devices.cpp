#include "devices.h"

#include <fmt/format.h>

#include <chrono>
#include <map>
#include <optional>
#include <vector>

#include "rayknit/compute/backend.h"
#include "rayknit/compute/scratch.h"
#include "rayknit/core/error.h"

namespace rayknit::python {
namespace {

using Clock = std::chrono::steady_clock;

struct ContextPool {
  std::map<int, std::vector<std::unique_ptr<Context>>> idle;
  int thread_count = 0;
  /// Incremented when the settings change. A context of an older generation is not returned to the pool.
  int generation = 0;
};

/// The pool is never destroyed: CUDA shuts down before static destructors run, and a forked child must not touch its
/// parent's contexts.
ContextPool* pool = new ContextPool;

/// Acquiring the GIL can take milliseconds, so a short call does not check for signals.
thread_local Clock::time_point next_signal_check;
constexpr std::chrono::milliseconds signal_check_interval{50};

std::unique_ptr<Context> acquire_context(int gpu_index) {
  if (auto& idle = pool->idle[gpu_index]; !idle.empty()) {
    std::unique_ptr<Context> context = std::move(idle.back());
    idle.pop_back();
    return context;
  }
  const auto progress = [](std::string_view /*stage*/, double /*fraction*/) {
    if (Clock::now() < next_signal_check) return;
    check_signals();
    next_signal_check = Clock::now() + signal_check_interval;
  };
  const ContextOptions options{.device = gpu_index == cpu_device_index ? "cpu" : fmt::format("cuda:{}", gpu_index),
                               .threads = pool->thread_count,
                               .progress = progress};
  const nb::gil_scoped_release unlocked;
  return std::make_unique<Context>(options);
}

void release_memory() {
  std::optional<CurrentGpuGuard> gpu_guard;
  if (pool->idle.upper_bound(cpu_device_index) != pool->idle.end()) gpu_guard.emplace();
  ++pool->generation;
  pool->idle.clear();
}

}  // namespace

void check_signals() {
  const nb::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

BorrowedContext::BorrowedContext(int gpu_index, void* stream)
    : gpu_index_(gpu_index), generation_(pool->generation), context_(acquire_context(gpu_index)) {
  next_signal_check = Clock::now() + signal_check_interval;
  context_->backend().enter_stream(stream);
}

BorrowedContext::~BorrowedContext() {
  context_->backend().leave_stream(context_->get_arena().test_and_clear_used());
  if (generation_ == pool->generation) pool->idle[gpu_index_].push_back(std::move(context_));
}

void bind_devices(nb::module_& module) {
  module.def("release_memory", release_memory,
             "Frees the scratch memory that the functions on arrays cache between calls, on every device.");
  module.def(
      "set_threads",
      [](int count) {
        if (count < 0 || count > max_threads) {
          throw InputError(fmt::format("count is {}, and must be 0 to {}", count, max_threads));
        }
        pool->thread_count = count;
        release_memory();
      },
      nb::arg("count"),
      "Sets the host thread count of the functions on arrays. Zero, the default, is one for each core.");
  module.def("_forget_devices", [] { pool = new ContextPool{{}, pool->thread_count, pool->generation + 1}; });
}

}  // namespace rayknit::python
