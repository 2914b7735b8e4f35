#pragma once

#include <fmt/compile.h>

#include <string>

namespace rayknit::io {

/// Appends `numbers` to `text`. `format` comes from FMT_COMPILE. A double is printed with the fewest digits that
/// round-trip.
template <class... Numbers>
void append_formatted(std::string& text, const auto& format, Numbers... numbers) {
  // The capacity covers the longest double for each number, and the format's separators.
  char buffer[32 * sizeof...(Numbers) + 32];
  text.append(buffer, fmt::format_to(buffer, format, numbers...) - buffer);
}

}  // namespace rayknit::io
