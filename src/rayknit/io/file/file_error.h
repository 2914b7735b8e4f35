#pragma once

#include <string_view>

#include "rayknit/io/file.h"

namespace rayknit::io {

/// Throws an InputError with the message `path: cause`.
[[noreturn]] void throw_file_error(const Path& path, std::string_view cause);

/// Throws an Error that reports a failed write of `path`. `error_number` is an errno value.
[[noreturn]] void throw_write_error(const Path& path, int error_number);

}  // namespace rayknit::io
