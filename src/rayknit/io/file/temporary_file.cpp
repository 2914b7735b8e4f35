#include "rayknit/io/file/temporary_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "rayknit/core/error.h"
#include "rayknit/io/file/input_file.h"

namespace rayknit::io {
namespace {

[[noreturn]] void throw_temporary_file_error(const Path& directory) {
  throw Error(fmt::format("{}: cannot write a temporary file: {}; set TMPDIR to a writable directory with free space",
                          directory.string(), std::strerror(errno)));
}

Path select_temporary_directory() {
  if (const char* name = std::getenv("TMPDIR"); name != nullptr && *name != '\0') return name;
  return access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
}

}  // namespace

TemporaryFile::TemporaryFile() : directory_(select_temporary_directory()) {
  std::string name = (directory_ / "rayknit-XXXXXX").string();
  descriptor_ = mkostemp(name.data(), O_CLOEXEC);
  if (descriptor_ < 0) throw_temporary_file_error(directory_);
  unlink(name.c_str());
}

TemporaryFile::~TemporaryFile() { close(descriptor_); }

Path TemporaryFile::get_path() const { return fmt::format("/proc/{}/fd/{}", getpid(), descriptor_); }

void TemporaryFile::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written_count = write(descriptor_, bytes.data(), bytes.size());
    if (written_count < 0 && errno == EINTR) continue;
    if (written_count < 0) throw_temporary_file_error(directory_);
    bytes.remove_prefix(written_count);
    size_ += written_count;
  }
}

std::string TemporaryFile::read_range(std::size_t offset, std::size_t byte_count) const {
  std::string bytes(byte_count, '\0');
  read_file_range(get_path(), offset, bytes);
  return bytes;
}

}  // namespace rayknit::io
