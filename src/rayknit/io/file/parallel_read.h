#pragma once

#include <functional>

#include "rayknit/core/threads.h"

namespace rayknit::io {

/// Calls read_item(i) for each i below `item_count` on several threads. If several calls throw InputError, the error of
/// the lowest i is rethrown, so the message does not depend on scheduling.
void read_in_parallel(const Threads& threads, std::size_t item_count,
                      const std::function<void(std::size_t)>& read_item);

}  // namespace rayknit::io
