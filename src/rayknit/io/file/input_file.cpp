#include "rayknit/io/file/input_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <system_error>

#include "rayknit/io/file/file_error.h"

namespace rayknit::io {
namespace {

std::string get_errno_message() { return std::generic_category().message(errno); }

[[noreturn]] void throw_read_error(const Path& path, std::string_view cause) {
  throw_file_error(path, fmt::format("cannot read it: {}", cause));
}

}  // namespace

std::size_t get_file_size(const Path& path) {
  std::error_code error;
  const std::size_t size = std::filesystem::file_size(path, error);
  if (error) throw_read_error(path, error.message());
  return size;
}

void read_file_range(const Path& path, std::size_t offset, std::span<char> bytes) {
  std::ifstream file(path, std::ios::binary);
  if (!file.seekg(static_cast<std::streamoff>(offset)).read(bytes.data(), std::ssize(bytes)))
    throw_read_error(path, file.eof() ? "the file is truncated" : get_errno_message());
}

InputFile::InputFile(Path path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) throw_read_error(path_, get_errno_message());
  struct stat status{};
  if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(descriptor_);
    throw_read_error(path_, "it is not a regular file");
  }
  size_ = status.st_size;
}

InputFile::~InputFile() { close(descriptor_); }

void InputFile::read_at(std::size_t offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t byte_count = pread(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (byte_count < 0) throw_read_error(path_, get_errno_message());
    if (byte_count == 0) throw_read_error(path_, fmt::format("the file is truncated before byte {}", offset));
    offset += byte_count;
    bytes = bytes.subspan(byte_count);
  }
}

std::shared_ptr<const char> InputFile::map_contents() const {
  if (size_ == 0) return nullptr;
  // Mapping and unmapping serialize the threads of a process, which takes longer than copying a small file.
  constexpr std::size_t max_copied_bytes = std::size_t{256} << 10;
  if (size_ <= max_copied_bytes) {
    const auto copy = std::make_shared_for_overwrite<char[]>(size_);
    read_at(0, std::as_writable_bytes(std::span(copy.get(), size_)));
    return {copy, copy.get()};
  }
  void* const address = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, descriptor_, 0);
  if (address == MAP_FAILED) throw_read_error(path_, get_errno_message());
  return {static_cast<const char*>(address), [address, size = size_](const char*) { munmap(address, size); }};
}

}  // namespace rayknit::io
