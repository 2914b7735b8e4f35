#pragma once

#include <string>

namespace rayknit {

/// Returns the concatenated object representations of `values`.
template <class... T>
std::string to_raw_bytes(T... values) {
  return (std::string(reinterpret_cast<const char*>(&values), sizeof values) + ...);
}

}  // namespace rayknit
