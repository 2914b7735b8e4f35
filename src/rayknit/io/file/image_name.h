#pragma once

#include <fmt/format.h>

#include <string_view>

#include "rayknit/core/error.h"

namespace rayknit::io {

/// Throws InputError if `name` would end early in a binary model, where a null character terminates it.
inline void check_binary_image_name(std::string_view name) {
  if (name.contains('\0')) throw InputError(fmt::format("the image name {:?} contains a null character", name));
}

/// Throws InputError if a line of a text file cannot represent `name`, so that it would be read back as another name.
inline void check_text_image_name(std::string_view name) {
  check_binary_image_name(name);
  const auto is_space = [](char c) { return c == ' ' || c == '\t'; };
  if (!name.empty() && name.find_first_of("\r\n") == std::string_view::npos && !is_space(name.front()) &&
      !is_space(name.back()))
    return;
  throw InputError(
      fmt::format("the image name {:?} is empty, contains a line break, or starts or ends with a space, which "
                  "a text file cannot represent; rename the image, or write a binary COLMAP model",
                  name));
}

}  // namespace rayknit::io
