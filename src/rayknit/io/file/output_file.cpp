#include "rayknit/io/file/output_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <ranges>
#include <system_error>
#include <utility>

#include "rayknit/io/file/file_error.h"

namespace rayknit::io {
namespace {

void reject_special_file(const Path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)) return;
  const char* const file_type = S_ISFIFO(status.st_mode)  ? "FIFO"
                                : S_ISCHR(status.st_mode) ? "character device"
                                : S_ISBLK(status.st_mode) ? "block device"
                                                          : "socket";
  throw_file_error(path, fmt::format("it is a {}, and only regular files are written; choose another path", file_type));
}

}  // namespace

OutputFile::OutputFile(Path path)
    : path_(std::move(path)), partial_path_(fmt::format("{}.{}.partial", path_.string(), getpid())) {
  reject_special_file(path_);
  const auto create_file = [&] { return open(partial_path_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666); };
  descriptor_ = create_file();
  if (descriptor_ >= 0) return;
  // A directory that cannot be created, as on a read-only file system, is reported with its own error.
  if (std::error_code error; errno == ENOENT && path_.has_parent_path()) {
    create_directories(path_.parent_path(), error);
    if (error) throw_write_error(path_, error.value());
  }
  descriptor_ = create_file();
  if (descriptor_ < 0) throw_write_error(path_, errno);
}

OutputFile::~OutputFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!partial_path_.empty()) unlink(partial_path_.c_str());
}

void OutputFile::write_at(std::size_t offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t byte_count = pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (byte_count < 0) throw_write_error(path_, errno);
    offset += byte_count;
    bytes = bytes.subspan(byte_count);
  }
}

void OutputFile::close_descriptor() {
  if (close(std::exchange(descriptor_, -1)) != 0) throw_write_error(path_, errno);
}

void OutputFile::commit() {
  close_descriptor();
  reject_special_file(path_);
  if (std::rename(partial_path_.c_str(), path_.c_str()) != 0) throw_write_error(path_, errno);
  partial_path_.clear();
}

void OutputFileGroup::commit() {
  std::vector<Path> paths = removed_paths_;
  for (OutputFile& file : files_) {
    file.close_descriptor();
    paths.push_back(file.path_);
  }

  struct Rename {
    Path source, destination;
  };
  std::vector<Rename> renames;
  for (const Path& path : paths) {
    reject_special_file(path);
    struct stat status{};
    if (lstat(path.c_str(), &status) != 0) continue;
    if (S_ISDIR(status.st_mode)) throw_write_error(path, EISDIR);
    renames.push_back({.source = path, .destination = fmt::format("{}.{}.previous", path.string(), getpid())});
  }
  const std::size_t backup_count = renames.size();
  for (const OutputFile& file : files_) renames.push_back({.source = file.partial_path_, .destination = file.path_});

  for (std::size_t i = 0; i < renames.size(); ++i) {
    if (std::rename(renames[i].source.c_str(), renames[i].destination.c_str()) == 0) continue;
    const int error_number = errno;
    for (const Rename& applied : std::span(renames).first(i) | std::views::reverse)
      std::rename(applied.destination.c_str(), applied.source.c_str());
    throw_write_error(i < backup_count ? renames[i].source : renames[i].destination, error_number);
  }
  for (const Rename& backup : std::span(renames).first(backup_count)) unlink(backup.destination.c_str());
  for (OutputFile& file : files_) file.partial_path_.clear();
}

bool is_partial_file(const Path& path) {
  const std::string pid_suffix = path.stem().extension().string();
  return path.extension() == ".partial" && pid_suffix.size() > 1 && pid_suffix.find_last_not_of("0123456789") == 0;
}

}  // namespace rayknit::io
