#pragma once

#include <memory>

#include "bindings.h"
#include "rayknit/compute/context.h"

namespace rayknit::python {

inline constexpr int cpu_device_index = -1;

/// Borrows a context from a pool for one call on arrays. Construct and destroy it with the GIL held.
class BorrowedContext {
 public:
  BorrowedContext(int gpu_index, void* stream);
  BorrowedContext(const BorrowedContext&) = delete;
  BorrowedContext& operator=(const BorrowedContext&) = delete;
  ~BorrowedContext();

  const Context& operator*() const { return *context_; }

 private:
  int gpu_index_;
  int generation_;
  std::unique_ptr<Context> context_;
};

/// Runs Python's pending signal handlers, and throws any exception that they raise. Call it without the GIL.
void check_signals();

}  // namespace rayknit::python
