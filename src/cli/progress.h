#pragma once

#include <string>
#include <string_view>

#include "rayknit/core/timer.h"

namespace rayknit::cli {

/// Prints the current stage, its completed fraction and the estimated remaining time to standard error. On a terminal
/// it redraws one line; otherwise it appends a line every few seconds.
class ProgressLine {
 public:
  ProgressLine();
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() { erase_line(); }

  void operator()(std::string_view stage, double fraction);

 private:
  void erase_line();

  bool is_terminal_;
  bool is_drawn_ = false;
  std::string stage_;
  Timer stage_timer_;
  /// The first fraction reported for the stage, which is above zero if the stage was resumed.
  double initial_fraction_ = 0;
  Timer redraw_timer_;
};

}  // namespace rayknit::cli
