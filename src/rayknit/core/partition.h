#pragma once

#include <cstddef>

#include "rayknit/core/communicator.h"

namespace rayknit {

struct RankRange {
  std::size_t begin, end;
};

/// Returns this rank's range of `item_count` items. The ranges ascend with the rank, and the root has the first item.
inline RankRange get_rank_range(const Communicator& communicator, std::size_t item_count) {
  const auto get_begin = [&](int rank) { return (item_count * rank + communicator.size() - 1) / communicator.size(); };
  return {get_begin(communicator.get_rank()), get_begin(communicator.get_rank() + 1)};
}

}  // namespace rayknit
