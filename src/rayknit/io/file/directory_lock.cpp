#include "rayknit/io/file/directory_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <thread>

#include "rayknit/core/timer.h"
#include "rayknit/io/file/file_error.h"

namespace rayknit::io {

DirectoryLock::DirectoryLock(const Path& directory, const Path& reported_path)
    : lock_path_(absolute(directory / ".rayknit-lock")), existing_ancestor_(lock_path_.parent_path()) {
  const Path& error_path = reported_path.empty() ? directory : reported_path;
  std::error_code error;
  while (!exists(existing_ancestor_, error)) existing_ancestor_ = existing_ancestor_.parent_path();
  // A killed process keeps its lock until the kernel has freed its memory.
  constexpr double timeout_seconds = 5;
  for (const Timer timer;; close(descriptor_)) {
    create_directories(lock_path_.parent_path(), error);
    descriptor_ = open(lock_path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    // If the directory could not be created, as on a read-only file system, open() only reports that it is missing.
    if (descriptor_ < 0) throw_write_error(error_path, errno == ENOENT && error ? error.value() : errno);
    // Other errors are ignored, since some cluster file systems do not support flock().
    if (flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      if (timer.get_elapsed_seconds() < timeout_seconds) continue;
      close(descriptor_);
      throw_file_error(error_path,
                       "another run of rayknit is writing there; wait for it, or choose another output directory");
    }
    // The previous owner may have unlinked the file after the open() above. The loop then creates a new one.
    struct stat status{};
    if (fstat(descriptor_, &status) != 0 || status.st_nlink > 0) return;
  }
}

DirectoryLock::~DirectoryLock() {
  unlink(lock_path_.c_str());
  close(descriptor_);
  Path directory = lock_path_.parent_path();
  while (directory != existing_ancestor_ && rmdir(directory.c_str()) == 0) directory = directory.parent_path();
}

}  // namespace rayknit::io
