#pragma once

#include <cstdint>

#include "rayknit/compute/scalar.h"

namespace rayknit {

/// The element type of Backend::sort(): two keys, and an index that breaks ties.
struct KeyPair {
  std::int64_t major;
  std::int64_t minor;
  std::int64_t index;

  HOST_DEVICE friend bool operator<(const KeyPair& a, const KeyPair& b) {
    if (a.major != b.major) return a.major < b.major;
    return a.minor != b.minor ? a.minor < b.minor : a.index < b.index;
  }
};

}  // namespace rayknit
