#pragma once

#include <nanobind/stl/string_view.h>

#include <mutex>

#include "devices.h"
#include "keyword_tables.h"
#include "keywords.h"
#include "rayknit/compute/backend.h"

namespace rayknit::python {

/// The Context of a task or a tracker. It is configured by the common keywords, and created at the first run().
class TaskContext {
 public:
  /// Reads the last keywords into `options`: it rejects any that are still unknown.
  explicit TaskContext(KeywordReader& keywords, ContextOptions options = {})
      : progress_callback_(keywords.get_object("progress")), options_(std::move(options)) {
    keywords.read_options(pipeline::make_option_table(options_));
    keywords.reject_unknown();
    options_.progress = [this](std::string_view stage, double fraction) {
      check_signals();
      if (progress_callback_.is_none()) return;
      const nb::gil_scoped_acquire gil;
      progress_callback_(stage, fraction);
    };
  }

  ~TaskContext() {
    std::optional<CurrentGpuGuard> gpu_guard;
    if (context_ && may_use_gpu()) gpu_guard.emplace();
    context_.reset();
  }

  /// Calls body(context) without the GIL. Concurrent calls are serialized.
  auto run(auto body) {
    const nb::gil_scoped_release gil_release;
    const std::scoped_lock lock(mutex_);
    std::optional<CurrentGpuGuard> gpu_guard;
    if (may_use_gpu()) gpu_guard.emplace();
    if (!context_) context_.emplace(options_);
    return body(*context_);
  }

 private:
  /// A guard initializes CUDA, after which a forked child cannot use it, so a CPU task creates none.
  [[nodiscard]] bool may_use_gpu() const {
    return !options_.device.starts_with("cpu") && !(options_.device == "auto" && options_.is_brief);
  }

  nb::object progress_callback_;
  ContextOptions options_;
  std::mutex mutex_;
  std::optional<Context> context_;
};

}  // namespace rayknit::python
