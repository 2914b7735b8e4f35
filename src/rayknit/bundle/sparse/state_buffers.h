#pragma once

#include <cstddef>

namespace rayknit::sparse {

/// Indices into the double-buffered state. A step reads the base and writes the candidate.
struct StateBuffers {
  std::size_t base = 0;
  std::size_t candidate = 1;

  /// Makes the next step update the candidate in place.
  void start_from_candidate() { base = candidate; }
  /// Makes the next step start from the last accepted state.
  void reject() { base = 1 - candidate; }
  void accept() {
    base = candidate;
    candidate = 1 - base;
  }
};

}  // namespace rayknit::sparse
