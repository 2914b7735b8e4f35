#pragma once

#include <chrono>

namespace rayknit {

/// Measures wall-clock time since its construction.
class Timer {
 public:
  [[nodiscard]] double get_elapsed_seconds() const {
    return std::chrono::duration<double>(Clock::now() - start_).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

}  // namespace rayknit
