#pragma once

#include <array>
#include <functional>

#include "rayknit/core/threads.h"

namespace rayknit {

/// Calls all `functions`, concurrently if there are free threads, and propagates an exception. Each may run parallel
/// loops of its own.
template <class... Functions>
void run_concurrently(const Threads& threads, const Functions&... functions) {
  const std::array calls = {std::function<void()>(std::cref(functions))...};
  threads.for_each(calls.size(), [&](std::size_t i) { calls[i](); });
}

}  // namespace rayknit
