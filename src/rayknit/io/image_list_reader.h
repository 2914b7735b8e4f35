#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "rayknit/core/threads.h"
#include "rayknit/io/file.h"

namespace rayknit::io {

/// A line of a list file that is not blank. The views are valid during for_each_image_row().
struct ImageListRow {
  const Path* path;
  std::size_t line_number;
  std::string_view line;
  /// Unset if the line does not start with the name of an image.
  std::optional<int> image_index = {};
  /// The text after the name.
  std::string_view text = {};

  /// Returns whether the line starts with #, and neither with an image's name nor with a spreadsheet's error code.
  [[nodiscard]] bool is_comment() const;

  /// Returns the fields after the name. Only the separator that follows the name splits them, so that a decimal comma
  /// between semicolons stays in its field. A run of tabs is one separator unless `delimiter` is a tab.
  [[nodiscard]] std::vector<std::string_view> split_fields(char delimiter = ' ') const;

  /// Throws InputError with the path and the line number.
  [[noreturn]] void throw_error(std::string_view message) const;
};

/// Splits `text` at each `delimiter` outside double quotes, or at each run of blanks if `delimiter` is a space.
/// Removes quotes and blanks around each field, and empty fields at the end.
std::vector<std::string_view> split_list_fields(std::string_view text, char delimiter);

/// Calls `on_row` for each line, comments included. A name may contain separators, so the longest one that starts the
/// line is matched. If no line has a complete name, names are matched without their extension.
/// Throws InputError if an image is listed twice, or if none is listed.
void for_each_image_row(const Threads& threads, const Path& path, std::span<const std::string> image_names,
                        const std::function<void(const ImageListRow&)>& on_row);

}  // namespace rayknit::io
