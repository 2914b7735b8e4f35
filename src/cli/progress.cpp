#include "cli/progress.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cstdio>
#include <utility>

namespace rayknit::cli {

ProgressLine::ProgressLine() : is_terminal_(isatty(STDERR_FILENO) != 0) {}

void ProgressLine::operator()(std::string_view stage, double fraction) {
  if (stage != stage_) {
    stage_ = stage;
    stage_timer_ = {};
    initial_fraction_ = fraction;
  }
  if (fraction >= 1) {
    erase_line();
    return;
  }
  const double redraw_interval_s = is_terminal_ ? 0.1 : 3;
  if (fraction <= initial_fraction_ || redraw_timer_.get_elapsed_seconds() < redraw_interval_s) return;
  redraw_timer_ = {};
  erase_line();
  const long remaining_s =
      static_cast<long>(stage_timer_.get_elapsed_seconds() * (1 - fraction) / (fraction - initial_fraction_)) + 1;
  fmt::print(stderr, "{}: {:.0f}%, about {}:{:02} left{}", stage, 100 * fraction, remaining_s / 60, remaining_s % 60,
             is_terminal_ ? "" : "\n");
  is_drawn_ = is_terminal_;
}

void ProgressLine::erase_line() {
  if (std::exchange(is_drawn_, false)) std::fputs("\r\x1b[K", stderr);
}

}  // namespace rayknit::cli
