#include "rayknit/io/file/file_error.h"

#include <fmt/format.h>

#include <cerrno>
#include <system_error>

#include "rayknit/core/error.h"

namespace rayknit::io {

void throw_file_error(const Path& path, std::string_view cause) {
  throw InputError(fmt::format("{}: {}", path.string(), cause));
}

void throw_write_error(const Path& path, int error_number) {
  const char* hint = "";
  if (error_number == ENOSPC || error_number == EDQUOT) hint = "; free some disk space, and run the same command again";
  if (error_number == EROFS) hint = "; choose an output on a writable file system";
  throw Error(
      fmt::format("{}: cannot write it: {}{}", path.string(), std::generic_category().message(error_number), hint));
}

}  // namespace rayknit::io
